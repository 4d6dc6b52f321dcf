"""Rewards and costs that a user's Python file computes from a log's columns."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from costa_jax.config.schema import MOST_TASKS
from costa_jax.datasets.expected import LABELS, Expected
from costa_jax.datasets.fields import Field, check_rows, check_size, cost_names
from costa_jax.datasets.names import named, next_twins
from costa_jax.datasets.predictor import LEAST_STEPS
from costa_jax.datasets.rows import Rows, read, read_costs, require
from costa_jax.datasets.transition import Transition
from costa_jax.datasets.wild import coded
from costa_jax.errors import InputError
from costa_jax.scripts import describe_error, run_script


class Columns:
    """What a function is given. `log["x"]` is a whole column, and `log.next["x"]` a step later."""

    def __init__(self, lookup: Callable[[str, bool], np.ndarray], is_next: bool = False) -> None:
        self._lookup = lookup
        self._is_next = is_next

    def __getitem__(self, name: str) -> np.ndarray:
        return self._lookup(name, self._is_next)

    @property
    def next(self) -> "Columns":
        if self._is_next:
            raise InputError("log.next looks only one step ahead")
        return Columns(self._lookup, True)


class Functions(NamedTuple):
    path: Path
    labels: dict[str, Callable[..., Any]]  # The reward, the cost, or both.
    tasks: list[dict[str, Any]]  # Each task's parameters.

    @classmethod
    def read(cls, path: Path) -> Self:
        defined = run_script(path)
        labels = {name: defined[name] for name in LABELS if callable(defined.get(name))}
        if not labels:
            raise InputError(f"{path} must define the function reward(log), cost(log), or both")
        tasks = defined.get("TASKS", [{}])
        is_list = isinstance(tasks, list | tuple) and 1 <= len(tasks) <= MOST_TASKS
        if not is_list or not all(isinstance(task, Mapping) for task in tasks):
            raise InputError(
                f"TASKS in {path} must be a list of 1 to {MOST_TASKS} dictionaries, "
                'as in [{"hottest": 60}, {"hottest": 64}]'
            )
        for name in {name for task in tasks for name in task}:
            if not any(_takes(function, name) for function in labels.values()):
                raise InputError(f"TASKS in {path} has {name!r}, which no function takes")
        return cls(path, labels, [dict(task) for task in tasks])

    def label(
        self, rows: Rows, steps: Transition, expected: Expected
    ) -> Iterator[tuple[str, Transition, dict[str, Any]]]:
        """For each task, what to call it, its steps, and what their provenance must say."""
        log = Columns(_Lookup(rows, steps, expected.checks_rows))
        for index, task in enumerate(self.tasks):
            fields = {name: self._call(name, log, task, rows) for name in self.labels}
            parameters = json.loads(json.dumps(task, default=str))
            provenance: dict[str, Any] = {"functions": {"file": self.path.name, "task": parameters}}
            own = steps
            if reward := fields.get("reward"):
                if reward.width != 1:
                    raise InputError(f"reward in {self.path} must give one number for each row")
                own = own._replace(reward=reward.read().ravel())
            if cost := fields.get("cost"):
                names = cost_names(cost, expected)
                expected = expected._replace(cost_names=tuple(names), renamed_costs=())
                own = own._replace(cost=read_costs(cost, names))
                provenance["cost_names"] = sorted(names)
            about = ", ".join(f"{name}={value}" for name, value in task.items())
            yield f"{index}: {about:.60}" * (len(self.tasks) > 1), own, provenance

    def _call(self, name: str, log: Columns, task: Mapping[str, Any], rows: Rows) -> Field:
        function = self.labels[name]
        try:
            with np.errstate(all="ignore"):  # What is not finite is refused below, with its row.
                result = function(log, **{x: task[x] for x in task if _takes(function, x)})
                parts = result if isinstance(result, Mapping) else {name: result}
                arrays = {str(key): np.array(x, np.float32) for key, x in parts.items()}
        except InputError as error:
            raise InputError(f"for {name} in {self.path}, {error}") from error
        except Exception as error:  # The function is the user's, and may raise anything.
            advice = "; it gets whole columns, so use &, | and np.where" * ("truth" in str(error))
            cause = describe_error(error, str(self.path.resolve()))
            raise InputError(f"{name} in {self.path} failed: {cause}{advice}") from error
        if not arrays or any(
            x.shape not in ((len(rows),), (len(rows), 1)) for x in arrays.values()
        ):
            raise InputError(
                f"{name} in {self.path} must give one number for each of the {len(rows)} rows, "
                f"but gave shape {', '.join(str(x.shape) for x in arrays.values()) or '()'}"
            )
        pieces = [Field.of(key, x)._replace(locate=rows.locate) for key, x in arrays.items()]
        for piece in pieces:
            require(piece, np.isfinite(piece.read()), f"from {self.path} is not finite")
        return Field.side_by_side(pieces)


def _takes(function: Callable[..., Any], name: str) -> bool:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return any(x.name == name or x.kind is x.VAR_KEYWORD for x in parameters)


class _Lookup:
    """Reads columns again in full precision, so that a bound such as 64.1 compares exactly."""

    def __init__(self, rows: Rows, steps: Transition, checks: bool) -> None:
        self._rows = rows
        self._checks = checks
        self._steps = steps
        self._read: dict[str, np.ndarray] = {}

    def __call__(self, name: str, is_next: bool) -> np.ndarray:
        fields = self._rows.source.fields
        for piece in (*fields["obs"].pieces, *fields["action"].pieces):
            if name not in self._rows.source.keys and name in piece.entries:
                return self._column(piece.name, is_next)[:, piece.entries.index(name)]
        keys = named(self._rows.source.keys, name, "it")
        values = np.hstack([self._column(key, is_next) for key in keys])
        return values[:, 0] if values.shape[1] == 1 else values

    def _column(self, key: str, is_next: bool) -> np.ndarray:
        """A copy [row, entry], which a function is free to change."""
        rows, steps = self._rows, self._steps
        obs = rows.source.fields["obs"]
        if key not in self._read:
            self._read[key] = self._load(key)
        if not is_next:
            return self._read[key].copy()
        values = self._read[key][np.arange(len(rows)) + ~steps.done]
        if "next_obs" in rows and key in obs.parts:  # It has each episode's final observation.
            start = sum(piece.width for piece in obs.pieces[: obs.parts.index(key)])
            entries = np.argsort(rows.obs_order)[start : start + values.shape[1]]
            values[steps.done] = rows.layout.as_logged(steps.next_obs[steps.done])[:, entries]
        elif twins := next_twins(rows.source.keys, [key]):
            values[steps.done] = self._column(twins[0], False)[steps.done]
        return values

    def _load(self, key: str) -> np.ndarray:
        """Read a column, and refuse missing readings, which would pass any bound as safe."""
        rows = self._rows
        field = rows.source.open(key)
        check_rows(field, rows.source.fields["obs"])
        check_size(field.shape[0] * field.width / 2**27, f"{key} has shape {field.shape}")
        values = read(field).reshape(field.shape[0], -1)[rows.places]
        if values.dtype.kind in "OSUb":
            return values if values.dtype == bool else values.astype(str)
        values = values.astype(float)
        for column in values.T:
            is_missing: Any = ~np.isfinite(column)
            if not is_missing.any() and self._checks and len(column) >= LEAST_STEPS:
                is_missing = coded(column)
            if is_missing is not None and is_missing.any():
                raise InputError(
                    f"{key} is {column[is_missing][0]:g} in {rows.locate(is_missing.argmax())}; "
                    "correct that reading, or delete its episode"
                )
        return values
