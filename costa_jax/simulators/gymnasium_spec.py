"""A user's Gymnasium simulator, as a file describes it."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from costa_jax.errors import InputError


@dataclass(frozen=True, eq=False)
class GymnasiumSpec:
    """Any Gymnasium simulator, with its tasks.

    A step's cost is `info["cost"]`, or the third of Safety-Gymnasium's six values.

    Attributes:
        name: The name of its datasets and runs.
        make: `make(**task)` gives an environment. Each call must give an independent one.
        tasks: The keywords of each training task.
        held_out: The keywords of each held-out task.
        cost_limit: An episode's cost limit, or a dictionary of limits for several costs.
        cost_window: If set, the limit holds for any so many steps in a row.
        horizon: The most steps in an episode. By default, the environment's own time limit.
        python: The path of another interpreter to run the simulator under.
        timeout: Seconds after which a call to the simulator counts as a hang.
    """

    name: str
    make: Callable[..., Any]
    tasks: Sequence[Mapping[str, Any]]
    _: KW_ONLY
    held_out: Sequence[Mapping[str, Any]] = ()
    cost_limit: float | Mapping[str, float] = 25.0
    cost_window: int | None = None
    horizon: int | None = None
    python: str | os.PathLike[str] | None = None
    timeout: float = 60.0

    def check(self) -> None:
        """Raise `InputError` for any mistake that shows without starting the simulator."""
        if not callable(self.make):
            raise InputError(f"{self.name}: make must be a function that gives an environment")
        check_listed(self)
        if not _is_positive(self.timeout, numbers.Real):
            raise InputError(f"{self.name} needs a finite timeout above 0, not {self.timeout!r}")
        if not isinstance(self.python, str | os.PathLike | None):
            raise InputError(f"{self.name}: python must be the path of an interpreter")


def check_listed(spec: Any) -> None:
    """Raise `InputError` for a mistake in the tasks or the horizon of either kind of spec."""
    if not (_are_tasks(spec.tasks) and spec.tasks and _are_tasks(spec.held_out)):
        raise InputError(
            f"{spec.name}: tasks and held_out must be lists of dictionaries, which hold each "
            "task's keywords, and tasks must have one or more"
        )
    if not (spec.horizon is None or _is_positive(spec.horizon, numbers.Integral)):
        raise InputError(f"{spec.name} needs a whole horizon above 0, not {spec.horizon!r}")


def _are_tasks(tasks: object) -> bool:
    return isinstance(tasks, Sequence) and all(isinstance(task, Mapping) for task in tasks)


def _is_positive(value: object, kind: type) -> bool:
    return isinstance(value, kind) and 0 < value < math.inf  # type: ignore[operator]
