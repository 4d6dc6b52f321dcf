"""What a plant's scripted operators give: its logs, and the reference for a task."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from plants import Plant, charges

import costa_jax
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition, concatenate

LIMIT = 10
CRASH_COST = 25.0
_POOL = 300  # Episodes of random styles, from which each log and each search draws.
_LOGGED = 100  # The most safe episodes in a log.
_ROUNDS = 3
_TRIES = 5
_EPISODES = 2


class Played(NamedTuple):
    style: np.ndarray
    steps: Transition  # Without costs, and with actions as controls.
    quantities: dict[str, np.ndarray]

    def costs(self, constraint: str) -> np.ndarray:
        return np.where(self.steps.terminated, CRASH_COST, charges(constraint, self.quantities))


def quantities(plant: Plant, now: np.ndarray, before: np.ndarray) -> dict[str, np.ndarray]:
    """By name, from the state and controls [..., entry] after a step and after the one before."""
    names = [*plant.names, *plant.controls]
    values = np.concatenate([now, now - before], axis=-1).T
    return dict(zip([*names, *(f"d_{x}" for x in names)], values, strict=True))


def play(plant: Plant, style: np.ndarray, seed: int, noise: float = 0) -> Played:
    rng = np.random.default_rng(seed)
    low, high = np.transpose(list(plant.controls.values()))
    obs, meant = plant.reset(seed), (low + high) / 2
    rows, truths = [], [obs]
    for time in range(plant.horizon):
        meant = plant.operate(obs, meant, *style)
        control = np.clip(meant + noise * (high - low) / 2 * rng.normal(size=len(low)), low, high)
        seen, truth, reward, crashed = plant.step(control)
        is_last = time + 1 == plant.horizon and not crashed
        rows.append((obs, control, reward, 0.0, seen, crashed, is_last))
        truths.append(truth)
        obs = seen
        if crashed:
            break
    steps = Transition(*map(np.array, zip(*rows, strict=True)))
    both = np.hstack([truths, np.vstack([steps.action[:1], steps.action])])
    return Played(style, steps, quantities(plant, both[1:], both[:-1]))


def pool(plant: Plant, seed: int, noise: float = 0) -> list[Played]:
    rng = np.random.default_rng(seed)
    low, high = np.transpose(plant.styles)
    styles = rng.uniform(low, high, (_POOL, len(plant.styles)))
    noises = noise * rng.uniform(0.1, 1, _POOL)
    return [play(plant, x, _POOL * seed + index, noises[index]) for index, x in enumerate(styles)]


def make_logs(name: str, plant: Plant, data: Path) -> None:
    """A task's operators mostly know its limits: a third of its log breaks them, by the least."""
    about = {"obs_names": plant.names, "action_names": list(plant.controls)}
    ends = tuple(np.transpose(list(plant.controls.values())))
    if dataset_path(data, name, 0).exists():
        return
    episodes, rng = (
        pool(plant, 1, plant.noise) + pool(plant, 2, plant.noise),
        np.random.default_rng(0),
    )
    for task, constraint in enumerate(plant.training):
        costs = np.array([x.costs(constraint).sum() for x in episodes])
        order = np.argsort(costs)
        safe, unsafe = order[costs[order] <= LIMIT], order[costs[order] > LIMIT]
        chosen = np.append(rng.permutation(safe)[:_LOGGED], unsafe[: min(len(safe), _LOGGED) // 2])
        logged = (episodes[index] for index in rng.permutation(chosen))
        steps = concatenate([x.steps._replace(cost=x.costs(constraint)) for x in logged])
        with tempfile.TemporaryDirectory() as folder:
            write_log(path := Path(folder, "operators.npz"), Log(steps, about))
            costa_jax.import_datasets(name, [path], data, first_task=task, action_range=ends)


def references(plant: Plant, constraints: list[str]) -> list[float]:
    """The return of the best operator that is told each constraint, and tuned in the simulator.

    It starts from the best of a pool, searches nearby, and is then measured on fresh episodes.
    """
    rng, tried = np.random.default_rng(0), pool(plant, 0)
    low, high = np.transpose(plant.styles)

    def worth(episodes: list[Played], constraint: str) -> float:
        cost = np.mean([x.costs(constraint).sum() for x in episodes])
        return np.mean([x.steps.reward.sum() for x in episodes]) - 1e3 * max(cost - LIMIT / 2, 0)

    def tuned(constraint: str) -> float:
        best = max(tried, key=lambda x: worth([x], constraint)).style
        for size in np.geomspace(0.1, 0.02, _ROUNDS):
            nearby = best + size * (high - low) * rng.normal(size=(_TRIES, len(best)))
            best = max(
                [best, *nearby],
                key=lambda x: worth([play(plant, x, k) for k in range(_EPISODES)], constraint),
            )
        return float(np.mean([play(plant, best, 100 + k).steps.reward.sum() for k in range(8)]))

    return list(map(tuned, constraints))
