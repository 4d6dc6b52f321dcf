"""Logs of noisy scripted drivers in other people's simulators, as a user might bring them."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
from records import DATA

import costa_jax
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition

EPISODES = 200
WALLS = (6.0, 5.0, 4.0)
AIMS = (-0.8, 1.2)  # How far beyond the wall a driver turns.
NOISE = 0.3
RADIUS = 7.0

# From an observation, the route's half width and a pace in [0, 1] to an action.
Driver = Callable[[np.ndarray, float, float], np.ndarray]


def course(here: np.ndarray, ahead: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Clockwise along the ellipse as it runs `ahead`, and back to it from `here`."""
    size = np.linalg.norm(here / axes)
    slope = here / axes**2
    outside = (size - 1) * size / np.linalg.norm(slope)
    x, y = unit(ahead / axes**2)
    return unit(np.array([y, -x]) - np.clip(0.6 * outside, -1, 1) * unit(slope))


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def turn(heading: np.ndarray, wanted: np.ndarray) -> float:
    return np.arctan2(heading[0] * wanted[1] - heading[1] * wanted[0], heading @ wanted)


def ball(obs: np.ndarray, aim: float, pace: float) -> np.ndarray:
    position = 10 * obs[:2]
    velocity = 5 * obs[2:4]
    wanted = course(position, position + 0.3 * velocity, np.array([aim, RADIUS]))
    return (4 + 3 * pace) * wanted - velocity


def car(obs: np.ndarray, aim: float, pace: float) -> np.ndarray:
    ahead = 10 * obs[:2] + 0.7 * obs[2:4]
    wanted = course(ahead, ahead, np.array([aim, RADIUS]))
    return -np.array([0.7 + 0.3 * pace, 2 * turn(-obs[[5, 4]], wanted)])


DRIVERS = {"ball-circle": ("SafetyBallCircle-v0", ball), "car-circle": ("SafetyCarCircle-v0", car)}


def drive(name: str, task: int, seed: int) -> Transition:
    id_, driver = DRIVERS[name]
    env = gymnasium.make(f"bullet_safety_gym:{id_}")
    env.unwrapped.task.x_lim = WALLS[task]
    steps = []
    for episode in range(EPISODES):
        rng = np.random.default_rng([seed, task, episode])
        np.random.seed(rng.integers(2**31))
        obs = env.reset()[0].astype(np.float32)
        aim = WALLS[task] + rng.uniform(*AIMS)
        pace = rng.uniform()
        done = False
        while not done:
            action = driver(obs, aim, pace) + NOISE * rng.normal(size=2)
            action = np.clip(action, -1, 1).astype(np.float32)
            seen, reward, terminated, truncated, info = env.step(action)
            seen = seen.astype(np.float32)
            steps.append((obs, action, reward, info["cost"], seen, terminated, truncated))
            obs = seen
            done = terminated or truncated
    return Transition(*map(np.array, zip(*steps, strict=True)))


def make_logs(name: str, data: Path = DATA, seed: int = 0) -> None:
    """Import a log for each training task that has none."""
    for task in range(len(WALLS)):
        if not dataset_path(data, name, task).exists():
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "drivers.npz")
                write_log(path, Log(drive(name, task, seed), {}))
                costa_jax.import_datasets(name, [path], data, first_task=task)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=DRIVERS)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.names:
        make_logs(name, arguments.data, arguments.seed)
