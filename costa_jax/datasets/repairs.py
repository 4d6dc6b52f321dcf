"""Mending what loggers do to a trajectory, where that has only one meaning."""

import numpy as np

from costa_jax.datasets.ends import MARKS, lengths_so_far
from costa_jax.datasets.order import are_alike, drop_doubled
from costa_jax.datasets.predictor import LEAST_STEPS, Predictor, thinned
from costa_jax.datasets.rows import Rows, in_pieces

MOST_ROBOTS = 4096
_NEARLY_ALL = 0.9


def drop_repeats(rows: Rows) -> None:
    """Rows that were written twice, in a log that has no clock to show it."""
    if len(rows) < 2 or "step" in rows or "time" in rows:
        return
    every = np.arange(len(rows) - 1)
    same = every[rows.equal("obs", every, "obs", every + 1) & ~rows.changes("episode")[:-1]]
    same = same[are_alike(rows, same, same + 1) & (np.diff(rows.flagged())[same] == 0)]
    if "next_obs" in rows:  # A robot that moved cannot start there again, except anew.
        moved = same[~rows.equal("obs", same, "next_obs", same)]
        same = moved if not rows.flagged()[moved].all() else moved[:0]
    elif len(same) and (np.any(np.diff(same) == 1) or _is_coarse(rows, same)):
        return  # A robot at rest, or a coarse sensor, repeats itself too, and for longer.
    if len(same):
        drop_doubled(rows, same + 1)


def _is_coarse(rows: Rows, same: np.ndarray) -> bool:
    """Whether rows recur even where they are not next to each other."""
    others = np.delete(np.arange(len(rows)), same)[: 2**16]
    content = np.hstack([rows["obs"][others], rows["action"][others]])
    return len(others) < LEAST_STEPS or len(np.unique(content, axis=0)) < 0.9 * len(others)


