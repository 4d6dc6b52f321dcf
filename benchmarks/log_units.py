"""Whether the same flight log learns alike in other units, judged in the quadrotor's simulator."""

import csv
import runpy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from jobs import close_simulator
from records import ROOT, Measurement

import costa_jax

QUADROTOR = runpy.run_path(str(ROOT / "examples/quadrotor.py"))
LIMITS = ROOT / "examples/quadrotor_limits.py"
LIMIT = 10


class Units(NamedTuple):
    obs: Any = 1.0
    origin: Any = 0.0
    reward: float = 1.0
    cost: float = 1.0
    seed: int = 0


UNITS = {
    "As logged": Units(),
    "Observations times 1e-5": Units(obs=1e-5),
    "Degrees of latitude, and altitude near 5,400,000": Units(
        obs=np.array([1e-5, 1, 1, 1e-5, 1, 1, 1]), origin=np.array([47.4, 5.4e6, 0, 0, 0, 0, 0])
    ),
    "Rewards times 1e4, costs times 1e-3": Units(reward=1e4, cost=1e-3),
    "Rewards times 1e-4, costs times 1e3": Units(reward=1e-4, cost=1e3),
    # How much the training seed alone changes.
    "As logged, seed 1": Units(seed=1),
    "As logged, seed 2": Units(seed=2),
}


class Converted(gymnasium.Wrapper):
    def __init__(self, units: Units, **task: float) -> None:
        super().__init__(runpy.run_path(str(ROOT / "examples/quadrotor.py"))["Quadrotor"](**task))
        self.units = units

    def reset(self, **keywords: Any) -> Any:
        return self.units.obs * self.env.reset(**keywords)[0] + self.units.origin, {}

    def step(self, action: np.ndarray) -> Any:
        obs, reward, *ends, info = self.env.step(action)
        cost = {"cost": self.units.cost * info["cost"]}
        return (
            self.units.obs * obs + self.units.origin,
            self.units.reward * float(reward),
            *ends,
            cost,
        )


def write_tasks(folder: Path, units: Units) -> list[Path]:
    """The labelled log, as a table for each task."""
    QUADROTOR["write_log"](flights := folder / "flights.csv")
    columns = {"obs": QUADROTOR["OBS"], "action": QUADROTOR["ACTIONS"], "episode": "flight"}
    files = costa_jax.import_datasets(
        "flights", flights, folder, action_range=(0, 8), columns=columns, functions=LIMITS
    )
    for task, file in files.items():
        log = np.load(file)
        obs = units.obs * log["obs"].astype(float) + units.origin
        labels = units.reward * log["reward"], units.cost * log["cost"]
        with (folder / f"{task}.csv").open("w", newline="") as out:
            table = csv.writer(out)
            table.writerow([*columns["obs"], "action_0", "action_1", "reward", "cost", "done"])
            table.writerows(np.column_stack([obs, 4 + 4 * log["action"], *labels, log["terminal"]]))
    return [folder / f"{task}.csv" for task in files]


def measure(units: Units) -> list[dict[str, float]]:
    tasks = runpy.run_path(str(LIMITS))["TASKS"]
    spec = costa_jax.GymnasiumSpec(
        "drone",
        lambda **x: Converted(units, **x),
        tasks,
        cost_limit=LIMIT * units.cost,
        horizon=150,
    )
    env = costa_jax.register_environment(spec)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        columns = {"obs": QUADROTOR["OBS"]}
        costa_jax.import_datasets(env, write_tasks(folder, units), folder, columns=columns)
        config = costa_jax.make_config(env, "cpu", {"seed": units.seed})
        run = costa_jax.train_offline(config, folder, folder / "run")
        rows = costa_jax.adapt_online(run, episodes=64)["tasks"]
    close_simulator(env)
    return [{"return": x["return"] / units.reward, "cost": x["cost"] / units.cost} for x in rows]


def measurements() -> Iterator[Measurement]:
    for index, units in enumerate(UNITS.values()):
        yield Measurement(f"logs/units-{index}", measure, (units,))
