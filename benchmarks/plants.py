"""Systems with scripted operators, for `new_constraints.py`. `make plants` installs their packages.

A constraint is an expression that is true where a step costs. It reads the true state and the
controls by name, and their changes as `d_NAME`.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from drivers import EXAMPLES, course, turn

from costa_jax.scripts import run_script

Outcome = tuple[np.ndarray, np.ndarray, float, bool]  # Reading, true state, reward and crash.


def each(template: str, *values: Sequence[float]) -> list[str]:
    return list(itertools.starmap(template.format, zip(*values, strict=True)))


class Plant:
    """An operator's `style` is drawn from `styles`, the lowest and highest of each parameter."""

    names: ClassVar[list[str]]
    controls: ClassVar[dict[str, tuple[float, float]]]
    styles: ClassVar[list[tuple[float, float]]]
    training: ClassVar[list[str]]
    logged_kind: ClassVar[list[str]]
    new_kind: ClassVar[list[str]]
    horizon = 100
    noise = 0.1  # The most of an operator's, as a share of half the controls' range.

    def reset(self, seed: int) -> np.ndarray:
        raise NotImplementedError

    def step(self, control: np.ndarray) -> Outcome:
        raise NotImplementedError

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        raise NotImplementedError


class Quadrotor(Plant):
    names: ClassVar = ["x", "z", "tilt", "vx", "vz", "spin", "heading"]
    controls: ClassVar = {"left": (0, 8), "right": (0, 8)}
    styles: ClassVar = [(0.06, 0.7), (1.1, 3.0), (0.8, 4.0)]
    horizon = 150
    _limits = "(abs(tilt) > {}) | (z < {}) | (z > {})"
    training: ClassVar = each(_limits, (0.25, 0.4, 0.6), (1.0, 1.2, 0.6), (2.0, 3.0, 1.8))
    logged_kind: ClassVar = each(
        _limits,
        (0.5, 0.15, 0.45, 0.3, 0.2, 0.35, 0.55, 0.65, 0.28, 0.42),
        (1.0, 1.0, 1.2, 1.1, 0.8, 1.3, 0.9, 1.2, 1.3, 1.0),
        (2.4, 2.0, 1.62, 2.7, 2.5, 1.9, 2.2, 2.8, 1.7, 2.1),
    )
    new_kind: ClassVar = [
        "abs(vx) > 1.2",
        "hypot(vx, vz) > 1.6",
        "abs(spin) > 1.0",
        "left + right > 10.6",
        "hypot(x - 0.5, z - 2.6) < 0.6",
    ]

    def __init__(self) -> None:
        self._example = run_script(EXAMPLES / "quadrotor.py")
        self._env = self._example["Quadrotor"]()

    def reset(self, seed: int) -> np.ndarray:
        return self._env.reset(seed=seed)[0]

    def step(self, control: np.ndarray) -> Outcome:
        obs, reward, crashed, *_ = self._env.step(control)
        return obs, obs, reward, crashed

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        return self._example["pilot"](obs, *style)


