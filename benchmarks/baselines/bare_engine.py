"""Physics alone: MuJoCo's C engine with nothing around it, and our step, from the same states."""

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
    after: PhysicsState

    @classmethod
    def of(cls, gait: Gait, robots: int) -> Self:
        family = get_family(gait.name)
        episodes = gait.episodes(robots)
        times = np.linspace(1, family.horizon - 1, _MOMENTS).astype(int)

        def at(tree: Any, times: np.ndarray) -> Any:
            return jax.tree.map(lambda x: x[:, times].swapaxes(0, 1).copy(), tree)

        controls = family.robot.controls(at(episodes.steps.action, times).clip(-1, 1))
        states = episodes.states
        return cls(at(states, times - 1), controls, at(episodes.valid, times), at(states, times))


def bare_engine(env: RobotEnv, steps: Steps) -> Work:
    """It computes no sensor, whatever the rules read."""
    batch = Batch(Sensors(env.family.robot).model, steps.active.shape[1])
    moments = list(zip(*steps.before.dynamics, steps.controls, steps.active, strict=True))

    def run() -> int:
        for batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl, active in moments:
            batch.step(active, nstep=env.family.robot.substeps)
        return int(steps.active.sum())

    return Work("env steps", run)


def our_physics(env: RobotEnv, steps: Steps) -> tuple[Work, list[float]]:
    """With the median, the 99th percentile and the worst of each step's largest velocity error."""
    inputs = jax.device_put(tuple(steps[:3]))
    step = jax.jit(lambda inputs: jax.lax.map(lambda x: env.physics.step(*x), inputs))
    errors = np.abs(step(inputs).qvel - steps.after.qvel).max(axis=-1)[steps.active]

    def run() -> int:
        jax.block_until_ready(step(inputs))
        return int(steps.active.sum())

    return Work("env steps", run), np.percentile(errors, [50, 99, 100]).tolist()
