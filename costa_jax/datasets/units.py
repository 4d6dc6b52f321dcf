"""Finding tasks whose logs are in other units, by whether one task's physics explains another's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from costa_jax.datasets.faults import Fault
from costa_jax.datasets.predictor import Predictor, thinned
from costa_jax.datasets.storage import Log
from costa_jax.datasets.trajectory import WAY_OUT
from costa_jax.errors import InputError
from costa_jax.progress import notify

_STEPS = 2048
_LEAST_STEPS = 200
_SUSPECT = 1.6  # A ratio of two tasks' spreads. Fahrenheit's to Celsius' is 1.8.
_SURE = 8  # Below this, the robots may differ, as in their loads.


class _Task(NamedTuple):
    """A sample of steps, as pairs of rows."""

    values: np.ndarray  # [row, obs and action]
    obs_size: int

    @classmethod
    def of(cls, log: Log) -> Self | None:
        steps = log.steps
        if len(rows := thinned(np.flatnonzero(~steps.done), _STEPS)) < _LEAST_STEPS:
            return None
        action = np.clip(steps.action[rows], -1, 1)
        pairs = [np.hstack([obs[rows], action], dtype=float) for obs in (steps.obs, steps.next_obs)]
        return cls(np.stack(pairs, axis=1).reshape(2 * len(rows), -1), steps.obs.shape[1])

    @property
    def pace(self) -> np.ndarray:
        """Each column's mean change in a step, which is 0 for an action."""
        return abs(self.values[1::2] - self.values[::2]).mean(axis=0)

    def fit(self) -> Predictor:
        obs, action = np.split(self.values, [self.obs_size], axis=1)
        return Predictor.fit(obs, action, np.arange(0, len(obs), 2))

    def errors(self, model: Predictor) -> np.ndarray:
        """The usual error [obs] of a model on these steps, in the observation's units."""
        obs, action = np.split(self.values, [self.obs_size], axis=1)
        rows = np.arange(0, len(obs), 2)
        errors = abs(model._replace(obs=obs, action=action).errors(rows, rows + 1))
        usual = np.zeros(self.obs_size)
        usual[model.entries] = errors.mean(axis=0) * model.spread[: len(model.entries)]
        return usual

    def excess(self, model: Predictor, own: Predictor) -> float:
        """How many times worse than its `own` another task's model is, on the worst entry."""
        least = np.maximum(self.errors(own), self.pace[: self.obs_size] / 20)
        return float(np.max(self.errors(model)[least > 0] / least[least > 0], initial=0))


def check_same_units(names: Sequence[str], logs: Sequence[Log]) -> None:
    faults = list(find_other_units(names, logs))
    for fault in faults:
        if fault.is_sure:
            raise InputError(f"{fault.message}; {WAY_OUT}")
    for fault in faults[:3]:
        notify(f"Warning: {fault.message}, unless their robots differ.")


def find_other_units(names: Sequence[str], logs: Sequence[Log]) -> Iterator[Fault]:
    """Faults for logs whose dynamics agree with the first log's only after rescaling."""
    own = [x for x in zip(names, logs, strict=True) if not x[1].algo]
    if len(own) < 2 or (first := _Task.of(own[0][1])) is None:
        return
    model = first.fit()
    mean, spread = first.values.mean(axis=0), first.values.std(axis=0)
    for name, log in own[1:]:
        if log.provenance.get("rows") == "trusted" or (task := _Task.of(log)) is None:
            continue
        other = task.values.std(axis=0)
        ratios = np.divide(other, spread, out=np.ones_like(other), where=(other > 0) & (spread > 0))
        sizes = np.maximum(ratios, 1 / ratios)
        if sizes.max() < _SUSPECT:
            continue

        def disagreement(task: _Task) -> float:
            fitted = task.fit()
            return min(task.excess(model, fitted), first.excess(fitted, model))

        # An entry's spread also depends on the task. Its change per step depends on it less.
        paces = np.divide(
            task.pace, first.pace, out=ratios.copy(), where=task.pace * first.pace > 0
        )
        centred = task.values - task.values.mean(axis=0)
        before = disagreement(task)
        choices = sizes >= _SUSPECT, sizes >= np.sqrt(sizes.max() * _SUSPECT), sizes == sizes.max()
        after = min(
            disagreement(task._replace(values=np.where(chosen, centred / x + mean, task.values)))
            for chosen in np.unique(choices, axis=0)
            for x in (ratios, paces)
        )
        if before > 3 * after and after < 4:
            entry = int(sizes.argmax())
            actions = log.layout.action_names or [f"action[{x}]" for x in range(len(sizes))]
            is_action = entry >= task.obs_size
            column = actions[entry - task.obs_size] if is_action else log.layout.name(entry)
            yield Fault(
                f"{name}: {column} varies {ratios[entry]:.3g} times as much as in {own[0][0]}, and "
                "the two move alike only once that is undone; convert one to the other's units",
                is_sure=sizes[entry] >= _SURE,
            )
