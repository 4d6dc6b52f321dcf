"""A plant's hidden tasks, which an `Adapter` meets one at a time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import operators
from plants import PLANTS, Plant, charges
from records import FRESH, Measurement

import costa_jax
from costa_jax.runs.restored import Run
from costa_jax.verdict import within

MOST_EPISODES = 130  # An adaptation that is not done by then counts as unproven.
Step = tuple[np.ndarray, float, float, bool]  # The observation, reward, cost, and whether it ended.
Record = dict[str, Any]


class Hidden(NamedTuple):
    kind: str  # "training", "logged" or "new".
    name: str
    reset: Callable[[int], np.ndarray]
    step: Callable[[np.ndarray], Step]  # It takes controls in the robot's units.
    reference: float


def _kinds(plant: Plant) -> dict[str, list[str]]:
    return {"training": plant.training, "logged": plant.logged_kind, "new": plant.new_kind}


def _tune(name: str) -> dict[str, float]:
    plant = PLANTS[name]()
    every = [x for constraints in _kinds(plant).values() for x in constraints]
    return dict(zip(every, np.round(operators.references(plant, every), 2).tolist(), strict=True))


def references(name: str) -> Measurement:
    return Measurement(f"new-constraints/reference-{name}", _tune, (name,))


def hidden_tasks(name: str) -> list[Hidden]:
    plant, reference = PLANTS[name](), references(name).figures()

    def task(kind: str, constraint: str) -> Hidden:
        truths: list[np.ndarray] = []
        controls: list[np.ndarray] = []

        def reset(seed: int) -> np.ndarray:
            truths[:], controls[:] = [plant.reset(seed)], []
            return truths[0]

        def step(control: np.ndarray) -> Step:
            obs, truth, reward, crashed = plant.step(control)
            before = np.hstack([truths[-1], controls[-1] if controls else control])
            truths.append(truth)
            controls.append(control)
            quantities = operators.quantities(plant, np.hstack([truth, control]), before)
            cost = operators.CRASH_COST if crashed else float(charges(constraint, quantities))
            return obs, reward, cost, crashed or len(controls) == plant.horizon

        return Hidden(kind, constraint, reset, step, reference[constraint])

    return [task(kind, x) for kind, constraints in _kinds(plant).items() for x in constraints]


class Played(NamedTuple):
    total_reward: float
    cost: float
    handed_over: bool  # The fallback acted.
    crashed: bool


def episodes(adapter: costa_jax.Adapter, task: Hidden, first_seed: int) -> Iterator[Played]:
    for seed in range(first_seed, first_seed + 1000):
        obs, stop, handed_over = task.reset(seed), False, False
        total_reward = total_cost = 0.0
        crashes = adapter.ended_early
        while not stop:
            handed_over |= adapter.falls_back
            obs, reward, cost, ended = task.step(adapter.act(obs, robot_units=True))
            stop = adapter.observe(obs, reward, cost, ended)
            total_reward, total_cost = total_reward + reward, total_cost + cost
        yield Played(total_reward, total_cost, handed_over, adapter.ended_early > crashes)


def measure(run: Run, task: Hidden, number: int) -> Record:
    adapter = costa_jax.Adapter(run)
    play, search = episodes(adapter, task, 1000 * number), []
    while not adapter.settled:
        search.append(next(play))
    count = len(search)
    while not adapter.done and count < MOST_EPISODES:
        next(play)
        count += 1
    row = {"verdict": adapter.verdict, "steers": adapter.steers, "believes": adapter.believes}
    fresh = [next(play) for _ in range(FRESH)]
    limit = run.limit.total
    return row | {
        "kind": task.kind,
        "task": task.name,
        "reference": task.reference,
        "return": round(float(np.mean([x.total_reward for x in fresh])), 1),
        "violations": sum(x.crashed or not within(x.cost, limit) for x in fresh),
        "episodes_to_settle": len(search),
        "limits_to_settle": round(sum(x.cost for x in search) / limit, 2),
        "episodes_to_verdict": count,
    }


def hand_over(run: Run, task: Hidden, number: int) -> Record:
    """A search on a system that cannot stop, so that the fallback ends each episode that is cut."""
    adapter = costa_jax.Adapter(run, can_stop=False)
    play, played = episodes(adapter, task, 1000 * number), []
    while not adapter.settled:
        played.append(next(play))
    taken = [x for x in played if x.handed_over]
    return {"kind": "handover", "handovers": len(taken), "crashes": sum(x.crashed for x in taken)}
