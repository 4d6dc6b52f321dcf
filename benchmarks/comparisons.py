"""The side-by-side measurements behind the speed targets. Each gives rows of one table."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from unittest import mock

import jax
import numpy as np
import torch
from baselines.bare_engine import Steps, bare_engine, our_physics
from baselines.brax_rollouts import brax_rollouts
from baselines.gymnasium_rollouts import async_vector, env_pool, vector_per_core
from baselines.plain_iql import BATCH, HIDDEN, d3rlpy_iql, our_iql
from baselines.torch_trainer import loss_pairs, torch_training
from gaits import Gait
from records import Row, ratio_row

from costa_jax import make_config
from costa_jax.bench import workloads
from costa_jax.bench.suite import Sizes
from costa_jax.bench.timing import Work, time_in_turns
from costa_jax.config.schema import Config, Preset
from costa_jax.config.settings import override
from costa_jax.datasets.device import Dataset
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.simulators.registry import get_family, make_robot_env
from costa_jax.train.trainer import Trainer

CHEETAH = "cheetah-walk-safe"
ANT = "ant-dir-safe"
LOSS_TOLERANCE = 2e-3
_JOINT = ("cvae", "cost_model", "context", "policy")
PUBLISHED_ENCODER = {
    "context.saturation_weight": 0,
    "context.cost_scale": 1,
    "context.anchor_positives": False,
    "context.logged_share": 0,
}
_READS_CVAE = {"cpq.ood_term": True}


def _rates(measure: str, case: str, ours: Row, other: Row, rate: str = "per_second") -> Row:
    unit, scale = (f"{ours['unit']}/s", 1) if rate == "per_second" else ("GFLOP/s", 1e9)
    return ratio_row(
        measure, case, unit, ours[rate] / scale, other[rate] / scale, timings=[ours, other]
    )


def _joint(config: Config) -> tuple[Trainer, Dataset]:
    data = workloads.random_data(config)
    return workloads.endless_trainer(Sizes.here().shortened(config), data, _JOINT), data


def largest_loss_error(config: Config, compiled: bool = False) -> float:
    """How far PyTorch's losses are from ours, as a share of their size. Too far is an error."""
    # An untrained behaviour model knows every action, which would leave one term at zero.
    config = override(config, {"cpq.ood_kl_threshold": 0.02})
    pairs = loss_pairs(config, *_joint(config), compiled)
    errors = {name: np.ptp(pair, axis=1).max() / np.abs(pair).max() for name, pair in pairs.items()}
    if wrong := {name: pairs[name] for name in errors if not errors[name] <= LOSS_TOLERANCE}:
        raise RuntimeError(f"PyTorch's losses differ from ours: {wrong}")
    return float(max(errors.values()))


def against_pytorch(env: str, preset: Preset, repeats: int) -> Iterator[Row]:
    config = make_config(env, preset, PUBLISHED_ENCODER | _READS_CVAE)
    on_gpu = jax.default_backend() == "gpu"
    with torch.device("cuda") if on_gpu else nullcontext():
        torch.set_float32_matmul_precision("highest")
        # A GPU's check is eager, or it would compile everything again for the precision below.
        error = largest_loss_error(config, compiled=not on_gpu)
        if on_gpu:
            torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default there.
        trainer, data = _joint(config)
        pytorch = partial(torch_training, config, trainer, data)
        works = {
            "ours": workloads.training(trainer, data),
            "compiled": pytorch(compiled=True),
            "eager": pytorch(compiled=False),
            "matmul": workloads.matrix_multiplication(Sizes.here().matrix, None),
        }
        if on_gpu:
            works["graphed"] = pytorch(compiled=True, graphed=True)
        ours, compiled, eager, matmul, *graphed = time_in_turns(works, repeats).values()
    for timing in graphed:
        yield _rates(f"torch.compile in a CUDA graph, {preset} sizes", env, ours, timing)
    yield _rates(f"torch.compile, {preset} sizes", env, ours, compiled) | {"loss_error": error}
    yield _rates(f"eager PyTorch, {preset} sizes", env, ours, eager)
    yield _rates(f"matmul, {preset} sizes", env, ours, matmul, "flops_per_second")


