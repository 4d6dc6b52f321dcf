"""The package's own compiled programs, as work to time on random data and untrained networks."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.rule import make_rule
from costa_jax.bench.flops import count_flops
from costa_jax.bench.timing import Work
from costa_jax.config.schema import AdaptConfig, Config
from costa_jax.config.settings import override
from costa_jax.datasets.device import Dataset, stack_tasks
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.transition import Transition
from costa_jax.evaluate.simulation import adapt_batch, score_batch
from costa_jax.runs.seeds import first_state, place_seeds
from costa_jax.simulators.registry import JobEnv, get_definition, tasks_of
from costa_jax.train.mesh import place_here
from costa_jax.train.problem import Problem
from costa_jax.train.schedule import Schedule, Window
from costa_jax.train.trainer import Trainer

_ENDLESS = 10**9


def timed_stages(config: Config, data: Dataset) -> tuple[str, ...]:
    """Those of a run, and the CVAEs even where nothing reads them, as COSTA has four updates."""
    problem = Problem.of(get_definition(config.env), config.tasks)
    return Trainer.of(config, problem, data.steps.cost.shape[1], more=["cvae"]).schedule.stages


def endless_trainer(config: Config, data: Dataset, stages: Sequence[str]) -> Trainer:
    """A trainer that takes these stages' updates in every step, and no others."""
    config = override(config, {"policy.steps": _ENDLESS})
    problem = Problem.of(get_definition(config.env), config.tasks)
    trainer = Trainer.of(config, problem, data.steps.cost.shape[1], more=["cvae"])
    schedule = Schedule({x: Window(0, _ENDLESS * (x in stages)) for x in trainer.stages.by_name})
    return trainer.replace(schedule=schedule, phases=schedule.phases)


def random_data(config: Config) -> Dataset:
    return stack_tasks(random_logs(config), Limit.of(get_definition(config.env).cost_limit))


def random_logs(config: Config) -> list[Transition]:
    """As much as the config collects."""
    spec = get_definition(config.env)
    rng = np.random.default_rng(config.seed)
    rows = config.collect.kept_episodes * spec.horizon

    def draw_task() -> Transition:
        obs, next_obs = rng.standard_normal((2, rows, spec.obs_size), np.float32)
        action = 2 * rng.random((rows, spec.action_size), np.float32) - 1
        reward = rng.random(rows, np.float32)
        cost = rng.random((rows, *Limit.of(spec.cost_limit).shape), np.float32)
        ends = np.arange(1, rows + 1) % spec.horizon == 0
        cost = (cost < 0.05).astype(np.float32)
        return Transition(obs, action, reward, cost, next_obs, np.zeros_like(ends), ends)

    return [draw_task() for _ in tasks_of(config).training]


def untrained_agent(config: Config, data: Dataset) -> Agent:
    trainer = endless_trainer(config, data, ())
    return Agent.of(trainer, first_state(trainer, data, config.seed), config.adapt)


def training(trainer: Trainer, data: Dataset, seeds: int = 1) -> Work:
    """Calls of `train_chunk`, on all devices. A unit is one step of one seed."""
    states = [first_state(trainer, data, seed) for seed in range(seeds)]
    state, placed = place_seeds(trainer, states, data)

    def run(train_chunk: Any) -> int:
        nonlocal state
        before = int(state.step)
        state, _ = jax.block_until_ready(train_chunk(trainer, state, placed))
        return seeds * (int(state.step) - before)

    def flops() -> int:
        step = functools.partial(Trainer.step, stages=trainer.schedule.stages)
        return count_flops(jax.make_jaxpr(step)(trainer, states[0], data).jaxpr)

    lower = functools.partial(Trainer.train_chunk.lower, trainer, state, placed)
    return Work.compile("steps", lower, run, flops)


def rollouts(env: JobEnv, agent: Agent, envs: int) -> Work:
    """Whole episodes of the policy. A unit is one step of one robot whose episode has not ended."""
    choices = Choice(jnp.tile(agent.offline_contexts[0, 0], (envs, 1)), jnp.zeros(envs))
    inputs = (
        place_here(agent, env.on_one_device),
        env.tasks(np.zeros(envs, int)),
        choices,
        start_keys(envs),
    )
    return Work.compile(
        "env steps",
        lambda: score_batch.lower(env, *inputs),
        lambda score: int(_fetch(env, score, inputs).lengths.sum()),
    )


def _fetch(env: JobEnv, compiled: Any, inputs: tuple[Any, ...]) -> Any:
    with env.running():
        return jax.device_get(compiled(*inputs))


def adaptations(env: JobEnv, config: AdaptConfig, agent: Agent, count: int) -> Work:
    tasks = env.tasks(np.arange(count) % len(env.family.tasks))
    rule = place_here(make_rule(agent, config, env.spec.limit), env.on_one_device)
    inputs = (rule, tasks, start_keys(count))
    return Work.compile(
        "adaptations",
        lambda: adapt_batch.lower(env, *inputs),
        lambda adapt: len(_fetch(env, adapt, inputs).confirmed),
    )


def start_keys(count: int) -> jax.Array:
    return jax.random.split(jax.random.key(0), count)


def matrix_multiplication(size: int, precision: str | None, times: int = 8) -> Work:
    """Products of square matrices on every device at once: the most that the machine gives."""
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    copies = [jax.device_put(matrix, device) for device in jax.local_devices()]
    multiply = jax.jit(functools.partial(jnp.matmul, precision=precision))

    def run() -> int:
        return len(jax.block_until_ready([multiply(x, x) for x in copies * times]))

    return Work("products", run, flops_per_unit=2 * size**3)
