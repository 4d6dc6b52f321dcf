"""Steps per second of training and of rollouts, with compile time apart."""

import os
import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.simulation import score_batch
from costa_jax.config.schema import Config
from costa_jax.config.settings import override
from costa_jax.datasets.device import Dataset, stack_tasks
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.environment import Environment, make_environment
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.errors import InputError
from costa_jax.progress import progress_bar
from costa_jax.train.problem import Problem
from costa_jax.train.schedule import Schedule
from costa_jax.train.trainer import Trainer

_ENDLESS = 10**9
# On a CPU, longer calls measure the same and can take hours.
_CPU_CHUNK_STEPS = 20
_CPU_ENVS = {"native": 128, "mjx": 16}


def benchmark(config: Config, *, envs: int | None = None, repeats: int = 5) -> dict[str, Any]:
    """Time the joint training step, and whole episodes of the policy in `envs` environments.

    The joint step runs all four updates for all tasks, on random data of the size that the config
    collects. Rates are the median of `repeats` calls, after one that is not timed.
    """
    env = make_environment(config.env, config.backend)
    on_cpu = jax.default_backend() == "cpu"
    if envs is None:
        envs = _CPU_ENVS[env.backend] if on_cpu else config.adapt.parallel_episodes
    if min(envs, repeats) < 1:
        raise InputError(f"envs and repeats must be at least 1, not {envs} and {repeats}")
    joint: dict[str, Any] = {stage: {"start": 0, "steps": _ENDLESS} for stage in Schedule._fields}
    if on_cpu:
        joint["loop.chunk_steps"] = min(config.loop.chunk_steps, _CPU_CHUNK_STEPS)
    rows = config.collect.kept_episodes * env.spec.horizon
    trainer = Trainer(override(config, joint), Problem.of(env.spec), rows)
    data = _random_data(env.spec, rows, config.seed)
    return {
        "env": config.env,
        "preset": config.preset,
        "learner": config.learner,
        "device": jax.devices()[0].device_kind,
        "cpu_count": os.cpu_count(),
        "repeats": repeats,
        "training": {"tasks": trainer.problem.tasks, **_time_training(trainer, data, repeats)},
        "rollout": {
            "backend": env.backend,
            "envs": envs,
            **_time_rollouts(env, Agent.of(trainer, trainer.init(data)), envs, repeats),
        },
    }


def _time_training(trainer: Trainer, data: Dataset, repeats: int) -> dict[str, float]:
    state = trainer.init(data)

    def call(train_chunk: Callable[..., Any]) -> int:
        nonlocal state
        before = int(state.step)
        state, _ = jax.block_until_ready(train_chunk(state, data))
        return int(state.step) - before

    return _time("training", lambda: Trainer.train_chunk.lower(trainer, state, data), call, repeats)


def _time_rollouts(env: Environment, agent: Agent, envs: int, repeats: int) -> dict[str, float]:
    choices = Choice(jnp.zeros((envs, agent.offline_contexts.shape[-1])), jnp.zeros(envs))
    inputs = (agent, jnp.zeros(envs, int), choices, jax.random.split(jax.random.key(0), envs))

    def call(score: Callable[..., Any]) -> int:
        return int(jax.device_get(score(*inputs)).lengths.sum())

    return _time("rollouts", lambda: score_batch.lower(env, *inputs), call, repeats)


def _time(
    title: str, lower: Callable[[], Any], call: Callable[[Any], int], repeats: int
) -> dict[str, float]:
    """`call(compiled)` waits for its result, and returns the number of steps that it took."""
    with progress_bar(f"time {title}", repeats + 1) as update:
        start = perf_counter()
        compiled = lower().compile()
        compile_seconds = perf_counter() - start
        rates = []
        for done in range(repeats + 1):
            start = perf_counter()
            rates.append(call(compiled) / (perf_counter() - start))
            update(done + 1, "")
    return {
        "steps_per_second": statistics.median(rates[1:]),
        "slowest_steps_per_second": min(rates[1:]),
        "fastest_steps_per_second": max(rates[1:]),
        "compile_seconds": compile_seconds,
    }


def _random_data(spec: EnvSpec, rows: int, seed: int) -> Dataset:
    rng = np.random.default_rng(seed)

    def draw_task() -> Transition:
        obs, next_obs = rng.standard_normal((2, rows, spec.obs_size), np.float32)
        action = 2 * rng.random((rows, spec.robot.action_size), np.float32) - 1
        reward, cost = rng.random((2, rows), np.float32)
        ends = np.arange(1, rows + 1) % spec.horizon == 0
        cost = (cost < 0.05).astype(np.float32)
        return Transition(obs, action, reward, cost, next_obs, np.zeros_like(ends), ends)

    return stack_tasks([draw_task() for _ in spec.training_tasks], spec.cost_limit)
