"""Finding readings that no sensor made: a logger's codes, and glitches."""

import re
from collections.abc import Iterator

import numpy as np

from costa_jax.datasets.predictor import LEAST_STEPS, Predictor, thinned
from costa_jax.datasets.rows import Rows

_FAR = 20  # Times the furthest that any other reading is from the median.
_VERY_FAR = 200  # A setpoint, or a sensor that saturates in an impact, is seldom so far out.
_UNEXPLAINED = 0.4  # An entry's usual error, in its spread. That of white noise is 0.5.


def wild_readings(rows: Rows, model: Predictor | None, inside: np.ndarray) -> Iterator[str]:
    """Describe each wild reading, which would squash the rest of its column once that is scaled."""
    layout = rows.layout
    for field in ("obs", "next_obs", "action"):
        if field not in rows:
            continue
        values = rows[field]
        sample = values[thinned(np.arange(len(rows)))].astype(float)
        middle = np.median(sample, axis=0)
        usual = np.median(abs(sample - middle), axis=0)
        extremes = np.array([values.min(axis=0), values.max(axis=0)], float)
        furthest = abs(extremes - middle).max(axis=0)
        for entry in np.flatnonzero(furthest > 3 * usual).tolist():
            origin = layout.obs_origin[entry] if layout.obs_origin and field != "action" else 0
            is_far = field == "obs" and furthest[entry] > _FAR * usual[entry]
            if not (is_far or any(_is_code(x) or _is_full(x) for x in extremes[:, entry] + origin)):
                continue  # Copying a column out is slow.
            column = values[:, entry].astype(float) + origin
            far = coded(column)
            if far is None and is_far and model:
                far = _glitched(rows, column, entry, model, inside)
            if far is not None:
                names = layout.action_names if field == "action" else layout.obs_names
                name = names[entry] if names else f"{field}[{entry}]"
                yield (
                    f"{name} is {column[far][0]:.{10 if origin else 7}g} in "
                    f"{rows.locate(far.argmax())}, and otherwise from {column[~far].min():.6g} to "
                    f"{column[~far].max():.6g}; correct that reading, or delete its episode"
                )
    # Last steps are left out, as a crash may have any penalty.
    if "reward" in rows and len(inside):
        reward = rows["reward"][inside].astype(float)
        if (far := coded(reward)) is not None:
            yield (
                f"{rows.called('reward')} is {reward[far][0]:.7g} in "
                f"{rows.locate(inside[far.argmax()])}; correct that, or delete its episode"
            )


def coded(column: np.ndarray) -> np.ndarray | None:
    """The rows that hold a logger's code for "no reading", such as -9999 or 65535."""
    for value in (column.min(), column.max()):
        rest = column[column != value]
        if len(rest) <= (0 if value < 0 else len(column) / 2):
            continue
        gap, span = abs(rest - value).min(), np.ptp(rest)
        is_code, is_saturated = _is_code(value), _is_full(value)
        if span == 0:  # It may be a switch.
            is_code, is_saturated = is_code and value < 0, False
        if (is_code and gap > span) or (is_saturated and gap > _VERY_FAR * span):
            return column == value
    return None


def _is_code(value: float) -> bool:
    size = abs(value)
    is_nines = size > 99 and re.fullmatch(r"9+\.?9*", f"{size:.7g}")
    return bool(is_nines or size in (65535, 2**32) or size >= 1e15)


def _is_full(value: float) -> bool:
    """Whether it may be the end of a sensor's scale."""
    return abs(value) in (32767, 32768) or abs(value) >= 1e6


def _glitched(
    rows: Rows, column: np.ndarray, entry: int, model: Predictor, inside: np.ndarray
) -> np.ndarray | None:
    """The rows with readings far from all others, unless they are real, as an impact's are."""
    distance = abs(column - np.median(column))
    sizes = np.unique(distance[distance >= np.median(distance)])
    sizes = sizes[sizes > 0]
    if not (gaps := sizes[1:] > _FAR * sizes[:-1]).any():
        return None
    far = distance > sizes[:-1][gaps][-1]
    calm = thinned(inside[~far[inside] & ~far[inside + 1]])
    onsets = inside[~far[inside] & far[inside + 1]]
    stays = inside[far[inside] & far[inside + 1]]
    moves_on = len(stays) > far.sum() / 4 and np.any(column[stays] != column[stays + 1])
    is_held = len(stays) > far.sum() / 2 and distance[far].min() < _VERY_FAR * distance[~far].max()
    if len(calm) < LEAST_STEPS or moves_on or is_held or np.all(far[inside] == far[inside + 1]):
        return None
    low, high = np.quantile(column[calm], [0.25, 0.75])
    is_steady = np.median(abs(column[calm + 1] - column[calm])) < (high - low) / 3
    is_explained = np.any(model.usual_error[model.entries == entry] < _UNEXPLAINED)
    if high == low or not (is_steady or (is_explained and len(np.unique(column[far])) <= 2)):
        return None  # The other readings are mere noise, as a force's are between contacts.
    if not len(onsets):
        return far
    if "cost" in rows:  # A reading that always costs is what the log is there to show.
        costs = rows["cost"].reshape(len(rows), -1).sum(axis=1)
        costly = costs > np.median(costs)
        if (costly[onsets] | costly[onsets + 1]).all() and costly[calm].mean() ** len(
            onsets
        ) < 0.01:
            return None
    # A real impact disturbs other entries too, though not as wildly as a shared glitch does.
    errors = abs(model.errors(thinned(onsets), thinned(onsets) + 1))
    rare = np.quantile(abs(model.errors(calm, calm + 1)), 0.99, axis=0)
    felt = errors > 2 * np.maximum(rare, model.usual_error)
    felt &= (model.entries != entry) & (errors < _FAR / 2)
    return None if felt.any(axis=1).mean() > 0.5 else far
