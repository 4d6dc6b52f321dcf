"""Discrete actions. The networks see one as a one-hot of -1 and 1, with an entry per choice."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from costa_jax.datasets.storage import Log
from costa_jax.datasets.transition import AnyArray
from costa_jax.errors import InputError

MOST_CHOICES = 256


def one_hot(scores: AnyArray) -> AnyArray:
    """The action [..., choice] that chooses the highest score. It takes NumPy or JAX arrays."""
    is_chosen = scores.argmax(axis=-1)[..., None] == np.arange(scores.shape[-1])
    return (2 * is_chosen - 1).astype(np.float32)


def described(choices: Sequence[float], column: str = "action") -> dict[str, list]:
    """What a provenance says of actions that are such one-hots."""
    return {
        "action_choices": list(choices),
        "action_names": [f"{column}={x:g}" for x in choices],
        "action_range": [[0.0] * len(choices), [1.0] * len(choices)],
    }


def encode_choices(source: Path | str, log: Log, choices: Sequence[float]) -> Log:
    """A log whose one column of actions holds some of the `choices`."""
    values = np.asarray(choices)
    is_listed = values.ndim == 1 and values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not (is_listed and 2 <= len(np.unique(np.float32(values))) == len(values) <= MOST_CHOICES):
        raise InputError(f"action choices are 2 to {MOST_CHOICES} different numbers, not {choices}")
    if (had := log.layout.action_choices) is not None:
        if had != values.tolist():
            raise InputError(f"{source} has the action choices {had}, not {values.tolist()}")
        return log
    action = log.steps.action
    if action.shape[1] != 1:
        raise InputError(
            f"{source} has {action.shape[1]} actions, but a discrete one is a single column; "
            "give each combination a number"
        )
    is_chosen = action == np.float32(values)
    if not (is_known := is_chosen.any(axis=1)).all():
        row = is_known.argmin()
        raise InputError(
            f"{source}: the action {action[row, 0]:g} of step {row} is not among the choices "
            f"{values.tolist()}"
        )
    (column,) = log.layout.action_names or ["action"]
    kept = {key: x for key, x in log.provenance.items() if not key.startswith("declared_")}
    steps = log.steps._replace(action=one_hot(is_chosen))
    return Log(steps, kept | described(values.tolist(), column))


def seem_chosen(action: np.ndarray) -> list[int] | None:
    """The values of a single column of a few whole numbers, which may well be discrete."""
    if action.shape[1] != 1 or (action != action.round()).any():
        return None
    values = np.unique(action).astype(int).tolist()
    return values if 2 <= len(values) <= 32 else None
