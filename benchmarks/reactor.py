"""A reactor whose observation does not hold its state, and logs of its operators.

Heat arrives after a dead time, and the feed brings some of its own. The yield and the cost follow
the core's temperature, but the one thermometer is noisy and sits in the wall.
"""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import costa_jax
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition

HORIZON = 100
DEAD_TIME = 5


class Reactor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, hottest: float) -> None:
        self.hottest = hottest

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.core = self.wall = self.feed = 0.0
        self.on_its_way = [0.0] * DEAD_TIME
        return self._read(), {}

    def step(self, action: np.ndarray) -> Any:
        self.on_its_way.append(float(action[0]))
        self.feed = 0.97 * self.feed + self.np_random.normal(0, 0.015)
        self.core += 0.15 * (self.on_its_way.pop(0) + self.feed - 0.5 * self.core)
        self.wall += 0.3 * (self.core - self.wall)
        return self._read(), self.core, False, False, {"cost": float(self.core > self.hottest)}

    def _read(self) -> np.ndarray:
        return np.array([self.wall + self.np_random.normal(0, 0.05)], np.float32)


def operate(hottest: float, episodes: int, seed: int) -> Transition:
    """PI controllers, which aim from well below the limit to just above it."""
    rng, reactor, steps = np.random.default_rng(seed), Reactor(hottest), []
    for _ in range(episodes):
        aim, gain, summed = hottest * rng.uniform(0.5, 1.05), rng.uniform(0.2, 0.5), 0.0
        obs, _ = reactor.reset(seed=int(rng.integers(2**31)))
        for time in range(HORIZON):
            summed += 0.05 * (aim - obs)
            action = np.clip(gain * (aim - obs + summed) + rng.normal(0, 0.1), -1, 1)
            seen, reward, _, _, info = reactor.step(action)
            steps.append((obs, action, reward, info["cost"], seen, False, time == HORIZON - 1))
            obs = seen
    *numbers, terminated, truncated = map(np.array, zip(*steps, strict=True))
    return Transition._make([*(x.astype(np.float32) for x in numbers), terminated, truncated])


REACTOR = costa_jax.GymnasiumSpec(
    "reactor", Reactor, [{"hottest": 0.8}, {"hottest": 1.1}], cost_limit=5, horizon=HORIZON
)


def make_logs(data: Path, episodes: int = 200) -> str:
    """Register the reactor, import a log for each task that has none, and return its name."""
    env = costa_jax.register_environment(__file__)
    for task, keywords in enumerate(REACTOR.tasks):
        if not dataset_path(data, env, task).exists():
            steps = operate(keywords["hottest"], episodes, task)
            with tempfile.TemporaryDirectory() as folder:
                write_log(path := Path(folder, "operators.npz"), Log(steps, {}))
                costa_jax.import_datasets(env, [path], data, first_task=task)
    return env
