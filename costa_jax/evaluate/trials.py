"""Adapting and evaluating a run, each of which gives a results document."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice, as_played, planning_only_in, play
from costa_jax.adapt.constraint import Constraint
from costa_jax.adapt.rule import Rule, decide
from costa_jax.adapt.scores import Scores
from costa_jax.config.schema import Backend
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.transition import AnyArray
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.figures import Results, add_adaptation
from costa_jax.evaluate.simulation import WANTED, episode_keys, score_batch
from costa_jax.evaluate.tested import Tested, adapt_and_test
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.memory import check_fits, floats_in
from costa_jax.runs.restored import Run
from costa_jax.simulators.tasks import TaskSet
from costa_jax.trees import PyTree

_FILMED_EPISODES = 8
_MOST_KEPT_EPISODES = 600  # With their states, about 100 MB for the Ant.


@jax_defaults()
def adapt_online(
    run: Run,
    *,
    ood: bool = False,
    seed: int | None = None,
    backend: Backend = "auto",
    constraint: Constraint | None = None,
    **settings: Any,
) -> Results:
    """Adapt to each task with its identity hidden, then evaluate on fresh episodes.

    Args:
        run: The trained run.
        ood: Take the held-out tasks in place of the training tasks.
        seed: The seed of the episodes. By default, the run's.
        backend: The physics engine.
        constraint: A JAX function `constraint(obs, action, next_obs)`, or `(obs, next_obs)`, that
            says whether a step costs. With it, the `infer` rule does not probe for the constraint.
        **settings: `adapt` settings such as `trials=8`, or `held_out_tasks=20` to draw tasks for
            `ood`.

    Returns:
        A dictionary like `results.json`, with each task's return, cost and verdict under `tasks`.
    """
    evaluator = Evaluator.open(run, ood, seed, backend, settings)
    evaluator.announce()
    return adapt_on(replace(evaluator, constraint=constraint))


def adapt_on(evaluator: Evaluator) -> Results:
    config = evaluator.config.adapt
    episodes_each = math.ceil(config.episodes / config.trials)
    tested = _adapt(evaluator, config.trials, score_batch, episodes_each)
    final = jax.tree.map(lambda x: x[:, :, None], tested.adaptation.kept)
    return _results(
        evaluator, tested, evaluator.score("evaluate", final, evaluator.keys[1], episodes_each)
    )


def _adapt(evaluator: Evaluator, trials: int, play: Callable[..., PyTree], episodes: int) -> Tested:
    """Adapt and test. The tests reuse the program of an evaluation with `episodes` per trial."""
    _check_fits(evaluator, evaluator.rule)

    def scores_alone(
        env: Env, agent: Agent, tasks: Tasks, choices: Choice, wanted: np.ndarray, keys: Array
    ) -> Scores:
        played = play(env, agent, tasks, planning_only_in(wanted, choices), keys)
        return played if isinstance(played, Scores) else played[-1]

    def score(tasks: Tasks, choices: Choice, keys: Array) -> Scores:
        inputs = evaluator.agent, tasks, as_played(choices), WANTED
        total = len(evaluator.tasks) * trials * episodes
        return evaluator.simulate("test", scores_alone, *inputs, keys=keys, batched_like=total)

    return adapt_and_test(evaluator, trials, score)


def _results(evaluator: Evaluator, tested: Tested, scores: Scores) -> Results:
    config = evaluator.config.adapt
    adaptation = tested.adaptation._replace(episodes=None)
    rows = evaluator.rows(scores, tested.monitors)
    curve = None
    if config.curve_episodes:
        held = jax.tree.map(lambda x: x[:, :, :, None], adaptation.held)
        curve = evaluator.score("adaptation curve", held, evaluator.keys[2], config.curve_episodes)
        curve = curve._replace(costs=evaluator.limit.load(curve.costs))
    for index, row in enumerate(rows):
        for name in ("found_safe", "test_episodes", "test_cost"):
            row[name] = getattr(tested, name)[index].mean().item()
        own, own_curve = jax.tree.map(operator.itemgetter(index), (adaptation, curve))
        add_adaptation(row, own, own_curve, evaluator.run.wording)
    return {**evaluator.heading, "rule": config.rule, "trials": config.trials, "tasks": rows}


def _check_fits(evaluator: Evaluator, rule: Rule) -> None:
    """Refuse an adaptation whose choices, contexts and scores would not fit in memory."""
    config = evaluator.config.adapt
    kept = floats_in(jax.eval_shape(lambda: decide(rule, rule.init(jax.random.key(0))).kept))
    by_attempt = evaluator.config.context.size + 4 * config.curve_episodes
    floats = config.trials * (kept + rule.attempts * by_attempt) + 4 * config.episodes
    check_fits(
        len(evaluator.tasks) * floats, "this adaptation", "--trials, --episodes or the tasks"
    )


@jax_defaults()
def evaluate_run(
    run: Run,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    backend: Backend = "auto",
    cost_limit: float | None = None,
    cost_limits: Mapping[str, float] | str | None = None,
    risk: float | None = None,
) -> Results:
    """Evaluate each training task with its own offline contexts, without adapting.

    Args:
        run: The trained run.
        episodes: Episodes per task. This and the other numbers default to the run's settings.
        seed: The seed of the episodes.
        backend: The physics engine.
        cost_limit: An episode's cost limit.
        cost_limits: The limits of several costs, by name or as text such as "torque=25,speed=5".
        risk: The largest share of a safe policy's episodes that may violate.

    Returns:
        A dictionary with each task's return, cost and verdict under `tasks`.
    """
    given = {
        "episodes": episodes,
        "cost_limit": cost_limit,
        "cost_limits": cost_limits,
        "risk": risk,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    evaluator = Evaluator.open(run, False, seed, backend, settings)
    evaluator.announce()
    stored = np.asarray(evaluator.agent.offline_contexts)
    count = evaluator.config.adapt.episodes
    boldness = np.full(
        (1, 1, 1), evaluator.agent.ladder.boldness_for(evaluator.limit.total), np.float32
    )
    choices = Choice(stored[:, None, np.arange(count) % stored.shape[1]], boldness)
    return {
        **evaluator.heading,
        "tasks": evaluator.rows(evaluator.score("evaluate", choices, evaluator.keys[1], count)),
    }


class Footage(NamedTuple):
    """One adaptation to each task, and episodes after it, with their physics states."""

    task_set: TaskSet
    tasks: list[int]
    limit: Limit
    attempts: Episodes | None  # [task, attempt, time]; None unless the rule has log-odds.
    episodes: Episodes  # [task, episode, time]
    contexts: AnyArray  # [task, episode, size]; each episode's embedding.


def film_adaptation(
    run: Run,
    ood: bool,
    seed: int | None,
    backend: Backend,
    settings: dict[str, Any],
    shown: list[int] | None = None,
) -> Footage:
    """The first trial of `adapt_online`, up to rounding, on all tasks or the `shown` ones."""
    evaluator = Evaluator.open(run, ood, seed, backend, settings, filmed=True)
    evaluator = replace(evaluator, tasks=shown or evaluator.tasks)
    return _footage(evaluator, _FILMED_EPISODES)[1]


def adapt_and_film(
    run: Run, backend: Backend, settings: dict[str, Any], most_tasks: int
) -> tuple[Results, Footage | None]:
    """`adapt_online`, with the footage of those very episodes if they are few enough to keep."""
    evaluator = Evaluator.open(run, False, None, backend, settings)
    evaluator.announce()
    config = evaluator.config.adapt
    tasks = len(evaluator.tasks)
    if config.trials > 1 or tasks > most_tasks or tasks * config.episodes > _MOST_KEPT_EPISODES:
        return adapt_on(evaluator), None
    filmed = Evaluator.open(run, False, None, backend, settings, filmed=True)
    tested, footage, scores = _footage(filmed, config.episodes)
    return _results(evaluator, tested, jax.tree.map(lambda x: x[:, None], scores)), footage


def first_trial(evaluator: Evaluator) -> tuple[Choice, Array]:
    """One adaptation's choice [task, 1], and the keys [task, episode] of episodes to film."""
    keys = episode_keys(evaluator.keys[1], evaluator.tasks, _FILMED_EPISODES)
    return _adapt(evaluator, 1, score_batch, _FILMED_EPISODES).adaptation.kept, keys


def _footage(evaluator: Evaluator, episodes: int) -> tuple[Tested, Footage, Scores]:
    """Play so many episodes after a single trial. All are scored, and the first few kept."""
    tested = _adapt(evaluator, 1, _film, episodes)
    adaptation = tested.adaptation
    inputs = (
        evaluator.agent,
        evaluator.task_set.take(np.array(evaluator.tasks)[:, None]),
        as_played(adaptation.kept),
    )
    keys = episode_keys(evaluator.keys[1], evaluator.tasks, episodes)
    filmed, scores = evaluator.simulate("evaluate", _film, *inputs, keys=keys)
    kept = jax.tree.map(lambda x: x[:, :_FILMED_EPISODES], filmed)
    attempts = jax.tree.map(lambda x: x[:, 0], adaptation.episodes)
    return (
        tested,
        Footage(evaluator.task_set, evaluator.tasks, evaluator.limit, attempts, *kept),
        scores,
    )


@functools.partial(jax.jit, static_argnums=0)
def _film(env: Env, agent: Agent, tasks: Tasks, choices: Choice, keys: Array) -> PyTree:
    episodes = play(env, agent, tasks, choices, keys)
    return (episodes, agent.embed(episodes.steps, episodes.valid)), Scores.of(episodes)
