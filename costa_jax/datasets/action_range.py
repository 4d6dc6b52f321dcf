"""Actions in the robot's own units, and in the [-1, 1] that policies use.

A provenance's `declared_actions` is the range of actions that are still in their own units. Its
`action_range` is what -1 and 1 stand for in actions that have been scaled.
"""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from costa_jax.datasets.choices import encode_choices, seem_chosen
from costa_jax.datasets.storage import Log
from costa_jax.errors import InputError
from costa_jax.progress import notify

Bounds = tuple[ArrayLike, ArrayLike]
_UNBOUNDED = 1e30  # A space without bounds often declares the largest float32.
_NOISY = 4  # A Gaussian policy's actions are logged unclipped, but are mostly within this.
_LEAST_SHARE = 0.02  # Of their range, which the actions must span.


def has_bounds(low: np.ndarray, high: np.ndarray) -> bool:
    return bool(np.all(np.maximum(abs(low), abs(high)) < _UNBOUNDED))


def to_unit_range(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return ((2 * action - (high + low)) / (high - low)).astype(np.float32)


def in_own_units(log: Log) -> Log:
    """Undo `scale_actions`."""
    provenance = dict(log.provenance)
    if "action_range" not in provenance:
        return log
    low, high = (np.asarray(end, float) for end in provenance["action_range"])
    provenance["declared_actions"] = provenance.pop("action_range")
    action = (log.steps.action * (high - low) + high + low) / 2
    return Log(log.steps._replace(action=action.astype(np.float32)), provenance)


def scale_actions(source: Path | str, log: Log, bounds: Bounds | None = None) -> Log:
    """Policies act in [-1, 1], so the given range, or else the declared one, is mapped to that."""
    log = log if bounds is None else in_own_units(log)
    provenance = dict(log.provenance)
    action = log.steps.action
    declared = provenance.pop("declared_actions", (-1, 1))
    low, high = (np.asarray(x, float) for x in (declared if bounds is None else bounds))
    if any(end.shape not in ((), (1,), action.shape[1:]) for end in (low, high)):
        raise InputError(
            f"{source} has {action.shape[1]} actions, so each end of their range must be one "
            f"number or as many, not {low} to {high}"
        )
    if not (has_bounds(low, high) and np.all(low < high)):
        raise InputError(f"{source}: the action range {low} to {high} must be finite and rise")
    if np.any(low != -1) or np.any(high != 1):
        action = to_unit_range(action, low, high)
        provenance["action_range"] = [low.tolist(), high.tolist()]
    if not log.algo and "action_range" not in log.provenance:
        _check_fit(source, log, action, is_given=bounds is not None)
    if "action_range" in provenance and action is not log.steps.action:
        notify(f"{source}: actions from {low} to {high} are now -1 to 1.")
    return Log(log.steps._replace(action=action), provenance)


def _check_fit(source: Path | str, log: Log, scaled: np.ndarray, is_given: bool) -> None:
    """Refuse or warn of actions that would nearly all be clipped, or barely vary once scaled."""
    own = log.steps.action
    if not is_given and "declared_actions" not in log.provenance and (values := seem_chosen(own)):
        listed = ",".join(map(str, values))
        advice = f"the actions are {listed}; if those are choices, give --action-choices {listed}"
        if abs(scaled).max() > 1:
            raise InputError(f"{source}: {advice}, and else --action-range LOW HIGH")
        notify(f"Warning: {source}: {advice}.")
    is_clipped = np.mean(abs(scaled) > _NOISY, axis=0) > 0.5
    spans = np.ptp(scaled, axis=0) / 2
    is_lost = np.ptp(own, axis=0).any() and spans.max() < _LEAST_SHARE and len(own) >= 100
    if not is_given and (is_clipped.any() or is_lost):
        entry = (is_clipped if is_clipped.any() else spans).argmax()
        names = log.layout.action_names
        raise InputError(
            f"{source}: {names[entry] if names else f'action[{entry}]'} runs from "
            f"{own[:, entry].min():g} to {own[:, entry].max():g}, which is "
            f"{'far outside' if is_clipped.any() else 'a sliver of'} the range that policies act "
            "in; import it with the robot's own, as --action-range LOW HIGH"
        )
    if is_lost:
        notify(f"Warning: the actions in {source} span only {spans.max():.1%} of their range.")
    if outside := np.mean(np.abs(scaled) > 1 + 1e-6):
        notify(
            f"Warning: {outside:.1%} of the actions in {source} lie outside their range, and "
            "training clips them. If the robot did not, import them with --action-range."
        )


def scale_like(model: Log, source: Path | str, log: Log) -> Log:
    """Scale another log of the same robot as `model` was, so that their actions agree."""
    if choices := model.layout.action_choices:
        return encode_choices(source, log, choices)
    has_no_units = log.algo and "action_range" not in log.provenance
    return scale_actions(
        source, log, None if has_no_units else model.provenance.get("action_range")
    )