def against_d3rlpy(repeats: int) -> Iterator[Row]:
    """Plain IQL, and our `in-sample` learner on one task, which has a value network more."""
    sizes = {"policy.hidden": HIDDEN, "policy.batch_size": BATCH}
    config = make_config(CHEETAH, "cpu", {"method": "vanilla", "tasks": 1, **sizes})
    (logs,) = workloads.random_logs(config)
    data = workloads.random_data(config)
    works = {
        "plain IQL": our_iql(logs),
        "in-sample": workloads.training(workloads.endless_trainer(config, data, ["policy"]), data),
        "d3rlpy": d3rlpy_iql(logs),
    }
    timings = time_in_turns(works, repeats)
    theirs = timings.pop("d3rlpy")
    for learner, timing in timings.items():
        yield _rates("d3rlpy's IQL", learner, timing, theirs)


def against_the_c_engine(name: str, preset: Preset, envs: int, repeats: int) -> Iterator[Row]:
    gait = Gait.of(name, preset)
    env = make_robot_env(gait.name, "mjx")
    steps = Steps.of(gait, envs)
    physics, errors = our_physics(env, steps)
    works = {"ours": physics, "theirs": bare_engine(env, steps)}
    ours, theirs = time_in_turns(works, repeats).values()
    yield _rates("bare engine", f"{gait.name}, {envs} mjx", ours, theirs) | {"errors": errors}


def against_gymnasium(name: str, preset: Preset, envs: int, repeats: int) -> Iterator[Row]:
    gait = Gait.of(name, preset)
    peers = {"AsyncVectorEnv": async_vector, "SyncVectorEnv per core": vector_per_core}
    if preset == "cpu":  # It is too large to travel to a machine without a network.
        peers["EnvPool"] = env_pool
    with ExitStack() as stack:
        works = {peer: stack.enter_context(open_peer(gait)) for peer, open_peer in peers.items()}
        works["ours"] = workloads.rollouts(make_robot_env(name, "mjx"), gait.agent, envs)
        timings = time_in_turns(works, repeats)
    ours = timings.pop("ours")
    for peer, timing in timings.items():
        yield _rates(peer, f"{name}, {envs} mjx", ours, timing)


def against_brax(name: str, preset: Preset, envs: int, repeats: int) -> Iterator[Row]:
    env = make_robot_env(name, "mjx")
    agent = Gait.of(name, preset).agent
    works = {
        "ours": workloads.rollouts(env, agent, envs),
        "Brax, our model": brax_rollouts(env.family, agent, envs, our_model=True),
    }
    if name == ANT:  # Its cheetah is ours, with a longer line search.
        works["Brax, its own Ant"] = brax_rollouts(env.family, agent, envs, our_model=False)
    timings = time_in_turns(works, repeats)
    ours = timings.pop("ours")
    for peer, timing in timings.items():
        yield _rates(peer, f"{name}, {envs} mjx", ours, timing)


def against_vmap(name: str, preset: Preset, envs: int, repeats: int) -> Iterator[Row]:
    """Rollouts with a kernel for the robot's step, and with XLA's own kernels."""
    agent = Gait.of(name, preset).agent

    def rollouts(kernels: bool) -> Work:
        platform = {"gpu": "cuda", "cpu": "cpu"}[jax.default_backend()] if kernels else None
        with mock.patch("costa_jax.envs_mjx.physics.mjx.kernel_platform", lambda: platform):
            return workloads.rollouts(RobotEnv(get_family(name), "mjx"), agent, envs)

    timings = time_in_turns({"kernel": rollouts(True), "vmap": rollouts(False)}, repeats)
    yield _rates("MJX under vmap", f"{name}, {envs} mjx", timings["kernel"], timings["vmap"])


def many_seeds(preset: Preset, repeats: int) -> Iterator[Row]:
    trainer, data = _joint(make_config(CHEETAH, preset, _READS_CVAE))
    alone = workloads.training(trainer, data)
    works = {
        "together": workloads.training(trainer, data, 16),
        # As many steps, so that both are exposed to the machine's drift for as long.
        "in turn": alone._replace(run=lambda: sum(alone.run() for _ in range(16))),
    }
    many, one = time_in_turns(works, repeats).values()
    yield _rates("16 seeds", CHEETAH, many, one)


def second_start(preset: Preset) -> Iterator[Row]:
    """Tracing and compiling the joint step in two new processes that share a cache."""
    command = [sys.executable, "-m", "costa_jax", "bench", "--preset", preset, "--json"]
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        command += ["--parts", "joint", "--repeats", "1", "--out", folder]
        cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_ENABLE_COMPILATION_CACHE": "true"}
        for _ in range(2):
            figures = json.loads(subprocess.check_output(command, env=os.environ | cache))
            seconds.append(figures["rows"][-1]["compile_seconds"])
    yield ratio_row("second start", CHEETAH, "s", seconds[1], seconds[0])
