"""Splitting rows into tasks, and putting each task's in the order in which they happened."""

from dataclasses import replace

import numpy as np

from costa_jax.config.schema import MOST_TASKS
from costa_jax.datasets.names import NO_COLUMN, natural_order
from costa_jax.datasets.predictor import LEAST_STEPS, Predictor, follow_on, thinned
from costa_jax.datasets.rows import Rows, in_pieces, numbered
from costa_jax.errors import InputError

_CONTENT = ("obs", "action", "reward", "cost")


def split_tasks(rows: Rows) -> dict[str, Rows]:
    """Each task's rows, by its name. A file of one task has them under an empty name."""
    if "task" not in rows:
        return {"": rows}
    labels = rows.arrays.pop("task")
    tasks = numbered(labels)
    way_out = f"if it does not name tasks, give --task-column {NO_COLUMN}"
    if (count := tasks.max() + 1) > MOST_TASKS:
        raise InputError(
            f"{rows.called('task')} has {count} values, and the most tasks is {MOST_TASKS}; "
            f"{way_out}"
        )
    if count == 1:
        return {"": rows}
    if len(switches := _switches_within_episodes(rows, tasks)):
        raise InputError(
            f"{rows.called('task')} changes within an episode, in "
            f"{rows.locate(switches[0] + 1)}, which would split its cost; {way_out}"
        )
    rows.keep(np.argsort(tasks, kind="stable"))
    stops = np.cumsum(np.bincount(tasks))
    parts = {}
    for own in map(slice, np.append(0, stops[:-1]), stops):
        name = labels[rows.places[own.start]]
        arrays = {field: array[own] for field, array in rows.arrays.items()}
        part = replace(rows, arrays=arrays, places=rows.places[own], repairs=[])
        parts[name.decode() if isinstance(name, bytes) else str(name)] = part
    return {name: parts[name] for name in sorted(parts, key=natural_order)}


def _switches_within_episodes(rows: Rows, tasks: np.ndarray) -> np.ndarray:
    changes = np.append(np.diff(tasks) != 0, False)
    switches = np.flatnonzero(changes & ~rows.breaks())
    if not len(switches) or not rows.arrays.keys() & {"episode", "step", "done", "truncated"}:
        return switches[:0]
    if "step" in rows:  # Tasks that are logged in turn each count the same steps.
        in_turn = np.any(changes[:-1] & (np.diff(rows["step"]) == 0))
        is_shared = "episode" in rows and _ties(_episodes(rows), rows["step"])[1].any()
        return switches[:0] if in_turn or is_shared else switches
    goes_on = follow_on(rows, switches, rows.breaks() | changes)
    return switches[goes_on] if goes_on is not None and goes_on.mean() > 0.5 else switches[:0]


def put_in_order(rows: Rows, by_time: bool) -> None:
    """Each robot's rows come together, oldest first, and none comes twice."""
    clocks = [name for name in ("step", *["time"] * by_time) if name in rows]
    if "robot" in rows and np.any(np.diff(rows["robot"]) < 0):
        if np.any(rows.changes("robot") & ~rows.flagged() & ~rows.changes("file")):
            rows.repairs.append(f"the rows are grouped by {rows.called('robot')}")
        rows.keep(np.argsort(rows["robot"], kind="stable"))
    if clocks and _reverse(rows, clocks[0]):
        _sort_files(rows, clocks[-1])
        _sort(rows, clocks[0])
        _drop_doubles(rows, clocks[0])