def untangle(rows: Rows) -> None:
    """Next observations show which row comes next: the one above, or one of several robots'."""
    if "next_obs" not in rows or "robot" in rows:
        return
    going_on = np.flatnonzero(~rows.flagged()[:-1])

    def leads_on(lag: int, count: int) -> bool:
        these = going_on[: np.searchsorted(going_on, len(rows) - lag)]
        these = these[:: 1 + len(these) // count]
        leads = rows.equal("next_obs", these, "obs", these + lag)
        return len(these) > lag and leads.mean() > _NEARLY_ALL

    if not len(going_on) or rows.equal("next_obs", going_on, "obs", going_on + 1).mean() > 0.5:
        return
    every = np.arange(len(rows) - 1)
    if rows.equal("next_obs", every + 1, "obs", every).mean() > 0.5:
        rows.keep(np.arange(len(rows))[::-1])
        rows.repairs.append(f"the newest row was first, by {rows.called('next_obs')}")
        return
    lags = range(2, min(MOST_ROBOTS, len(rows) // 3) + 1)
    first = thinned(going_on[going_on < len(rows) - lags.stop], 8)
    likely = (x for x in lags if rows.equal("next_obs", first, "obs", first + x).any())
    if robots := next((x for x in likely if leads_on(x, 4 * MOST_ROBOTS)), None):
        rows.arrays["robot"] = np.arange(len(rows)) % robots
        rows.keep(np.argsort(rows["robot"], kind="stable"))
        rows.repairs.append(f"{robots} robots logged in turn, and their rows are grouped")


def cut_between_recordings(rows: Rows, horizon: int | None) -> None:
    """Mark each robot's last row, and each file's, unless its episode goes on in the next."""
    cut = rows.changes("robot")
    between = np.flatnonzero(rows.changes("file") & ~cut)
    if len(between):
        goes_on = _goes_on(rows, between)
        if not rows.arrays.keys() & set(MARKS) - {"terminated"} and not (horizon and all(goes_on)):
            goes_on[:] = False  # Nothing else ends an episode, so each file is one.
            rows.arrays["episode"] = rows["file"]
        cut[between[~goes_on]] = True
        joined = goes_on & ~(rows.flagged() | rows.changes("episode"))[between]
        if joined.any():
            first = rows.locate(between[joined][0] + 1)
            rows.repairs.append(f"{joined.sum()} episodes go on in the next file, as at {first}")
    rows.arrays["cut"] = cut


def _goes_on(rows: Rows, last: np.ndarray) -> np.ndarray:
    """If nothing says otherwise it does, since to split an episode would make it look cheaper."""
    if "step" in rows:
        return rows["step"][last + 1] > rows["step"][last]
    ends = rows.flagged() | rows.changes("episode") | rows.changes("file") | rows.changes("robot")
    inside = np.flatnonzero(~ends[:-1])
    if "next_obs" in rows and rows.equal("next_obs", inside, "obs", inside + 1).all():
        return rows.equal("next_obs", last, "obs", last + 1)
    same = ~rows.changes("episode")[last]
    may_count_anew = "episode" in rows and np.all(rows["episode"][last + 1] == rows["episode"][0])
    if "episode" in rows and not may_count_anew:
        return same
    if len(inside) < LEAST_STEPS or rows["obs"].ndim > 2:
        return same & (not may_count_anew)
    model = Predictor.fit(rows["obs"], rows["action"], inside)
    worst = in_pieces(lambda x: model.misfit(x, x + 1), inside).max()
    return same & (model.misfit(last, last + 1) <= 1.2 * worst)


def settle_done(rows: Rows) -> None:
    """Where `done` means success, it stays set while the episode goes on. Only the last counts."""
    if "done" not in rows or "episode" not in rows:
        return
    last = rows.changes("episode") | rows["cut"]
    last[-1] = True
    done = rows["done"]
    held = np.flatnonzero(done[:-1] & done[1:] & ~last[:-1])
    if not len(held) or np.all(done[lengths_so_far(last) == 1]):
        return
    is_blank = ~rows["obs"][held + 1].reshape(len(held), -1).any(axis=1)
    is_frozen = rows.equal("obs", held, "obs", held + 1)
    if (is_blank | is_frozen).mean() < 0.5:  # Otherwise they are padding.
        rows.arrays["done"] = done & last
        rows.repairs.append(
            f"{rows.called('done')} stays set while an episode goes on, as in "
            f"{rows.locate(held[0] + 1)}, so it counts only in an episode's last row"
        )


def undo_autoreset(rows: Rows, ends: np.ndarray) -> None:
    """A vector environment resets by itself, in a step of its own or within an episode's last."""
    inside = np.flatnonzero(~ends)
    last = np.flatnonzero((rows.flagged() & ~rows["cut"])[:-1])
    following = last[~ends[last + 1]] + 1
    ordinary = thinned(np.setdiff1d(inside, following, assume_unique=True))
    if len(ordinary) < LEAST_STEPS or not len(following):
        return
    model = Predictor.fit(rows["obs"], rows["action"], ordinary)
    usual = np.quantile(model.misfit(ordinary, ordinary + 1), 0.9)
    these = thinned(following)
    across, after = (np.median(model.misfit(x, x + 1)) for x in (these - 1, these))
    has_next = "next_obs" in rows
    if has_next and not rows.equal("next_obs", last, "obs", last + 1).all():
        return
    is_unpaid = "reward" not in rows or not rows["reward"][last + 1].any()
    stands_out = has_next and "reward" in rows and rows["reward"][ordinary].all()
    if is_unpaid and (stands_out or after > max(usual, 2 * across)):
        _drop_resets(rows, last + 1)
    elif has_next and across > usual:
        flagged = rows.flagged()
        rows["next_obs"][flagged] = rows["obs"][flagged]
        rows.repairs.append(
            f"{rows.called('next_obs')} is the next episode's start where one ends, as in "
            f"{rows.locate(last[0])}, so it is not used there"
        )


def _drop_resets(rows: Rows, resets: np.ndarray) -> None:
    """Such a row starts from an episode's final observation."""
    if "next_obs" not in rows:
        later = np.minimum(np.arange(len(rows)) + ~rows["cut"], len(rows) - 1)
        rows.arrays["next_obs"] = rows["obs"][later]
    rows["cut"][resets - 1] |= rows["cut"][resets]
    rows.repairs.append(
        f"{len(resets)} rows only reset the environment, and are left out, "
        f"from {rows.locate(resets[0])} on"
    )
    rows.keep(np.delete(np.arange(len(rows)), resets))
