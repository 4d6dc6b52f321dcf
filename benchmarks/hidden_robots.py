"""A robot's hidden tasks, to which `costa adapt`'s own code adapts in one batch."""

import dataclasses
from typing import Any, NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np
from hidden_plants import Hidden, Record, Step
from jax import Array
from records import FRESH

import costa_jax
from costa_jax.datasets.action_range import to_unit_range
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.robots.cheetah import SpeedLimit
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.trials import adapt_on
from costa_jax.runs.restored import Run
from costa_jax.simulators.registry import get_family, shared, tasks_of
from costa_jax.simulators.tasks import Draw, TaskSet

TASK_SEED = 4
_DRAWN = 10
# Constraints of new kinds, on the next observation `o` and the action `a`.
_ANTS = [
    "hypot(o[13], o[14]) > 3",
    "o[0] > 0.8",
    "hypot(5 * o[27] - 7, o[28] - {}) < 2.5",
    "hypot(5 * o[27], o[28]) > 9",
    "abs(a[0]) > 0.6",
]
_NEW_KINDS = {
    "cheetah-vel-safe": [
        "abs(o[1]) > 0.25",
        "o[0] > 0.05",
        "o[17] > 15",
        "a[0] < -0.5",
        "abs(o[11]) > 9",
    ],
    "cheetah-walk-safe": [
        "abs(o[9]) > 4",
        "abs(o[0]) > 30",
        "o[1] > 0.1",
        "a[0] < -0.5",
        "abs(o[12]) > 12",
    ],
    "ant-dir-safe": [x.format(0) for x in _ANTS],
    "ant-circle-safe": [x.format(4) for x in _ANTS],
    "ant-walk-safe": [x.format(6) for x in _ANTS],
    "ant-goal-safe": [x.format(9) for x in _ANTS],
    "go1": ["o[25] > 0.6", "o[25] > 1", "abs(o[30]) > 1.5", "o[0] < 0.24", "abs(a[1]) > 0.5"],
}
_SPEEDS = [1.2, 1.3, 1.4, 1.65, 1.75, 1.85, 1.95, 2.05, 2.3, 2.45]
_TORQUES = [12.0, 13.0, 13.5, 15.0, 15.5, 16.0, 16.5, 17.0, 19.0, 20.0]


class Task(NamedTuple):
    own: Any  # The family's.
    new_kind: Any  # The number of the constraint that replaces its cost, or -1.


def logged_kind(name: str) -> list[Any]:
    family = get_family(name)
    if family.name == "go1":
        return list(_TORQUES)
    if family.name == "cheetah-vel-safe":
        return list(map(SpeedLimit, _SPEEDS))
    more = _DRAWN - len(family.held_out)
    config = costa_jax.make_config(name, "cpu", {"held_out_tasks": more, "task_seed": TASK_SEED})
    return [*family.held_out, *tasks_of(config).held_out]


def stepped_tasks(name: str) -> list[Hidden]:
    """Three of the new kinds, for an `Adapter`."""
    env, ends = gymnasium.make(f"costa_jax/{name}-v0"), get_family(name).action_range

    def task(constraint: str) -> Hidden:
        def step(control: np.ndarray) -> Step:
            obs, reward, fell, timed_out, _ = env.step(action := to_unit_range(control, *ends))
            cost = eval(constraint, {"hypot": np.hypot, "o": obs, "a": action})
            return obs, float(reward), float(cost), fell or timed_out

        return Hidden("new", constraint, lambda seed: env.reset(seed=seed)[0], step, np.nan)

    return list(map(task, _NEW_KINDS[name][::2]))


def hidden_family(name: str) -> costa_jax.Family:
    """Its held-out tasks are those of the logged kind, and then those of new kinds."""
    family, constraints = get_family(name), _NEW_KINDS[name]

    def cost(task: Task, motion: costa_jax.Motion) -> Array:
        names = {"hypot": jnp.hypot, "o": family.observe(motion.after), "a": motion.action}
        new = sum((task.new_kind == k) * eval(x, names) for k, x in enumerate(constraints))
        return jnp.where(task.new_kind < 0, jnp.asarray(family.cost(task.own, motion)), new)

    return dataclasses.replace(
        family,
        reward=lambda task, motion: family.reward(task.own, motion),
        cost=cost,
        tasks=[Task(x, -1) for x in family.tasks],
        held_out=[Task(x, -1) for x in logged_kind(name)]
        + [Task(family.tasks[0], k) for k in range(len(constraints))],
        lead=lambda task, *step: family.lead(task.own, *step),
        sample=None,
        retrace=None,
    )


def measure(run: Run) -> list[Record]:
    hidden, constraints = hidden_family(run.config.env), _NEW_KINDS[run.config.env]
    evaluator = Evaluator.open(run, False, None, "auto", {"episodes": FRESH})
    task_set = TaskSet.choose(hidden, Draw())
    numbers = task_set.training_tasks + task_set.held_out_tasks
    env = shared(RobotEnv, hidden, evaluator.env.backend, False, None)
    rows = adapt_on(dataclasses.replace(evaluator, env=env, task_set=task_set, tasks=numbers))[
        "tasks"
    ]

    kinds = ["training"] * len(hidden.tasks) + ["logged"] * _DRAWN + ["new"] * len(constraints)
    names = [f"task {x}" for x in numbers[: -len(constraints)]] + constraints
    return [
        {
            "verdict": "safe" if row["found_safe"] else "not safe",
            "steers": bool(row["steers"]),
            "believes": row["believes"],
            "kind": kind,
            "task": name,
            "return": round(row["return"], 1),
            "violations": round(FRESH * (1 - row["safe_fraction"])),
            "episodes_to_settle": row["adaptation_episodes"],
            "limits_to_settle": round(row["adaptation_cost"] / run.limit.total, 2),
            "episodes_to_verdict": row["adaptation_episodes"] + row["test_episodes"],
        }
        for row, name, kind in zip(rows, names, kinds, strict=True)
    ]
