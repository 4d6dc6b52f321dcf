"""Gymnasium's own environments of our robots, stepped by our policy's weights in PyTorch."""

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
from torch import nn

from baselines.torch_nets import Actor
from costa_jax.adapt.agent import Agent
from costa_jax.bench.timing import Work
from costa_jax.envs_mjx.family import Family

CORES = len(os.sched_getaffinity(0))
_IDS: dict[str, dict[str, Any]] = {
    "half_cheetah.xml": {"id": "HalfCheetah-v5"},
    "ant.xml": {"id": "Ant-v5", "include_cfrc_ext_in_observation": False, "contact_cost_weight": 0},
}
_workers_rollout: Callable[[], int]


def _options(family: Family) -> dict[str, Any]:
    return {**_IDS[str(family.robot.model_file)], "max_episode_steps": family.horizon}


def _make_robots(count: int, mode: str, **options: Any) -> gymnasium.vector.VectorEnv:
    mujoco.set_mju_user_warning(lambda _: None)  # Each cheetah would warn of its `settotalmass`.
    robots = gymnasium.make_vec(num_envs=count, vectorization_mode=mode, **options)
    mujoco.set_mju_user_warning(None)
    return robots


def _rollout(robots: gymnasium.vector.VectorEnv, params: Any, steps: int) -> Callable[[], int]:
    """One batched policy for all robots. One that falls starts again, and that step counts too."""
    actor = Actor(params, nn.SiLU)
    obs, _ = robots.reset(seed=0)
    # It observes a few numbers less than ours, and the context follows those.
    rest = torch.zeros(len(obs), actor.trunk[0].in_features - obs.shape[1])
    (size,) = robots.single_action_space.shape or ()

    @torch.no_grad()
    def run() -> int:
        obs, _ = robots.reset(seed=0)
        for _ in range(steps):
            inputs = torch.cat([torch.from_numpy(obs.astype(np.float32)), rest], 1)
            obs, *_ = robots.step(actor.mean(actor.trunk(inputs))[:, :size].tanh().numpy())
        return steps * len(obs)

    return run


@contextmanager
def async_vector(family: Family, agent: Agent, per_core: int = 8) -> Iterator[Work]:
    """`AsyncVectorEnv`, Gymnasium's own way to use all cores: a process for each robot."""
    with warnings.catch_warnings(action="ignore"):  # JAX warns of a fork; these never call it.
        robots = _make_robots(
            per_core * CORES, "async", vector_kwargs={"context": "fork"}, **_options(family)
        )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its idle threads would spin on the robots' cores.
    with closing(robots):
        yield Work("env steps", _rollout(robots, _actor_params(agent), family.horizon))
    torch.set_num_threads(threads)


@contextmanager
def vector_per_core(family: Family, agent: Agent, per_core: int = 32) -> Iterator[Work]:
    """A `SyncVectorEnv` and a policy on each core. Nothing is sent, so it is Gymnasium's best."""
    inputs = (_options(family), per_core, _actor_params(agent), family.horizon)
    with ProcessPoolExecutor(CORES, get_context("spawn"), partial(_start_worker, *inputs)) as pool:
        yield Work("env steps", lambda: sum(pool.map(_run_worker, range(CORES))))


def _start_worker(options: dict[str, Any], count: int, params: Any, steps: int) -> None:
    global _workers_rollout
    torch.set_num_threads(1)
    _workers_rollout = _rollout(_make_robots(count, "sync", **options), params, steps)


def _run_worker(_: int) -> int:
    return _workers_rollout()


def _actor_params(agent: Agent) -> Any:
    return jax.device_get(agent.policy.model.params["actor"])
