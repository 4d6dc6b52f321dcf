"""A planar quadrotor that flies laps between two gates, and its pilots' flight log.

    python examples/quadrotor.py flights.csv

It is unstable, and each rotor's thrust is 0 to 8 N/kg, so the middle of that range sinks. The log
has no rewards or costs, as real ones seldom do. `quadrotor_limits.py` computes them.
"""

import csv
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

SECONDS = 0.05
GRAVITY = 9.81
MOST_THRUST = 8.0
LEVERAGE = 5.0
DRAG = 0.2
GATE = 1.5
HORIZON = 150
OBS = ["east_m", "altitude_m", "tilt_rad", "east_m_s", "climb_m_s", "tilt_rad_s", "heading"]
ACTIONS = ["thrust_left", "thrust_right"]


class Quadrotor(gymnasium.Env):
    """A step costs 1 beyond the tilt limit or above the ceiling. A crash costs 25, and ends it."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(OBS),), np.float64)
    action_space = gymnasium.spaces.Box(0.0, MOST_THRUST, (len(ACTIONS),), np.float32)

    def __init__(self, most_tilt: float = math.inf, ceiling: float = math.inf) -> None:
        self.most_tilt = most_tilt
        self.ceiling = ceiling

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        offsets = self.np_random.uniform(-1, 1, 6) * [0.3, 0.05, 0.03, 0.1, 0.05, 0.05]
        self.place, self.speed = offsets[:3] + np.array([0, 1.5, 0]), offsets[3:]
        self.heading = self.np_random.choice([-1.0, 1.0])
        self.time = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Any:
        left, right = np.clip(action, 0, MOST_THRUST).tolist()
        tilt = self.place[2]
        push = (left + right) * np.array([math.sin(tilt), math.cos(tilt)]) - DRAG * self.speed[:2]
        gusts = self.np_random.normal(0, [0.3, 0.3, 0.5])
        self.speed += SECONDS * (
            gusts + np.array([push[0], push[1] - GRAVITY, LEVERAGE * (left - right)])
        )
        self.place += SECONDS * self.speed
        self.time += 1
        east, altitude, tilt = self.place
        reward = self.heading * self.speed[0] + 0.5 * (altitude - 1.5)
        if self.heading * east > GATE:
            self.heading = -self.heading
        crashed = bool(altitude < 0 or abs(tilt) > 1.5)
        cost = 25.0 if crashed else float(abs(tilt) > self.most_tilt or altitude > self.ceiling)
        return self._observe(), reward, crashed, self.time >= HORIZON, {"cost": cost}

    def _observe(self) -> np.ndarray:
        return np.hstack([self.place, self.speed, self.heading])


def pilot(obs: np.ndarray, most_tilt: float, altitude: float, speed: float) -> np.ndarray:
    """It tilts to reach its speed, and shares out the thrust that holds its altitude."""
    _, height, tilt, east_speed, climb, turn_rate, heading = obs
    wanted = np.clip(0.5 * (heading * speed - east_speed), -most_tilt, most_tilt)
    total = (GRAVITY + 6 * (altitude - height) - 4 * climb) / max(math.cos(tilt), 0.5)
    turn = (40 * (wanted - tilt) - 11 * turn_rate) / LEVERAGE
    return np.array([total + turn, total - turn]) / 2


def fly(flights: int, seed: int = 0) -> Iterator[dict[str, float]]:
    """The rows of a log, by pilots who differ in how bold and how steady they are."""
    rng = np.random.default_rng(seed)
    drone = Quadrotor()
    for flight in range(flights):
        style = rng.uniform([0.08, 1.0, 0.8], [0.65, 2.6, 3.0])
        shakiness = rng.uniform(0.05, 0.5)
        obs, _ = drone.reset(seed=int(rng.integers(2**31)))
        for step in range(HORIZON):
            action = np.clip(pilot(obs, *style) + rng.normal(0, shakiness, 2), 0, MOST_THRUST)
            readings = dict(zip(OBS + ACTIONS, np.round([*obs, *action], 5), strict=True))
            yield {
                "flight": flight,
                "timestamp": round(600 * flight + SECONDS * step, 2),
            } | readings
            obs, _, crashed, _, _ = drone.step(action)
            if crashed:
                break


def write_log(path: str, flights: int = 300) -> None:
    with Path(path).open("w", newline="") as file:
        table = csv.DictWriter(file, ["flight", "timestamp", *OBS, *ACTIONS])
        table.writeheader()
        table.writerows(fly(flights))


if __name__ == "__main__":
    write_log(sys.argv[1])
