"""Finding rows that do not form a trajectory, by how each follows from the one before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from costa_jax.datasets.ends import lengths_so_far
from costa_jax.datasets.predictor import LEAST_STEPS, Predictor, follow_on, spread_of, thinned
from costa_jax.datasets.repairs import MOST_ROBOTS
from costa_jax.datasets.rows import Rows, in_pieces
from costa_jax.datasets.wild import wild_readings

_LOST = "so its episode would look cheaper than it was; restore them, or delete that episode"


class Fault(NamedTuple):
    message: str
    is_sure: bool = True  # If not, the log may be sound.


def find_faults(rows: Rows, terminated: np.ndarray, ends: np.ndarray) -> Iterator[Fault]:
    """The faults of a log, with the most specific first, since one can look like another."""
    inside = np.flatnonzero(~ends)
    yield from _missing_steps(rows, ends)
    model = None
    if len(inside) >= LEAST_STEPS:
        model = Predictor.fit(rows["obs"], rows["action"], inside)
    if len(rows) >= LEAST_STEPS:
        yield from map(Fault, wild_readings(rows, model, inside))
    if model and (robots := _robots_in_turn(rows, model, ends)):
        yield Fault(
            f"each row follows from the one {robots} before it, as when {robots} robots log in "
            "turn; name the column that tells them apart with --robot-column, or add one"
        )
    elif "next_obs" in rows:
        yield from _broken_links(rows, ends)
    elif model and len(model.entries):
        yield from _jumps(rows, model, terminated, ends)
    yield from _false_ends(rows, ends)


def _missing_steps(rows: Rows, ends: np.ndarray) -> Iterator[Fault]:
    """The gaps that the step counter shows."""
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


def _robots_in_turn(rows: Rows, model: Predictor, ends: np.ndarray) -> int | None:
    """The number of interleaved robots, if the row that many back is by far the best predictor."""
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
    # The two may be measured or rounded separately, and then differ a little in every row.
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
    """Faults that jumps show. A contact changes a speed at once, but a position never jumps."""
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
    if _share_from_earlier(model, inside) > 0.25:
        yield Fault(
            "many rows follow from an earlier one than the one before, as when robots log in turn; "
            "if so, name the column that tells them apart with --robot-column, or add one",
            is_sure=False,
        )
    pauses = _pauses(rows, inside)
    oddness, strides = _measure_jumps(model, inside)
    jumps = oddness > 2

    if len(sure := inside[jumps & pauses]):
        clock = rows.called("step" if "step" in rows else "time")
        yield Fault(
            f"{clock} and the observation both jump in {rows.locate(sure[0] + 1)}: an end is not "
            f"marked, or rows are missing, {_LOST}"
        )
    yield from _odd_lengths(rows, terminated, ends, oddness)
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


def _odd_lengths(
    rows: Rows, terminated: np.ndarray, ends: np.ndarray, oddness: np.ndarray
) -> Iterator[Fault]:
    """Jumps in episodes whose length differs, for no known reason, from most others'."""
    inside, last = np.flatnonzero(~ends), np.flatnonzero(ends)
    episode = (np.cumsum(ends) - ends)[inside]
    lengths = lengths_so_far(ends)[last]
    whole = np.argmax(np.bincount(lengths, lengths))
    if (is_whole := (lengths == whole)[episode]).mean() <= 0.5:
        return
    # A robot may fall, and a recording may stop, at any time.
    stops = (rows["cut"] & ~rows.flagged())[last] | (last == len(rows) - 1)
    is_told = bool(rows.arrays.keys() & {"terminated", "truncated"})
    is_odd = (lengths != whole) & ~stops & ~(terminated[last] & is_told)
    is_fall = terminated[last][episode] & (last[episode] - inside <= 3)
    jumps = oddness > max(2, 1.5 * oddness[is_whole].max())
    for index in np.flatnonzero(is_odd[episode] & ~is_fall & jumps)[:1]:
        lacking = whole - lengths[episode[index]]
        cause = (
            f"short: rows are missing, {_LOST}"
            if lacking > 0
            else "too long: look for rows that come twice, or an end that is not marked"
        )
        yield Fault(
            f"the observation jumps in {rows.locate(inside[index] + 1)}, in an episode that is "
            f"{abs(lacking)} steps {cause}"
        )


def _false_ends(rows: Rows, ends: np.ndarray) -> Iterator[Fault]:
    """Ends that are marked within an episode, and would split its cost."""
    last = np.flatnonzero(ends)
    lengths = lengths_so_far(ends)[last]
    single = last[1:][lengths[1:] == 1]
    if len(single) > max(8, len(last) / 4) and len(single) < len(rows) / 2:
        goes_on = follow_on(rows, single - 1, ends)
        if goes_on is not None and goes_on.mean() > 0.9:
            yield Fault(
                f"an end flag stays set while the robot moves on, as in {rows.locate(single[0])}; "
                "set it in an episode's last row alone, or give --episode-columns too"
            )
    whole = np.argmax(np.bincount(lengths, lengths))
    stops = (rows["cut"] & ~rows.flagged() & ~rows.changes("robot"))[last[:-1]]
    is_split = stops & (lengths[:-1] + lengths[1:] < whole)
    if "file" in rows and np.mean(lengths == whole) > 0.5 and is_split.any():
        yield Fault(
            "a short episode follows an unfinished one, in "
            f"{rows.locate(last[:-1][is_split][0] + 1)}; "
            "if they are one, with rows lost between the files, delete it",
            is_sure=False,
        )


def _share_from_earlier(model: Predictor, inside: np.ndarray) -> float:
    """The share of rows, beyond chance, that are far nearer to a later row than to the next."""
    some = thinned(inside[inside < len(model.obs) - 8], 1024)
    if len(some) < LEAST_STEPS:
        return 0.0

    def share(later: np.ndarray) -> float:
        first, *others = (abs(model.changes(some, x)).mean(axis=1) for x in later)
        nearest, error = np.min(others, axis=0), abs(model.errors(some, later[0])).mean(axis=1)
        return np.mean((first > 4 * nearest) & (error > 2 * nearest) & (nearest > 0))

    by_chance = np.random.default_rng(0).choice(some, (8, len(some)))
    return share(some + np.arange(1, 9)[:, None]) - share(by_chance)


def _measure_jumps(model: Predictor, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each step, its prediction error and its change, each relative to a large usual one.

    Both are medians over the smooth entries. An entry's error is what the other entries' errors
    leave unexplained, so a position's is small even in an impact.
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
    if not low > high / 2 > 0:
        return np.zeros(len(ticks), bool)
    periods = ticks / usual
    is_exact = np.all(abs(periods - periods.round()) < 0.02)
    return periods > (1.5 if is_exact else 4.5)
