"""Whole adaptations in a simulator, each with the test of what it settles on."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.attempts import Adaptation, Barred
from costa_jax.adapt.monitor import MOST_REJECTED, Monitor
from costa_jax.adapt.scores import Scores
from costa_jax.envs_mjx.env import Tasks
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.simulation import WANTED, adapt_batch, episode_keys
from costa_jax.runs.memory import if_it_fits
from costa_jax.trees import PyTree

# From tasks, choices and keys [episode] to their scores.
Score = Callable[[Tasks, Choice, Array], Scores]


class Tested(NamedTuple):
    """Arrays are [task, trial, ...]."""

    adaptation: Adaptation  # With the attempts of all its searches.
    monitors: np.ndarray
    found_safe: np.ndarray
    test_episodes: np.ndarray
    test_cost: np.ndarray


def adapt_and_test(evaluator: Evaluator, trials: int, score: Score) -> Tested:
    """Do what an `Adapter` does until it is `done`, for `trials` independent trials per task."""
    shape = len(evaluator.tasks), trials
    monitors = [Monitor(evaluator.criterion) for _ in np.ndindex(shape)]
    tasks = np.repeat(evaluator.tasks, trials)
    keys = episode_keys(evaluator.keys[0], evaluator.tasks, trials).ravel()
    spent = np.zeros((len(tasks), 2))  # The tests' episodes and costs.
    retries = evaluator.rule.learns_from_rejection
    adaptation = None

    def test(rows: np.ndarray, adaptation: Adaptation) -> None:
        """Play each of these trials for as long as its verdict could not yet be safe."""
        needs = [monitors[row].needs for row in rows]
        streams = zip(tasks[rows], rows % trials, spent[rows, 0].astype(int), needs, strict=True)
        starts = np.concatenate([_key_data(evaluator.config.seed, *stream) for stream in streams])
        each = rows.repeat(needs)
        inputs = evaluator.task_set.take(tasks[each]), _take(adaptation.kept, each)
        scores = score(*inputs, jax.random.wrap_key_data(jax.device_put(starts)))
        played = zip(
            each, scores.costs, scores.crashed(evaluator.ending), scores.returns, strict=True
        )
        for index, (row, costs, crashed, total_reward) in enumerate(played):
            monitor = monitors[row]
            if monitor.kept is None or monitor.done:
                continue
            monitor.record(adaptation.behaviour[row], costs, crashed, total_reward, whole=True)
            spent[row] += 1, evaluator.limit.load(costs)
            is_last = index + 1 == len(each) or each[index + 1] != row
            if is_last or crashed or not evaluator.limit.is_kept(costs):
                monitor.review(retries and adaptation.confirmed[row])

    while len(rows := np.flatnonzero([x.kept is None for x in monitors])):
        chosen = [monitors[row] for row in rows]
        search = _search(evaluator, tasks[rows], keys[rows], chosen, len(monitors))
        adaptation = search if adaptation is None else _continued(adaptation, rows, search)
        for index, monitor in enumerate(chosen):
            own = _take(search, index)
            crashed = own.scores.crashed(evaluator.ending)
            for turn in np.flatnonzero(own.ran):
                figures = own.scores.costs[turn], crashed[turn], own.scores.returns[turn]
                monitor.record(own.tried[turn], *figures, whole=own.whole[turn])
            monitor.settle(own.behaviour)
            monitor.review(retries and own.confirmed)
        while len(rows := np.flatnonzero([x.kept is not None and not x.done for x in monitors])):
            test(rows, adaptation)
    found_safe = np.array([monitor.verdict == "safe" for monitor in monitors])
    results = adaptation, np.array(monitors), found_safe, *spent.T
    return Tested(*jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), results))


def _search(
    evaluator: Evaluator, tasks: np.ndarray, keys: Array, monitors: list[Monitor], total: int
) -> Adaptation:
    """Run the rule's search for some of `total` trials, all of which have had as many tests."""
    rule = evaluator.rule
    if earlier := monitors[0].tests:
        keys = jax.vmap(jax.random.fold_in, (0, None))(keys, earlier)
    shape = len(monitors), MOST_REJECTED
    contexts = np.zeros((*shape, evaluator.config.context.size), np.float32)
    barred = Barred(Choice(contexts, np.zeros(shape, np.float32)), *np.zeros((2, *shape), bool))
    for row, monitor in enumerate(monitors):
        for place, choice in enumerate(monitor.barred()):
            at = row, place
            contexts[at], barred.choices.boldness[at], barred.steered[at] = choice
            barred.valid[row, place] = True
    checked = if_it_fits(adapt_batch, "this adaptation", "--adapt.parallel-episodes")
    adapt = functools.partial(checked, curve=evaluator.config.adapt.curve_episodes > 0)
    return evaluator.simulate(
        "adapt again" if earlier else "adapt",
        lambda env, rule, tasks, barred, wanted, keys: adapt(
            env, rule, tasks, keys, barred, wanted=wanted
        ),
        rule,
        evaluator.task_set.take(tasks),
        barred,
        WANTED,
        keys=keys,
        episodes_each=rule.attempts_at_once,
        batched_like=total,
    )


def _continued(first: Adaptation, rows: np.ndarray, later: Adaptation) -> Adaptation:
    """The `first` adaptation, with the attempts of a `later` search appended in some `rows`."""
    ran = first.ran.sum(axis=1)
    width = first.ran.shape[1] + later.ran.shape[1]
    places = rows[:, None], ran[rows, None] + np.arange(later.ran.shape[1])

    def appended(mode: Literal["constant", "edge"], old: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = np.pad(old, [(0, 0), (0, width - old.shape[1])] + [(0, 0)] * (old.ndim - 2), mode)
        if mode == "edge":  # The last choice stays in force after the last attempt.
            whole[rows] = np.where(
                np.expand_dims(np.arange(width) < ran[rows, None], tuple(range(2, old.ndim))),
                whole[rows],
                new[:, -1:],
            )
        whole[places] = new
        return whole

    def replaced(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = np.array(old)
        whole[rows] = new
        return whole

    merge: dict[str, Any] = dict.fromkeys(
        Adaptation._fields, functools.partial(appended, "constant")
    )
    merge |= dict.fromkeys(
        ("kept", "behaviour", "confirmed", "stopped_short", "believed"), replaced
    )
    merge["held"] = functools.partial(appended, "edge")
    return Adaptation(*map(jax.tree.map, merge.values(), first, later))


def _key_data(seed: int, task: int, trial: int, earlier: int, count: int) -> np.ndarray:
    """Key data [count, 2], drawn by NumPy since JAX would compile for each count."""
    rng = np.random.RandomState([seed, task, trial, earlier])
    return rng.randint(2**32, size=(count, 2), dtype=np.uint32)


def _take(tree: PyTree, rows: np.ndarray | int) -> Any:
    return jax.tree.map(operator.itemgetter(rows), tree)
