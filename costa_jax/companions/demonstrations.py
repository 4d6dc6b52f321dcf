"""Reading datasets that must fit an environment, and one another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from costa_jax.datasets.action_range import to_unit_range
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.storage import Log
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Spec
from costa_jax.errors import InputError

_ROUNDING = 1e-5


class Space(NamedTuple):
    """What a policy sees and does, and whom an error names for that."""

    name: str
    obs_shape: tuple[int, ...]
    action_size: int
    bounds: tuple[Any, Any]

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(spec.name, spec.obs_shape, spec.action_size, spec.bounds)

    def check(self, other: "Space") -> None:
        if other.obs_shape != self.obs_shape:
            fault = f"observations of shape {other.obs_shape}, but {self.name} has {self.obs_shape}"
        elif other.action_size != self.action_size:
            fault = f"actions of size {other.action_size}, but {self.name} has {self.action_size}"
        else:
            return
        raise InputError(f"{other.name} has {fault}")


def read_demonstrations(
    paths: Sequence[Path], expected: Expected, space: Space | None, allow_pickle: bool
) -> tuple[list[Transition], Space]:
    """Steps whose actions lie in [-1, 1]. Without a space, the first dataset's is taken."""
    logs = []
    for path in paths:
        log = read_dataset(path, expected, allow_pickle=allow_pickle)
        bounds = log.provenance.get("declared_actions", (-1.0, 1.0))
        own = Space(str(path), log.steps.obs.shape[1:], log.steps.action.shape[1], bounds)
        space = space or own
        space.check(own)
        action = in_unit_range(path, log, space.bounds, "scale its actions, or give their --env")
        logs.append(log.steps._replace(action=action))
    assert space is not None
    return logs, space


def in_unit_range(path: Path, log: Log, bounds: Any, advice: str) -> np.ndarray:
    """Our collectors log actions before the robot clips them, and importing has scaled others'."""
    action = log.steps.action
    low, high = np.asarray(bounds, np.float32)
    if not np.all(np.isfinite(high - low) & (low < high)):
        raise InputError(f"{path}: the action range {low} to {high} must be finite and rise")
    if not log.algo and "action_range" not in log.provenance:
        action = to_unit_range(action, low, high)
        if (outside := np.abs(action) > 1 + _ROUNDING).any():
            row, column = np.argwhere(outside)[0]
            low, high = (np.broadcast_to(x, action.shape[1])[column] for x in (low, high))
            raise InputError(
                f"{path} has the action {log.steps.action[row, column]:g} in row {row}, "
                f"outside the range {low:g} to {high:g}; {advice}"
            )
    return np.clip(action, -1, 1)
