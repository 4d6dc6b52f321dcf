"""Physics alone: MuJoCo's C engine with nothing around it, and our step, from the same states."""

import copy
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from gaits import Gait
from mujoco.batch import Batch

from costa_jax.bench.timing import Work
from costa_jax.envs_mjx.robot import PhysicsState
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.simulators.registry import get_family

_MOMENTS = 24


class Steps(NamedTuple):
    """Recorded steps [moment, robot]. Replaying the actions alone would drift off the gait."""

    before: PhysicsState
    controls: Any
    active: Any

    @classmethod
    def of(cls, gait: Gait, robots: int) -> Self:
        family = get_family(gait.name)
        episodes = gait.episodes(robots)
        times = np.linspace(1, family.horizon - 1, _MOMENTS).astype(int)

        def at(tree: Any, times: np.ndarray) -> Any:
            return jax.tree.map(lambda x: x[:, times].swapaxes(0, 1).copy(), tree)

        controls = family.robot.controls(at(episodes.steps.action, times).clip(-1, 1))
        return cls(at(episodes.states, times - 1), controls, at(episodes.valid, times))


def bare_engine(env: RobotEnv, steps: Steps) -> Work:
    """It computes no sensor, whatever the rules read."""
    batch = Batch(Sensors(env.family.robot).model, steps.active.shape[1])
    moments = list(zip(*steps.before.dynamics, steps.controls, steps.active, strict=True))

    def run() -> int:
        for batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl, active in moments:
            batch.step(active, nstep=env.family.robot.substeps)
        return int(steps.active.sum())

    return Work("env steps", run)


def _converged_velocities(env: RobotEnv, steps: Steps) -> np.ndarray:
    """The C engine's. Where a model cuts its line search short, rounding alone moves them."""
    model = copy.copy(Sensors(env.family.robot).model)
    model.opt.ls_iterations = 50  # MuJoCo's default.
    batch = Batch(model, steps.active.size)
    rows = (x.reshape(steps.active.size, -1) for x in (*steps.before.dynamics, steps.controls))
    batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl = rows
    batch.step(steps.active.ravel(), nstep=env.family.robot.substeps)
    return batch.qvel.reshape(*steps.active.shape, -1).copy()


def our_physics(env: RobotEnv, steps: Steps) -> tuple[Work, list[float]]:
    """With the median, the 99th percentile and the worst of each step's largest velocity error."""
    inputs = jax.device_put(tuple(steps))
    step = jax.jit(lambda inputs: jax.lax.map(lambda x: env.physics.step(*x), inputs))
    errors = np.abs(step(inputs).qvel - _converged_velocities(env, steps)).max(axis=-1)

    def run() -> int:
        jax.block_until_ready(step(inputs))
        return int(steps.active.sum())

    return Work("env steps", run), np.percentile(errors[steps.active], [50, 99, 100]).tolist()
