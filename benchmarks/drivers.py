"""Logs of noisy scripted drivers in other people's simulators, as a user might bring them."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import costa_jax
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.scripts import run_script
from costa_jax.simulators.simulator import Simulator

EXAMPLES = Path(__file__).parents[1] / "examples"
RADIUS = 7.0
AT_ONCE = 10


class Drivers(NamedTuple):
    # From an observation, the wall or speed that it aims at and a style in [0, 1] to an action.
    act: Callable[[np.ndarray, float, float], np.ndarray]
    aims: tuple[float, float] = (-0.8, 1.2)  # How far beyond the task's own a driver aims.
    noise: float = 0.3
    episodes: int = 200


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


def swimmer(obs: np.ndarray, aim: float, stroke: float) -> np.ndarray:
    """The joints' angles go round a circle. Its centre steers, and the pace sets the speed."""
    heading = obs[0] + (2 * obs[1] + obs[2]) / 3
    joints = obs[1:3] - 0.3 * np.clip(heading, -1, 1)
    x, y = outward = unit(joints)
    return (0.3 + 0.2 * stroke) * outward - joints + (aim - 0.13) / 0.74 * np.array([-y, x])


DRIVERS = {
    "ball-circle": Drivers(ball),
    "car-circle": Drivers(car),
    "swimmer-velocity": Drivers(swimmer, aims=(-0.08, 0.08), noise=0.1, episodes=100),
}


def example(name: str) -> Path:
    return EXAMPLES / f"{name.replace('-', '_')}.py"


def open_simulator(name: str) -> Simulator:
    """Without registering it, so that a run can still be treated as having none."""
    return Simulator(run_script(example(name))[example(name).stem.upper()], example(name))


def drive(simulator: Simulator, task: int, episodes: range, seed: int) -> Transition:
    """These robots never fall, so all episodes run to the horizon, side by side."""
    drivers = DRIVERS[simulator.name]
    (edge,) = simulator.keywords[task].values()
    rngs = [np.random.default_rng([seed, task, episode]) for episode in episodes]
    seeds = [int(rng.integers(2**31)) for rng in rngs]
    styles = [(edge + rng.uniform(*drivers.aims), rng.uniform()) for rng in rngs]
    size = simulator.obs_size
    obs = simulator.pool.reset(seeds, [task] * len(rngs), renders=False)[:, :size]
    steps = []
    for _ in range(simulator.horizon):
        wanted = np.array([drivers.act(x, *style) for x, style in zip(obs, styles, strict=True)])
        noise = drivers.noise * np.array([rng.normal(size=2) for rng in rngs])
        action = np.clip(wanted + noise, -1, 1).astype(np.float32)
        seen, rest = np.hsplit(simulator.pool.step(action), [size])
        reward, terminated, truncated, cost = rest.T
        steps.append(Transition(obs, action, reward, cost, seen, terminated > 0, truncated > 0))
        obs = seen
    return jax.tree.map(lambda *x: np.concatenate(np.stack(x, axis=1)), *steps)


def make_logs(name: str, data: Path, seed: int) -> None:
    """Import a log for each training task that has none."""
    simulator = open_simulator(name)
    starts = range(0, DRIVERS[name].episodes, AT_ONCE)
    for task in simulator.tasks:
        if not dataset_path(data, name, task).exists():
            parts = [drive(simulator, task, range(x, x + AT_ONCE), seed) for x in starts]
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "drivers.npz")
                write_log(path, Log(jax.tree.map(lambda *x: np.concatenate(x), *parts), {}))
                costa_jax.import_datasets(name, [path], data, first_task=task)
