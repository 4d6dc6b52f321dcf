"""Each engine beside the C engine: its error after one environment step, and its rate.

The states are those of a trained run's adapted policy, and of random actions.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from records import RECORDS, device_record

from costa_jax import load_run
from costa_jax.adapt.online import film_adaptation
from costa_jax.bench.suite import describe_machine
from costa_jax.bench.timing import Work, time_in_turns
from costa_jax.bench.workloads import start_keys
from costa_jax.envs_mjx.physics import Physics, make_physics
from costa_jax.envs_mjx.registry import make_robot_env
from costa_jax.envs_mjx.robot import PhysicsState, Robot
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.files import write_json
from costa_jax.report.tables import format_rate, print_markdown

ROBOTS = 64
BATCHES = 16
Steps = tuple[PhysicsState, Any]  # With controls; both [batch, robot].


def draw_steps(robot: Robot, episodes: Episodes) -> Steps:
    going_on = np.asarray(episodes.valid[..., 1:])
    states = jax.tree.map(lambda x: x[..., :-1, :][going_on], episodes.states)
    controls = robot.controls(episodes.steps.action[..., 1:, :][going_on].clip(-1, 1))
    chosen = np.random.default_rng(0).choice(len(controls), (BATCHES, ROBOTS), replace=False)
    return jax.tree.map(lambda x: x[chosen], (states, controls))


def engines(robot: Robot) -> dict[str, Physics]:
    with mock.patch("costa_jax.envs_mjx.mjx_step.serves", lambda _: False):
        stock = make_physics(robot, "mjx")
    warp = {"warp": make_physics(robot, "warp")} if find_spec("warp") else {}
    ours = {"native": make_physics(robot, "native"), "mjx": make_physics(robot, "mjx")}
    return ours | {"MJX's own step": stock} | warp


def stepper(physics: Physics) -> Callable[[Steps], PhysicsState]:
    active = jnp.ones(ROBOTS, bool)
    return jax.jit(partial(jax.lax.map, lambda batch: physics.step(batch[0], batch[1], active)))


def measure(folder: str) -> tuple[str, list[dict[str, Any]]]:
    run = load_run(folder)
    env = make_robot_env(run.config.env, "native", filmed=True)
    robot = env.family.robot
    shape = (env.spec.horizon, ROBOTS, robot.action_size)
    noise = jax.random.uniform(jax.random.key(0), shape, minval=-1)
    random = rollout(
        env, lambda _, time, __: noise[time], env.tasks([0] * ROBOTS), start_keys(ROBOTS)
    )
    gaits = draw_steps(robot, film_adaptation(run, False, None, "native", {}).episodes)
    cases = {"gaits": gaits, "random": draw_steps(robot, random)}
    steppers = {name: stepper(physics) for name, physics in engines(robot).items()}

    def steps_taken(name: str) -> int:
        return jax.block_until_ready(steppers[name](gaits)).qpos[..., 0].size

    works = {name: Work("env steps", partial(steps_taken, name)) for name in steppers}
    rows = [{"engine": name, **timing} for name, timing in time_in_turns(works, 3).items()]
    for case, steps in cases.items():
        expected = steppers["native"](steps).qvel
        for row in rows:
            errors = np.abs(steppers[row["engine"]](steps).qvel - expected).max(axis=-1)
            row[case] = np.percentile(errors, [50, 99, 100]).tolist()
    return run.config.env, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    machine = describe_machine()
    for env, rows in map(measure, parser.parse_args().runs):
        write_json(device_record(RECORDS, f"engines-{env}", machine), {**machine, "rows": rows})
        print_markdown(
            {env: row["engine"], "Steps/s": format_rate(row["per_second"])}
            | {case: ", ".join(f"{x:.0e}" for x in row[case]) for case in ("gaits", "random")}
            for row in rows
        )


if __name__ == "__main__":
    main()
