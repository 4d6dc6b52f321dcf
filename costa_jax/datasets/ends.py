"""Where episodes end, and why, from whatever marks a file has."""

from collections.abc import Callable, Mapping

import numpy as np

from costa_jax.errors import InputError

FLAGS = ("terminated", "truncated", "done", "first")
MARKS = (*FLAGS, "episode", "step")
_MIXED = (
    "sort the rows by episode and time, give another --step-column or none, "
    "or name the column that tells robots apart with --robot-column"
)


def episode_ends(
    marks: Mapping[str, np.ndarray], rows: int, horizon: int | None, locate: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are terminated, and which truncated.

    An end that only a count or a first row shows is a time-out: to call it terminal would tell
    the critics that no cost can follow. So is a `cut`, after which another recording begins.
    """
    never = np.zeros(rows, bool)
    terminated, truncated, done, first, cut = (marks.get(x, never) for x in (*FLAGS, "cut"))
    flagged = terminated | truncated | done
    counted = np.append(first[1:], False) | _restarts(marks, flagged | cut, locate)
    if "episode" in marks:
        counted |= _changes(marks["episode"], flagged, counted, cut, locate)
    ends = flagged | counted | cut
    if horizon and _has_longer_limit(lengths_so_far(ends)[done], horizon):
        horizon = None
    if horizon and not ((truncated | counted) & ~cut)[:-1].any():
        ends |= lengths_so_far(ends) % horizon == 0
    lengths = lengths_so_far(ends)
    if "terminated" not in marks and "truncated" in marks:
        terminated = done & ~truncated
    elif "terminated" not in marks:
        terminated = done & (lengths != (horizon or lengths[ends].max(initial=0)))
    elif not marks.keys() & {"truncated", "done"}:
        terminated = terminated & (lengths != horizon)
    ends[-1] = True
    return terminated, ends & ~terminated


def _has_longer_limit(lengths: np.ndarray, horizon: int) -> bool:
    """Whether most episodes share a length above the horizon. Cut, they would look cheaper."""
    longest = lengths.max(initial=0)
    return bool(longest > horizon and np.sum(lengths == longest) > max(len(lengths) / 2, 1))


def lengths_so_far(ends: np.ndarray) -> np.ndarray:
    rows = np.arange(len(ends))
    return rows + 1 - np.maximum.accumulate(rows * np.roll(ends, 1))


def _restarts(
    marks: Mapping[str, np.ndarray], flagged: np.ndarray, locate: Callable[[int], str]
) -> np.ndarray:
    """The rows after which the count of steps starts again."""
    if "step" not in marks:
        return np.zeros_like(flagged)
    step = marks["step"]
    falls = step[1:] <= step[:-1]
    odd = falls & ~flagged[:-1] & ((step[1:] != step.min()) | (step[1:] == step[:-1]))
    if "episode" in marks:
        odd &= marks["episode"][1:] == marks["episode"][:-1]
    if odd.any():
        row = int(odd.argmax())
        raise InputError(
            f"step goes from {step[row]:g} to {step[row + 1]:g} in {locate(row + 1)}; {_MIXED}"
        )
    return np.append(falls, False)


def _changes(
    episode: np.ndarray,
    flagged: np.ndarray,
    counted: np.ndarray,
    cut: np.ndarray,
    locate: Callable[[int], str],
) -> np.ndarray:
    """The rows after which the episode's number changes."""
    changes = np.append(episode[1:] != episode[:-1], False) | cut
    if (padding := flagged[:-1] & flagged[1:] & ~(changes | counted)[:-1]).any():
        raise InputError(
            f"an end flag is still set in {locate(int(padding.argmax()) + 1)}, after its episode "
            "has ended; delete the rows that follow an end"
        )
    starts = np.append(0, np.flatnonzero(changes[:-1]) + 1)
    labels = np.column_stack([(np.cumsum(cut) - cut)[starts], episode[starts]])
    again = np.delete(starts, np.unique(labels, axis=0, return_index=True)[1])
    # Joined recordings may each count from 0, if something else shows that all ends are real.
    if len(again) and (changes & ~flagged & ~counted & ~cut).any():
        raise InputError(f"an earlier episode comes back in {locate(int(again[0]))}; {_MIXED}")
    return changes