def are_alike(rows: Rows, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    return np.all([rows.equal(x, these, x, those) for x in _CONTENT if x in rows], axis=0)


def _recordings(rows: Rows) -> np.ndarray:
    """A number for each stretch of one robot's rows in one file."""
    last = rows.changes("robot") | rows.changes("file")
    return np.cumsum(last) - last


def _episodes(rows: Rows) -> np.ndarray:
    """A number for each row's episode. Robots may each count theirs from 0."""
    labels = [rows[name] for name in ("robot", "episode") if name in rows]
    return numbered(*labels) if labels else np.zeros(len(rows), int)


def _reverse(rows: Rows, clock: str) -> bool:
    """Reverse the recordings whose clock falls. Return False if the clock is a countdown."""
    recording = _recordings(rows)
    within = np.diff(recording) == 0
    ticks = np.diff(rows[clock])[within]
    count = recording[-1] + 1
    falls, rises = (np.bincount(recording[1:][within], x, count) for x in (ticks < 0, ticks > 0))
    backwards = falls > 2 * rises + 1
    if backwards.any():
        if _counts_down(rows, backwards[recording], clock):
            return False
        position = np.arange(len(rows))
        rows.keep(np.lexsort((np.where(backwards[recording], -position, position), recording)))
        rows.repairs.append(f"the newest row was first, by {rows.called(clock)}")
    return True


def _counts_down(rows: Rows, falling: np.ndarray, clock: str) -> bool:
    """Whether a falling clock is a countdown, judging by jumps and by the actions' effects."""
    ends = 1 + np.flatnonzero((rows.flagged() & falling)[1:-1])
    if _distance(rows, ends, ends + 1) > 1.5 * _distance(rows, ends - 1, ends):
        return True
    steps = thinned(np.flatnonzero(falling[1:] & (np.diff(rows[clock]) < 0)))
    if len(steps) < LEAST_STEPS or rows["obs"].ndim > 2:
        return False
    forwards = Predictor.fit(rows["obs"], rows["action"], steps)
    backwards = forwards.refitted(steps + 1, -1)
    return bool(
        np.any(forwards.usual_error < backwards.usual_error / 4)
        and np.all(forwards.usual_error < 2 * backwards.usual_error)
    )


def _sort_files(rows: Rows, clock: str) -> None:
    """Sort files that cover separate periods by their clock, whatever their names."""
    if "file" not in rows or not rows.changes("file").any():
        return
    first, last = np.full((2, rows["file"].max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, rows["file"], rows[clock])
    np.maximum.at(last, rows["file"], rows[clock])
    files = np.argsort(first, kind="stable")[: np.isfinite(first).sum()]
    if np.all(np.diff(files) > 0) or np.any(first[files[1:]] <= (first + last)[files[:-1]] / 2):
        return
    order = np.lexsort((first[rows["file"]], rows.arrays.get("robot", 0 * rows["file"])))
    if _roughness(rows, order) < _roughness(rows, np.arange(len(rows))):
        rows.keep(order)
        rows.repairs.append(f"the files are put in the order of {rows.called(clock)}")


def _ties(episode: np.ndarray, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order by episode and clock, and which of its rows share both with the next."""
    order = np.lexsort((clock, episode))
    return order, (np.diff(episode[order]) == 0) & (np.diff(clock[order]) == 0)


def _sort(rows: Rows, clock: str) -> None:
    """Sort by episode and step count, or by another clock if that makes the motion smoother."""
    episode = _episodes(rows)
    if clock == "step" and "episode" in rows and not np.any(rows["step"] % 1):
        for labels in (episode, numbered(_recordings(rows), episode)):  # Files may count anew.
            order, tied = _ties(labels, rows[clock])
            if are_alike(rows, order[:-1][tied], order[1:][tied]).all():
                return rows.keep(order) if np.any(np.diff(order) < 0) else None
        return None
    if "episode" in rows and (changes := rows.changes("episode")).mean() < 0.25:
        episode = numbered(episode, np.cumsum(changes) - changes)  # A number may be used again.
    order, tied = _ties(episode, rows[clock])
    if np.all(np.diff(order) > 0) or not are_alike(rows, order[:-1][tied], order[1:][tied]).all():
        return None

    def ticks(order: np.ndarray) -> np.ndarray:
        return np.append(np.diff(rows[clock][order])[np.diff(episode[order]) == 0], 0)

    before, after = ticks(np.argsort(episode, kind="stable")), ticks(order)
    # A clock that starts again with each episode would tick far faster once it is sorted.
    keeps_pace = np.median(after[after > 0] if after.any() else 0) >= 0.75 * np.median(before)
    if keeps_pace and _roughness(rows, order) < _roughness(rows, np.arange(len(rows))):
        rows.keep(order)
        rows.repairs.append(f"the rows are sorted by {rows.called(clock)}")
    return None


def _roughness(rows: Rows, order: np.ndarray) -> float:
    return _distance(rows, order[:-1], order[1:])


def _distance(rows: Rows, these: np.ndarray, those: np.ndarray) -> float:
    """The sum over pairs of rows, with each entry of the observation in its deviations."""
    obs = rows["obs"].reshape(len(rows), -1)
    scale = obs[:: 1 + len(obs) // 4096].std(axis=0, dtype=float)
    scale[scale == 0] = 1

    def distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return (abs(obs[these].astype(float) - obs[those]) / scale).sum(axis=1)

    return float(in_pieces(distances, these, those).sum())


def _drop_doubles(rows: Rows, clock: str) -> None:
    """Drop rows with the same clock if all such rows are equal. Otherwise the clock is coarse."""
    tied = np.flatnonzero((np.diff(_episodes(rows)) == 0) & (np.diff(rows[clock]) == 0))
    if len(tied) and are_alike(rows, tied, tied + 1).all():
        drop_doubled(rows, tied + 1)


def drop_doubled(rows: Rows, doubles: np.ndarray) -> None:
    first = rows.locate(doubles[rows.places[doubles].argmin()])
    rows.repairs.append(f"{len(doubles)} doubled rows are left out, from {first} on")
    rows.keep(np.delete(np.arange(len(rows)), doubles))
