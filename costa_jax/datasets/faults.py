"""Finding the rows that are no trajectory, by how each follows from the one before."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from costa_jax.datasets.ends import lengths_so_far
from costa_jax.datasets.predictor import LEAST_STEPS, Predictor, spread_of, thinned
from costa_jax.datasets.repairs import MOST_ROBOTS
from costa_jax.datasets.rows import Rows, in_pieces

_LOST = "so its episode would look cheaper than it was; restore them, or delete that episode"
_FAR = 20  # Times the furthest that any other reading is from the median.
_UNEXPLAINED = 0.4  # An entry's usual error, in its spread. That of white noise is 0.5.


class Fault(NamedTuple):
    message: str
    is_sure: bool = True  # If not, the log may be sound.


def find_faults(rows: Rows, terminated: np.ndarray, ends: np.ndarray) -> Iterator[Fault]:
    """The most telling come first, since one fault can look like another."""
    inside = np.flatnonzero(~ends)
    yield from _missing_steps(rows, ends)
    model = None
    if len(inside) >= LEAST_STEPS:
        model = Predictor.fit(rows["obs"], rows["action"], inside)
    if len(rows) >= LEAST_STEPS:
        yield from _wild_readings(rows, model, inside)
    if model and (robots := _robots_in_turn(rows, model, ends)):
        yield Fault(
            f"each row follows from the one {robots} before it, as when {robots} robots log in "
            "turn; name the column that tells them apart with --robot-column, or add one"
        )
    elif "next_obs" in rows:
        yield from _broken_links(rows, ends)
    elif model and len(model.entries):
        yield from _jumps(rows, model, terminated, ends)


def _missing_steps(rows: Rows, ends: np.ndarray) -> Iterator[Fault]:
    """Those that a count shows."""
    inside = np.flatnonzero(~ends)
    if not _is_counted(rows, inside):
        return
    step, name = rows["step"], rows.called("step")
    if len(gaps := inside[step[inside + 1] - step[inside] > 1]):
        yield Fault(
            f"{name} goes from {step[gaps[0]]:.0f} to {step[gaps[0] + 1]:.0f} in "
            f"{rows.locate(gaps[0] + 1)}: steps are missing, {_LOST}"
        )
    starts = np.flatnonzero(np.roll(ends, 1))
    usual = np.median(step[starts])
    # A recording may begin at any time.
    late = starts[(step[starts] > usual) & ~rows["cut"][starts - 1] & (starts > 0)]
    if len(late) and np.mean(step[starts] == usual) >= 0.75:
        yield Fault(
            f"{name} starts at {step[late[0]]:.0f} in {rows.locate(late[0])}, and elsewhere at "
            f"{usual:.0f}: steps are missing, {_LOST}"
        )


def _is_counted(rows: Rows, inside: np.ndarray) -> bool:
    if "step" not in rows or not len(inside) or np.any(rows["step"] % 1):
        return False
    return np.median(rows["step"][inside + 1] - rows["step"][inside]) == 1


def _wild_readings(rows: Rows, model: Predictor | None, inside: np.ndarray) -> Iterator[Fault]:
    """One of them would make all the others of its column look alike to a network."""
    layout = rows.layout
    for field in ("obs", "next_obs", "action"):
        if field not in rows:
            continue
        values = rows[field]
        sample = values[thinned(np.arange(len(rows)))].astype(float)
        middle = np.median(sample, axis=0)
        usual = np.median(abs(sample - middle), axis=0)
        furthest = np.maximum(values.max(axis=0) - middle, middle - values.min(axis=0))
        for entry in np.flatnonzero(furthest > 3 * usual).tolist():
            origin = layout.obs_origin[entry] if layout.obs_origin and field != "action" else 0
            column = values[:, entry].astype(float) + origin
            far = _coded(column)
            if far is None and field == "obs" and furthest[entry] > _FAR * usual[entry] and model:
                far = _glitched(column, entry, model, inside)
            if far is not None:
                names = layout.action_names if field == "action" else layout.obs_names
                name = names[entry] if names else f"{field}[{entry}]"
                yield Fault(
                    f"{name} is {column[far][0]:.{10 if origin else 7}g} in "
                    f"{rows.locate(far.argmax())}, and otherwise from {column[~far].min():.6g} to "
                    f"{column[~far].max():.6g}; correct that reading, or delete its episode"
                )
    if "reward" in rows and len(inside):  # A crash may be fined any amount.
        reward = rows["reward"][inside].astype(float)
        if (far := _coded(reward)) is not None:
            yield Fault(
                f"{rows.called('reward')} is {reward[far][0]:.7g} in "
                f"{rows.locate(inside[far.argmax()])}; correct that, or delete its episode"
            )


def _coded(column: np.ndarray) -> np.ndarray | None:
    """The rows that hold a logger's code for "no reading", such as -9999 or 65535."""
    for value in (column.min(), column.max()):
        is_nines = abs(value) >= 99 and re.fullmatch(r"9+\.?9*", f"{abs(value):.7g}")
        if (is_nines and abs(value) > 99) or abs(value) in (65535, 2**32) or abs(value) >= 1e15:
            rest = column[column != value]
            if len(rest) > len(column) / 2 and abs(rest - value).min() > np.ptp(rest) > 0:
                return column == value
    return None


