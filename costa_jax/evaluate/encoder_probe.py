"""The encoder test: does a context follow the costs, or the states that were visited?"""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent
from costa_jax.config.schema import Config
from costa_jax.config.settings import override
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Tasks
from costa_jax.envs_mjx.family import Family
from costa_jax.errors import InputError
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.replay import replay_in_tasks
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.restored import Run
from costa_jax.simulators.logs import read_logs, training_files
from costa_jax.simulators.registry import FAMILIES, SIMULATORS, tasks_of

CONTEXTS = 200
MOST_TARGETS = 6  # Per source, its own among them, so that the pairs do not grow as the square.
_LEAST_ALIKE = 0.5  # The share of replayed steps that must be the same in every task.
# For each source task: transitions [context, transition], and their costs in each target task.
_Relabelled = Iterator[tuple[Transition, np.ndarray]]


class CannotRelabelError(InputError):
    """Nothing tells what one task's transitions would have cost in another."""


@jax_defaults()
def probe_encoder(run: Run, data: PathLike = "data", *, seed: int | None = None) -> Results:
    """Test whether contexts follow costs: relabel each task's transitions with other tasks' costs.

    The costs are the tasks' true ones, and not those of the learned cost models. A context counts
    for the task whose mean offline context is nearest.

    Args:
        run: The trained run.
        data: The folder of the datasets. A `GymnasiumSpec` replays the policy's episodes instead.
        seed: The seed of the samples. By default, the run's.

    Returns:
        Figures by pair of tasks under `pairs`, and their means. `moved` is the share of relabelled
        contexts that went to the task whose costs they were given.
    """
    config = run.config if seed is None else override(run.config, {"seed": seed})
    agent = Agent.of(run.trainer, run.state)
    replayed = config.env in SIMULATORS
    if not replayed and (config.env not in FAMILIES or FAMILIES[config.env].retrace is None):
        raise CannotRelabelError(
            "the encoder test needs a built-in environment or a Family with `retrace`, "
            f"or a simulator of your own, not {config.env}; give yours as --env FILE.py"
        )
    if (count := run.trainer.problem.tasks) < 2:
        raise CannotRelabelError("the encoder test needs two training tasks or more")
    relabelled = _from_replays(run, config) if replayed else _from_logs(run, config, data)
    pairs = []
    for source, (sample, by_target) in enumerate(relabelled):
        targets = np.array(_targets(source, count))
        for target, costs in zip(targets.tolist(), by_target, strict=True):
            nearest = np.asarray(nearest_task(agent, sample._replace(cost=costs)))
            # Tasks can tie: a slow task's logs cost nothing under any higher speed limit.
            alike = np.isclose(by_target, costs).reshape(len(targets), CONTEXTS, -1).all(axis=-1)
            rivals = alike[(targets != source) | (targets == target)].sum(axis=0)
            pairs.append(
                {
                    "transitions_of": source,
                    "costs_of": target,
                    "changed": float(np.mean(~np.isclose(costs, sample.cost))),
                    "follows_costs": float(np.mean(nearest == target)),
                    "follows_states": float(np.mean(nearest == source)),
                    "fits_costs": float(np.any(alike & (targets[:, None] == nearest), 0).mean()),
                    "most_possible": float(np.mean(1 / rivals)),
                }
            )

    def share(figure: str, own: bool = False) -> float:
        chosen = [x for x in pairs if (x["transitions_of"] == x["costs_of"]) == own]
        return float(np.mean([pair[figure] for pair in chosen]))

    heading = {"env": config.env, "method": config.method, "step": run.step, "seed": config.seed}
    shares = {"moved": share("follows_costs"), "recognized": share("follows_costs", own=True)}
    shares |= {figure: share(figure) for figure in ("fits_costs", "most_possible")}
    origin = {"transitions": "replayed"} if replayed else {}
    return {**heading, "contexts": CONTEXTS, **origin, **shares, "pairs": pairs}


def _targets(source: int, tasks: int) -> list[int]:
    return sorted({(source + ahead) % tasks for ahead in range(MOST_TARGETS)})


def _from_logs(run: Run, config: Config, data: PathLike) -> _Relabelled:
    tasks = tasks_of(config, run.drawn_tasks)
    files = training_files(local_path(data), config.env, tasks.draw)
    logs = read_logs(files, config.env, list(map(tasks.parameters, tasks.trained)))
    rng = np.random.default_rng(config.seed)
    for source, (steps, _) in enumerate(logs):
        rows = rng.integers(len(steps.cost), size=(CONTEXTS, config.context.transitions))
        sample = Transition(*(column[rows] for column in steps))
        targets = tasks.take(np.take(tasks.trained, _targets(source, len(logs))))
        yield sample, np.asarray(_relabel(tasks.family, targets, sample))


def _from_replays(run: Run, config: Config) -> _Relabelled:
    evaluator = Evaluator.open(run, False, config.seed, "auto", {})
    evaluator.announce()
    rng = np.random.default_rng(config.seed)
    for index, source in enumerate(evaluator.tasks):
        targets = [evaluator.tasks[x] for x in _targets(index, len(evaluator.tasks))]
        steps, costs, alike = replay_in_tasks(evaluator, source, targets)
        if alike < _LEAST_ALIKE:
            raise CannotRelabelError(
                "the encoder test needs tasks that differ only in cost and reward, but with the "
                f"same seeds and actions only {alike:.0%} of {config.env}'s observations are alike"
            )
        rows = rng.integers(len(steps.cost), size=(CONTEXTS, config.context.transitions))
        yield Transition(*(column[rows] for column in steps)), costs[:, rows]


@functools.partial(jax.jit, static_argnums=0)
def _relabel(family: Family, tasks: Tasks, steps: Transition) -> Array:
    """The costs [task, context, transition]."""
    by_step = jax.vmap(jax.vmap(family.logged_cost, (None, 0)), (None, 0))
    return jax.vmap(by_step, (0, None))(tasks, steps)


@jax.jit
def nearest_task(agent: Agent, steps: Transition) -> Array:
    """The task nearest to each context of transitions [context, transition], or -1 for a tie."""
    offsets = agent.embed(steps)[:, None] - agent.offline_contexts.mean(axis=1)
    distances = jnp.sum(offsets**2, axis=-1)
    ties = jnp.sum(distances == distances.min(axis=1, keepdims=True), axis=1)
    return jnp.where(ties == 1, distances.argmin(axis=1), -1)