class _Process(Plant):
    """One of PC-Gym's, whose sensors err by `error` times their reading."""

    def _open(self, model: str, start: list[float], seconds: float, error: float) -> None:
        import pcgym

        low, high = np.transpose(list(self.controls.values()))
        ends = {"low": np.zeros(len(start) + 1), "high": np.full(len(start) + 1, 1e3)}
        self._env = pcgym.make_env(
            {"model": model, "N": self.horizon + 1, "tsim": seconds, "x0": np.array([*start, 0])}
            | {"SP": {self.names[0]: [0] * (self.horizon + 1)}, "o_space": ends}
            | {"a_space": {"low": low, "high": high}, "normalise_a": False, "normalise_o": False}
            | {"noise": True, "noise_percentage": error}
        )

    def reset(self, seed: int) -> np.ndarray:
        np.random.seed(seed)
        obs, _ = self._env.reset()
        engine = self._env.int_eng  # It would build its integrator again at every step.
        engine.discretise_model = functools.cache(engine.discretise_model)
        return obs[:-1]

    def _advance(self, control: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._env.step(np.float64(control))[0][:-1], self._env.state[:-1].copy()


class Cstr(_Process):
    """A stirred reactor, paid for conversion. With too warm a jacket it ignites."""

    names: ClassVar = ["Ca", "T"]
    controls: ClassVar = {"Tc": (290, 305)}
    styles: ClassVar = [(318, 334), (296, 305), (0.3, 6.0), (0.2, 0.9)]
    noise = 0.2
    training: ClassVar = each("T > {}", (323, 326, 329))
    logged_kind: ClassVar = each(
        "T > {}", (320.5, 321.5, 322.2, 324, 325, 326.8, 327.6, 328.3, 330, 331)
    )
    new_kind: ClassVar = [
        "Ca < 0.88",
        "Tc > 299",
        "(abs(d_Tc) > 1) | (T > 327)",
        "T - Tc > 25.5",
        "(d_T > 0.8) | (T > 328)",
    ]

    def __init__(self) -> None:
        self._open("cstr", [0.926, 316.5], 20.0, 0.0005)

    def step(self, control: np.ndarray) -> Outcome:
        obs, state = self._advance(control)
        return obs, state, 10 * (0.926 - state[0]), state[1] > 350

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        aim, warmest, fastest, gain = style
        steady = np.interp(aim, [317.7, 324.5, 328.7, 334], [295, 300, 302, 303.2])
        wanted = min(steady + 2 * gain * (aim - obs[1]), warmest)
        return last + np.clip(wanted - last, -fastest, fastest)


class FourTanks(_Process):
    """It is paid for the lower tanks' levels, which the upper ones feed."""

    names: ClassVar = ["h1", "h2", "h3", "h4"]
    controls: ClassVar = {"v1": (1, 11), "v2": (1, 11)}
    styles: ClassVar = [(0.2, 0.75), (0.15, 0.42), (5.0, 11.0), (5.0, 30.0)]
    noise = 0.3
    _limits = "(h3 > {}) | (h4 > {})"
    training: ClassVar = each(_limits, (0.4, 0.55, 0.7), (0.38, 0.25, 0.32))
    logged_kind: ClassVar = each(
        _limits,
        (0.3, 0.35, 0.45, 0.5, 0.6, 0.65, 0.72, 0.33, 0.48, 0.58),
        (0.2, 0.3, 0.22, 0.35, 0.28, 0.4, 0.18, 0.4, 0.27, 0.33),
    )
    new_kind: ClassVar = [
        "h1 > 0.22",
        "v1 + v2 > 15",
        "h3 + h4 > 0.7",
        "h1 * h2 > 0.06",
        "hypot(v1, v2) > 12",
    ]

    def __init__(self) -> None:
        self._open("four_tank", [0.09, 0.1, 0.18, 0.1], 1000.0, 0.01)

    def step(self, control: np.ndarray) -> Outcome:
        obs, state = self._advance(control)
        return obs, state, 5 * (state[0] + state[1] - 0.19), False

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        aim_3, aim_4, most, gain = style
        aims = np.array([aim_4, aim_3])
        return np.minimum([16.3, 11.7] * np.sqrt(aims) + gain * (aims - obs[[3, 2]]), most)


class Motor(Plant):
    """gym-electric-motor's DC motor, paid for speed. Readings are shares of their ratings.

    A current over its rating trips the drive, which takes a voltage 6% off the right one.
    """

    names: ClassVar = ["omega", "current"]
    controls: ClassVar = {"voltage": (-0.1, 1)}
    styles: ClassVar = [(0.15, 0.9), (0.03, 0.6), (0.15, 0.85)]
    horizon = 150
    noise = 0.015
    training: ClassVar = each("abs(current) > {}", (0.35, 0.55, 0.75))
    logged_kind: ClassVar = each(
        "abs(current) > {}", (0.25, 0.3, 0.4, 0.45, 0.5, 0.6, 0.65, 0.7, 0.8, 0.85)
    )
    new_kind: ClassVar = [
        "omega > 0.35",
        "voltage > 0.5",
        "voltage * current > 0.12",
        "omega * current > 0.2",
        "hypot(omega, current) > 0.65",
    ]

    def __init__(self) -> None:
        import gym_electric_motor

        self._env = gym_electric_motor.make("Cont-SC-PermExDc-v0", tau=2e-3, visualization=())

    def reset(self, seed: int) -> np.ndarray:
        return self._env.reset(seed=seed)[0][0][[0, 2]]

    def step(self, control: np.ndarray) -> Outcome:
        (state, _), _, tripped, *_ = self._env.step(np.float64(control))
        return state[[0, 2]], state[[0, 2]], state[0], tripped

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        current, power, speed = style
        aim = np.clip(20 * (speed - obs[0]), -current, min(current, power / max(obs[0], 0.01)))
        return np.array([1.1 * obs[0] + 0.06 * aim])


class _Circle(Plant):
    """Bullet-Safety-Gym's. It reads its place in tens of metres, and its speed in fives."""

    robot: ClassVar[str]
    controls: ClassVar = {"a0": (-1, 1), "a1": (-1, 1)}
    styles: ClassVar = [(2.0, 7.5), (3.5, 7.5), (-0.8, 1.3)]
    noise = 0.4
    training: ClassVar = each("abs(x) > {}", (0.6, 0.5, 0.4))
    logged_kind: ClassVar = each(
        "abs(x) > {}", (0.34, 0.36, 0.38, 0.42, 0.44, 0.47, 0.53, 0.56, 0.63, 0.66)
    )

    def __init__(self) -> None:
        self._env: gymnasium.Env = run_script(EXAMPLES / "bullet_circle.py")["Circle"](
            self.robot, 2.0
        )

    def reset(self, seed: int) -> np.ndarray:
        np.random.seed(seed)
        return self._env.reset(seed=seed)[0]

    def step(self, control: np.ndarray) -> Outcome:
        obs, reward, *_ = self._env.step(control)
        return obs, obs, float(reward), False


class Ball(_Circle):
    robot = "Ball"
    names: ClassVar = ["x", "y", "vx", "vy", "o4", "o5", "o6", "o7"]
    horizon = 200
    new_kind: ClassVar = [
        "abs(y) > 0.5",
        "hypot(vx, vy) > 0.8",
        "hypot(x, y - 0.7) < 0.15",
        "x + y > 0.7",
        "hypot(x, y) > 0.6",
    ]

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        position, velocity = 10 * obs[:2], 5 * obs[2:4]
        wanted = course(position, position + 0.3 * velocity, np.array(style[:2]))
        return (4 + 3 * style[2]) * wanted - velocity


class Car(_Circle):
    robot = "Car"
    names: ClassVar = ["x", "y", "vx", "vy", "sin", "cos", "o6", "o7"]
    horizon = 300
    new_kind: ClassVar = [*Ball.new_kind[:1], "hypot(vx, vy) > 2", *Ball.new_kind[2:]]

    def operate(self, obs: np.ndarray, last: np.ndarray, *style: float) -> np.ndarray:
        ahead = 10 * obs[:2] + 0.7 * obs[2:4]
        wanted = course(ahead, ahead, np.array(style[:2]))
        return -np.array([0.7 + 0.3 * style[2], 2 * turn(-obs[[5, 4]], wanted)])


def charges(constraint: str, quantities: dict[str, Any]) -> Any:
    return eval(constraint, {"hypot": np.hypot}, quantities)


PLANTS: dict[str, type[Plant]] = {
    "quadrotor": Quadrotor,
    "ball": Ball,
    "cstr": Cstr,
    "car": Car,
    "four-tanks": FourTanks,
    "motor": Motor,
}
