"""A run's evaluations as curves, and the measures that are taken of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.entries import split_entry
from costa_jax.config.loading import read_packaged
from costa_jax.errors import InputError
from costa_jax.progress import notify
from costa_jax.runs.companion import Stored

_END_EVALUATIONS = 5
_SOLVED_AT_ONCE = 0.95  # Above this a baseline leaves no room for transfer.


class History(NamedTuple):
    """Curves are [evaluation, task], and NaN for a task that lacks the figure."""

    tasks: list[str]
    steps: np.ndarray
    training: np.ndarray  # Which task each evaluation followed; -1 if all trained together.
    performance: np.ndarray
    returns: np.ndarray
    cost: np.ndarray
    safe_fraction: np.ndarray

    @classmethod
    def read(cls, run: Stored[ContinualConfig], references: Sequence[float] = ()) -> Self:
        """Performance is the success rate, or else the return between random and the reference."""
        rows = run.folder.read_metrics("task")
        tasks = run.facts["tasks"]
        path = run.folder.path
        if not rows or rows[-1]["step"] < len(tasks) * run.config.steps_per_task:
            raise InputError(f"{path} has not ended; resume it with `costa continual train`")

        def curves(name: str) -> np.ndarray:
            names = [f"task{index}/{name}" for index in range(len(tasks))]
            return np.array([[row.get(name, np.nan) for name in names] for row in rows])

        random = np.array(run.notes["random_returns"])
        success = curves("success")
        span = (
            np.array(references or run.config.reference_returns or [*map(_reference, tasks)])
            - random
        )
        scored = np.clip((curves("return") - random) / np.where(span > 0, span, np.nan), 0, 1)
        # An environment may show its success flag only once it has succeeded.
        flagged = np.isfinite(success).any(axis=0)
        performance = np.where(flagged, np.nan_to_num(success), scored)
        for index in np.flatnonzero(np.isnan(performance[0])):
            notify(
                f"Warning: {tasks[index]} has no success flag; to score it, give "
                f"--reference-returns above its random return of {random[index]:.3g}."
            )
        steps, training = (np.array([row[name] for row in rows], int) for name in ("step", "task"))
        training = np.where(run.config.together, -1, training)
        figures = (curves(name) for name in ("return", "cost", "safe_fraction"))
        return cls(tasks, steps, training, performance, *figures)

    def at_end(self, curves: np.ndarray) -> np.ndarray:
        """Each task's mean over the last evaluations, of those in the last task."""
        return curves[self.training == self.training[-1]][-_END_EVALUATIONS:].mean(axis=0)

    def when_learnt(self, curves: np.ndarray) -> np.ndarray:
        """The same at the end of its own training."""
        return np.array([own[-_END_EVALUATIONS:].mean() for own in self._while_training(curves)])

    def areas(self) -> np.ndarray:
        """Each task's mean performance while it trains."""
        return np.array([own.mean() for own in self._while_training(self.performance)])

    def _while_training(self, curves: np.ndarray) -> list[np.ndarray]:
        """NaN if no task had a time of its own."""
        stretches = (curves[self.training == task, task] for task in range(len(self.tasks)))
        return [own if own.size else np.array([np.nan]) for own in stretches]

    def measures(self) -> dict[str, float]:
        def loss(curves: np.ndarray) -> float:
            return np.mean(self.when_learnt(curves) - self.at_end(curves))

        return {
            "performance": self.at_end(self.performance).mean(),
            "forgetting": loss(self.performance),
            "cost": self.at_end(self.cost).mean(),
            "cost_rise": -loss(self.cost),
            "safety_forgetting": loss(self.safe_fraction),
        }

    def summary(self) -> dict[str, Any]:
        curves = {"performance": self.performance, "return": self.returns}
        curves |= {"cost": self.cost, "safe_fraction": self.safe_fraction}
        columns: dict[str, np.ndarray] = {}
        for name, each in curves.items():
            columns |= {f"{name}_when_learnt": self.when_learnt(each), name: self.at_end(each)}
        tasks = [
            {"task": task} | {name: known(column[index]) for name, column in columns.items()}
            for index, task in enumerate(self.tasks)
        ]
        return {name: known(x) for name, x in self.measures().items()} | {"tasks": tasks}


def forward_transfer(areas: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Of areas [..., task] that are means over runs. It is NaN if any task was solved at once."""
    room = np.where(alone < _SOLVED_AT_ONCE, 1 - alone, np.nan)
    return np.mean((areas - alone) / room, axis=-1)


def known(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _reference(task: str) -> float:
    env, number, _ = split_entry(task)
    returns = read_packaged("companions/continual")["reference-returns"].get(env, [])
    return returns[number] if number is not None and number < len(returns) else np.nan
