"""Repairing what loggers do to a trajectory, where the repair is unambiguous."""

import numpy as np

from costa_jax.datasets.ends import MARKS, lengths_so_far
from costa_jax.datasets.order import are_alike, drop_doubled
from costa_jax.datasets.predictor import LEAST_STEPS, Predictor, follow_on, thinned
from costa_jax.datasets.rows import Rows, numbered

MOST_ROBOTS = 4096
_NEARLY_ALL = 0.9


def drop_repeats(rows: Rows) -> None:
    """Rows that were written twice, in a log that has no exact clock to show it."""
    if len(rows) < 2 or "step" in rows:
        return
    every = np.arange(len(rows) - 1)
    is_new = rows.changes("episode") | rows.changes("time")
    same = every[rows.equal("obs", every, "obs", every + 1) & ~is_new[:-1]]
    same = same[are_alike(rows, same, same + 1) & (np.diff(rows.flagged())[same] == 0)]
    if "next_obs" in rows:  # A robot that moved cannot start there again, except anew.
        moved = same[~rows.equal("obs", same, "next_obs", same)]
        same = moved if not rows.flagged()[moved].all() else moved[:0]
    elif len(same) and _may_be_real(rows, same):
        return
    if len(same):
        drop_doubled(rows, same + 1)


def _may_be_real(rows: Rows, same: np.ndarray) -> bool:
    """Whether repeats may be real, as from a robot at rest, a held action or a coarse sensor."""
    others = np.delete(np.arange(len(rows)), same)
    repeats = np.diff(others, prepend=-1) - 1
    some = others[: 2**16]
    content = np.hstack([rows["obs"][some], rows["action"][some]])
    breaks = rows.breaks()

    def whole_episodes(ends: np.ndarray) -> int:
        """How many have the length that most rows' episodes have."""
        counts = np.bincount(lengths_so_far(ends)[ends])
        return counts[np.argmax(counts * np.arange(len(counts)))]

    return bool(
        len(others) < LEAST_STEPS
        or (repeats.max() > 1 and np.ptp(repeats) > 0)
        or len(np.unique(content, axis=0)) < 0.9 * len(some)
        or rows.equal("action", some[:-1], "action", some[1:]).mean() > 0.5
        or whole_episodes(breaks[others]) < whole_episodes(breaks) > breaks.sum() / 2
    )


def untangle(rows: Rows) -> None:
    """Reverse the rows, or separate interleaved robots, where `next_obs` shows that order."""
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
    rows.arrays["cut"] = cut = rows.changes("robot")
    if not len(last := np.flatnonzero(rows.changes("file") & ~cut)):
        return
    is_marked = bool(rows.arrays.keys() & set(MARKS) - {"terminated"})
    counts_anew = "episode" in rows and np.all(rows["episode"][last + 1] == rows["episode"][0])
    same = ~rows.changes("episode")[last]
    if not is_marked and not horizon:  # Nothing else ends an episode, so each file is one.
        goes_on = np.zeros(len(last), bool)
    elif "episode" in rows and not counts_anew and "step" not in rows:
        goes_on = same
    elif (follows := follow_on(rows, last, rows.breaks())) is None:
        # To split an episode would make it look cheaper, so in doubt it goes on.
        goes_on = same & is_marked & (not counts_anew)
    else:
        goes_on = follows & (
            same | (counts_anew and bool({"step", "next_obs"} & rows.arrays.keys()))
        )
    cut[last[~goes_on]] = True
    if not is_marked and not goes_on.any():
        rows.arrays["episode"] = rows["file"]
    if counts_anew:
        changes = rows.changes("episode")
        changes[last] = ~goes_on | rows.flagged()[last]
        runs = np.cumsum(changes) - changes
        if len(np.unique(numbered(rows["file"], rows["episode"]))) >= runs[-1] + 1:
            rows.arrays["episode"] = runs
    if len(joined := last[goes_on & ~rows.flagged()[last]]):
        first = rows.locate(joined[0] + 1)
        rows.repairs.append(f"{len(joined)} episodes go on in the next file, as at {first}")