def _glitched(
    column: np.ndarray, entry: int, model: Predictor, inside: np.ndarray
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
    if len(calm) < LEAST_STEPS or moves_on or np.all(far[inside] == far[inside + 1]):
        return None
    low, high = np.quantile(column[calm], [0.25, 0.75])
    is_steady = np.median(abs(column[calm + 1] - column[calm])) < (high - low) / 3
    is_explained = np.any(model.usual_error[model.entries == entry] < _UNEXPLAINED)
    if high == low or not (is_steady or (is_explained and len(np.unique(column[far])) <= 2)):
        return None  # The other readings are mere noise, as a force's are between contacts.
    if not len(onsets):
        return far
    # An impact moves something else too. What is as far out as this entry fails with it.
    errors = abs(model.errors(thinned(onsets), thinned(onsets) + 1))
    rare = np.quantile(abs(model.errors(calm, calm + 1)), 0.99, axis=0)
    felt = errors > 2 * np.maximum(rare, model.usual_error)
    felt &= (model.entries != entry) & (errors < _FAR / 2)
    return None if felt.any(axis=1).mean() > 0.5 else far


def _robots_in_turn(rows: Rows, model: Predictor, ends: np.ndarray) -> int | None:
    """How many there are, if an earlier row predicts a row far better than the one before does."""
    lengths = lengths_so_far(ends)
    # A whole episode later, a robot may well do the same again.
    longest = min(MOST_ROBOTS, len(rows) // 10, int(np.median(lengths)))
    if longest < 2 or not len(model.entries):
        return None
    some = thinned(np.arange(len(rows) - longest), 64)
    lags = np.unique(np.r_[2:65, 2 ** np.arange(7, 13), 96, 100, 200, 500, 1000])
    lags = lags[lags <= longest]
    distances = np.array([np.median(abs(model.changes(some, some + x)), 0) for x in (1, *lags)])
    if not (moves := distances[0] > 0).any():
        return None
    # Slow entries show it best, since fast ones differ a step later as much as between robots.
    shares = np.quantile(distances[1:, moves] / distances[0, moves], 0.1, axis=1, method="lower")
    index = int(np.argmax(shares <= 1.2 * shares.min()))
    is_periodic = index > 0 and np.median(shares[:index]) > 1.2
    if shares[index] > 0.4 or is_periodic:
        return None
    lag = int(lags[index])
    own = thinned(np.flatnonzero(~ends[:-lag]))
    other = model.refitted(own, lag)
    before, after = (
        np.quantile(np.median(abs(x.errors(own, own + step)), axis=0)[moves], 0.1)
        for x, step in ((model, 1), (other, lag))
    )
    return lag if before > max(3 * after, 0.01) else None


def _broken_links(rows: Rows, ends: np.ndarray) -> Iterator[Fault]:
    inside = np.flatnonzero(~ends)
    broken = inside[~rows.equal("next_obs", inside, "obs", inside + 1)]
    if not len(broken):
        return
    spread = spread_of(rows["obs"][thinned(np.arange(len(rows)))].astype(float))
    spread[spread == 0] = np.inf

    def distance(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return (abs(rows["next_obs"][these].astype(float) - rows["obs"][those]) / spread).mean(1)

    name = rows.called("next_obs")
    some = thinned(inside)
    usual = np.median(distance(some, some + 1))
    if usual > np.median(distance(some, np.random.default_rng(0).permutation(some))) / 2:
        yield Fault(
            f"{name} is seldom the observation of the next row, first in {rows.locate(broken[0])}, "
            "as in a shuffled replay buffer; keep each episode's rows together and in order"
        )
        return
    if usual > np.median(distance(some, some)) / 2:
        yield Fault(
            f"{name} is usually far from the next row's observation, as in "
            f"{rows.locate(broken[0])}; unless that is noise, rows are missing or out of order",
            is_sure=False,
        )
    # The two may be read or rounded apart, and then differ a little in every row.
    noise = 10 * np.quantile(distance(some, some + 1), 0.75) if usual else 0
    broken = broken[in_pieces(lambda x: distance(x, x + 1), broken) > max(noise, 1e-4)]
    if len(broken):
        yield Fault(
            f"{name} is not the next row's observation in {len(broken)} rows that end no episode, "
            f"first {rows.locate(broken[0])}; if those are time-outs, import with --horizon "
            f"{lengths_so_far(ends)[broken[0]]}, and if rows are missing, delete those episodes"
        )


def _jumps(
    rows: Rows, model: Predictor, terminated: np.ndarray, ends: np.ndarray
) -> Iterator[Fault]:
    """A contact changes a speed at once, but a position jumps only where rows are missing."""
    inside = np.flatnonzero(~ends)
    some = thinned(inside)
    moves = np.median(abs(model.changes(some, some + 1)), axis=0) > 0
    others = np.random.default_rng(0).permutation(some)
    errors, by_chance = (abs(model.errors(some, x + 1)).mean(axis=0) for x in (some, others))
    if len(inside) > 3 * LEAST_STEPS and moves.any() and np.all((errors > 0.9 * by_chance)[moves]):
        yield Fault(
            "no row follows from the one before, as if they were shuffled; keep each episode's "
            "rows together and in order, or give --step-column",
            is_sure=False,
        )
        return
    if _is_counted(rows, inside):
        return
    pauses = _pauses(rows, inside)
    oddness, strides = _measure_jumps(model, inside)
    jumps = oddness > 2

    if len(sure := inside[jumps & pauses]):
        clock = rows.called("step" if "step" in rows else "time")
        yield Fault(
            f"{clock} and the observation both jump in {rows.locate(sure[0] + 1)}: an end is not "
            f"marked, or rows are missing, {_LOST}"
        )
    episode = np.cumsum(ends) - ends
    lengths = lengths_so_far(ends)[ends]
    timed = ~terminated[ends]
    whole = np.median(lengths[timed]) if timed.any() else 0
    # A recording may stop at any time.
    is_short = (timed & (lengths < whole) & ~rows["cut"][ends])[episode[inside]] & (
        episode[inside] < len(lengths) - 1
    )
    is_whole = (lengths == whole)[episode[inside]]
    if is_whole.mean() > 0.5:
        for row in inside[is_short & jumps & (oddness > 1.5 * oddness[is_whole].max())][:1]:
            yield Fault(
                f"the observation jumps in {rows.locate(row + 1)}, in an episode that is "
                f"{whole - lengths[episode[row]]:.0f} steps short: rows are missing, {_LOST}"
            )
    far = (oddness > 3) & (strides > 3)
    if far.any():
        row = inside[far][0]
        yield Fault(
            f"the observation jumps in {far.sum()} rows that start no episode, first "
            f"{rows.locate(row + 1)}; if episodes end there, mark that or give --horizon "
            f"{lengths_so_far(ends)[row]}, and if rows are missing, delete those episodes",
            is_sure=False,
        )
    elif pauses.any():
        yield Fault(
            f"the log pauses {pauses.sum()} times within an episode, first before "
            f"{rows.locate(inside[pauses][0] + 1)}; if rows are missing, delete those episodes",
            is_sure=False,
        )


def _measure_jumps(model: Predictor, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each step: most smooth entries' errors over rare ones, and changes over large ones.

    An entry's error is what the others' errors leave unexplained, so that of a position is small
    even in an impact.
    """
    some = thinned(inside)
    errors, misfit = model.errors(some, some + 1), model.misfit(some, some + 1)
    stride = np.quantile(abs(model.changes(some, some + 1)), 0.9, axis=0)
    calm = errors[misfit <= np.quantile(misfit, 0.95)]
    precision = np.linalg.inv(calm.T @ calm / len(calm) + np.diag((stride / 50) ** 2 + 1e-8))
    mixing = precision / np.diag(precision)
    usual, rare = np.quantile(abs(errors @ mixing), [0.9, 0.99], axis=0)
    least, low, high, most = np.quantile(model.changes(0 * some, some), [0, 0.25, 0.75, 1], axis=0)
    if not (smooth := (stride > 0) & (usual < (high - low) / 4)).any():
        return np.zeros(len(inside)), np.zeros(len(inside))

    # Faults may be more than one step in a hundred.
    unit = np.maximum(np.minimum(rare, 5 * usual), stride / 10)

    def most_reach(sizes: np.ndarray, unit: np.ndarray) -> np.ndarray:
        return np.quantile(abs(sizes[:, smooth]) / unit[smooth], 0.5, axis=1, method="lower")

    def oddness(these: np.ndarray) -> np.ndarray:
        errors = model.errors(these, these + 1)
        errors[abs(errors) > 0.9 * (most - least)] = 0  # An angle that wraps round.
        return most_reach(np.where(smooth, errors, errors.clip(-1, 1)) @ mixing, unit)

    odd = in_pieces(oddness, inside)
    strides = np.zeros(len(inside))
    strides[odd > 1] = in_pieces(
        lambda x: most_reach(model.changes(x, x + 1), stride), inside[odd > 1]
    )
    return odd, strides


def _pauses(rows: Rows, inside: np.ndarray) -> np.ndarray:
    """The steps that take far longer than the others, by a clock that ticks regularly."""
    clock = rows.arrays.get("step", rows.arrays.get("time", np.zeros(len(rows))))
    ticks = clock[inside + 1] - clock[inside]
    low, usual, high = np.quantile(ticks, [0.25, 0.5, 0.75])
    return (ticks > 4.5 * usual) & (low > high / 2 > 0)
