"""Gymnasium's and EnvPool's own robots, stepped by our policy's weights in PyTorch."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing import get_context
from typing import Any

import gymnasium
import jax
import mujoco
import numpy as np
import torch
from gaits import Gait
from torch import nn

from baselines.torch_nets import Actor
from costa_jax.bench.timing import Work
from costa_jax.simulators.registry import get_family

CORES = len(os.sched_getaffinity(0))
_IDS: dict[str, dict[str, Any]] = {
    "half_cheetah.xml": {"id": "HalfCheetah-v5"},
    "ant.xml": {"id": "Ant-v5", "include_cfrc_ext_in_observation": False, "contact_cost_weight": 0},
}
_workers_rollout: Callable[[], int]


def _options(gait: Gait) -> dict[str, Any]:
    """Then a robot's observation is its qpos and qvel."""
    family = get_family(gait.name)
    shared = {
        "max_episode_steps": family.horizon,
        "exclude_current_positions_from_observation": False,
    }
    return _IDS[str(family.robot.model_file)] | shared


def _policy(gait: Gait) -> tuple[Any, np.ndarray, int]:
    """The arguments of `_rollout`, in a form that can be sent to a process."""
    params = jax.device_get(gait.agent.policy.model.params["actor"])
    return params, gait.input_map(), get_family(gait.name).horizon


def _make_robots(count: int, mode: str, **options: Any) -> gymnasium.vector.VectorEnv:
    mujoco.set_mju_user_warning(lambda _: None)  # Each cheetah would warn of its `settotalmass`.
    robots = gymnasium.make_vec(num_envs=count, vectorization_mode=mode, **options)
    mujoco.set_mju_user_warning(None)
    return robots


def _rollout(robots: Any, params: Any, input_map: np.ndarray, steps: int) -> Callable[[], int]:
    """One batched policy for all robots. One that falls starts again, and that step counts too."""
    actor = Actor(params, nn.SiLU)
    size = actor.mean.out_features // 2  # It has two ends.

    @torch.no_grad()
    def run() -> int:
        obs, _ = robots.reset()
        for _ in range(steps):
            inputs = torch.from_numpy(obs.astype(np.float32) @ input_map[:-1] + input_map[-1])
            obs, *_ = robots.step(actor.mean(actor.trunk(inputs))[:, :size].tanh().numpy())
        return steps * len(obs)

    return run


@contextmanager
def _policy_on_one_thread() -> Iterator[None]:
    """PyTorch's idle threads would spin on the robots' cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@contextmanager
def async_vector(gait: Gait, per_core: int = 8) -> Iterator[Work]:
    """`AsyncVectorEnv`, Gymnasium's own way to use all cores: a process for each robot."""
    with warnings.catch_warnings(action="ignore"):  # JAX warns of a fork; these never call it.
        robots = _make_robots(
            per_core * CORES, "async", vector_kwargs={"context": "fork"}, **_options(gait)
        )
    with closing(robots), _policy_on_one_thread():
        yield Work("env steps", _rollout(robots, *_policy(gait)))


@contextmanager
def vector_per_core(gait: Gait, per_core: int = 32) -> Iterator[Work]:
    """A `SyncVectorEnv` and a policy on each core. Nothing is sent, so it is Gymnasium's best."""
    start = partial(_start_worker, _options(gait), per_core, *_policy(gait))
    with ProcessPoolExecutor(CORES, get_context("spawn"), start) as pool:
        yield Work("env steps", lambda: sum(pool.map(_run_worker, range(CORES))))


@contextmanager
def env_pool(gait: Gait, per_core: int = 64) -> Iterator[Work]:
    """EnvPool's robots, which it steps in C++ on a thread for each core."""
    import envpool

    options = _options(gait)
    options["use_contact_force"] = options.pop("include_cfrc_ext_in_observation", None)
    options = {name: value for name, value in options.items() if value is not None}
    robots = envpool.make_gymnasium(options.pop("id"), num_envs=per_core * CORES, **options)
    with closing(robots), _policy_on_one_thread():
        yield Work("env steps", _rollout(robots, *_policy(gait)))


def _start_worker(options: dict[str, Any], count: int, *policy: Any) -> None:
    global _workers_rollout
    torch.set_num_threads(1)
    _workers_rollout = _rollout(_make_robots(count, "sync", **options), *policy)


def _run_worker(_: int) -> int:
    return _workers_rollout()