def settle_done(rows: Rows) -> None:
    """Keep `done` only in an episode's last row, in logs where it marks success along the way."""
    if "done" not in rows or not rows.arrays.keys() & {"episode", "step"}:
        return
    restarts = np.append(np.diff(rows["step"]) <= 0, True) if "step" in rows else False
    last = rows.changes("episode") | rows["cut"] | restarts
    last[-1] = True
    done = rows["done"]
    early = np.flatnonzero(done & ~last)
    if not len(early) or np.all(done[lengths_so_far(last) == 1]):
        return
    if len(held := early[done[early + 1]]):
        is_blank = ~rows["obs"][held + 1].reshape(len(held), -1).any(axis=1)
        is_copy = are_alike(rows, held, held + 1) & (len(held) > last.sum())
        if (is_blank | is_copy).mean() >= 0.5:  # They are padding.
            return
    else:  # An episode's number may cover a whole recording, and a step count may never restart.
        goes_on = follow_on(rows, early, rows.breaks())
        is_regular = len(early) > 1 and not np.ptp(lengths_so_far(done | last)[done])
        if last.sum() == 1 or is_regular or goes_on is None or goes_on.mean() < _NEARLY_ALL:
            return
        if "step" in rows and np.all(np.diff(rows["step"]) > 0):
            return
    rows.arrays["done"] = done & last
    rows.repairs.append(
        f"{rows.called('done')} is set while an episode goes on, as in "
        f"{rows.locate(early[0])}, so it counts only in an episode's last row"
    )


def undo_autoreset(rows: Rows) -> None:
    """Remove a vector environment's automatic resets, which take a step or replace a `next_obs`."""
    flagged = rows.flagged()
    ends = flagged if flagged.any() else rows.changes("episode")
    last = np.flatnonzero((ends & ~rows["cut"])[:-1])
    following = last[last + 2 < len(rows)] + 1
    following = following[~(ends | rows["cut"])[following]]
    ordinary = thinned(np.setdiff1d(np.flatnonzero(~rows.breaks()), following, assume_unique=True))
    if len(ordinary) < LEAST_STEPS or not len(following):
        return
    has_next = "next_obs" in rows
    if has_next and not rows.equal("next_obs", last, "obs", last + 1).all():
        return
    model = Predictor.fit(rows["obs"], rows["action"], ordinary)
    usual = np.quantile(model.misfit(ordinary, ordinary + 1), 0.9)
    these = thinned(following)
    across, after = (np.median(model.misfit(x, x + 1)) for x in (these - 1, these))
    is_unpaid = "reward" not in rows or not rows["reward"][last + 1].any()
    stands_out = has_next and "reward" in rows and rows["reward"][ordinary].all()
    if is_unpaid and not ends[last + 1].any() and (stands_out or after > max(usual, 2 * across)):
        _drop_resets(rows, last + 1)
    elif has_next and across > usual:
        rows["next_obs"][ends] = rows["obs"][ends]
        rows.repairs.append(
            f"{rows.called('next_obs')} is the next episode's start where one ends, as in "
            f"{rows.locate(last[0])}, so it is not used there"
        )


def _drop_resets(rows: Rows, resets: np.ndarray) -> None:
    """Drop the rows that only reset. Each starts from an episode's final observation."""
    if "next_obs" not in rows:
        later = np.minimum(np.arange(len(rows)) + ~rows["cut"], len(rows) - 1)
        rows.arrays["next_obs"] = rows["obs"][later]
    rows["cut"][resets - 1] |= rows["cut"][resets]
    rows.repairs.append(
        f"{len(resets)} rows only reset the environment, and are left out, "
        f"from {rows.locate(resets[0])} on"
    )
    rows.keep(np.delete(np.arange(len(rows)), resets))
