"""A family of tasks on a physics back end, as an `Env`."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from PIL import Image

from costa_jax import prng
from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.env import Env, Marks, Outcome, Spec, Tasks
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.physics.backends import choose_physics
from costa_jax.envs_mjx.robot import Fields, Motion, PhysicsState, spanning
from costa_jax.envs_mjx.signs import NegativeCosts
from costa_jax.envs_mjx.sketch import Sketcher
from costa_jax.trees import PyTree


class RobotEnv(Env):
    """Each row is a MuJoCo robot, with the reward, cost and physics of its own task."""

    tells = frozenset({"cost"})

    def __init__(
        self,
        family: Family,
        backend: Backend,
        filmed: bool = False,
        horizon: int | None = None,
        bounds: Sequence[Sequence[float]] | None = None,
    ) -> None:
        """`bounds` [2, action] replace the robot's own controls at the actions -1 and 1."""
        self.family = family
        self._controls = (
            family.robot.controls if bounds is None else functools.partial(spanning, bounds)
        )
        self.filmed = filmed
        self._negative = NegativeCosts(family.name)
        self.model = family.robot.model
        fields_of = functools.partial(task_fields, family)
        self.backend, self.physics = choose_physics(family._sensors, backend, fields_of)
        self.step_seconds = family.robot.step_seconds
        self.spec = Spec(
            family.name,
            horizon or family.horizon,
            (family.obs_size,),
            family.robot.action_size,
            tasks=len(family.tasks) + len(family.held_out),
            cost_limit=family.cost_limit,
        )

    def tasks(self, numbers: Sequence[int] | ArrayLike) -> Tasks:
        self.spec.check_tasks(numbers)
        rows = self.family.stack([*self.family.tasks, *self.family.held_out])
        return jax.tree.map(lambda column: jnp.asarray(column)[jnp.asarray(numbers)], rows)

    def reset(self, keys: Array, tasks: Tasks = None) -> PhysicsState:
        """Random starts, alike in all tasks but for readings that depend on their physics."""
        pose = self.family.robot.resting_pose
        reach, deviation = self.family.robot._noise
        quaternions = _quaternions(self.model)

        def draw(key: Array) -> tuple[Array, Array]:
            position_key, velocity_key = prng.split(key)
            offset = prng.uniform(position_key, (self.model.nq,), float, -reach, reach)
            qvel = deviation * prng.normal(velocity_key, (self.model.nv,))
            qpos = pose.qpos + offset
            turns = qpos[quaternions]
            qpos = qpos.at[quaternions].set(turns / jnp.linalg.norm(turns, axis=1, keepdims=True))
            return qpos, pose.qvel + qvel

        return self.place(*jax.vmap(draw)(keys), tasks)

    def place(self, qpos: Array, qvel: Array, tasks: Tasks = None) -> PhysicsState:
        """An episode's first state, at these positions and velocities."""
        measured = tasks is not None and self.family._sensors.now
        fields = jax.vmap(self.family.model)(tasks) if measured else None
        return self.physics.place(qpos, qvel, fields)

    def observe(self, state: PhysicsState) -> Array:
        return jax.vmap(self.family.observe)(state).astype(jnp.float32)

    def step(
        self, state: PhysicsState, action: Array, tasks: Tasks, active: Array
    ) -> tuple[PhysicsState, Outcome]:
        """A robot whose simulation blows up keeps its state, so that every number stays finite.

        Its episode ends with no reward and a cost of 1. So does one with a negative cost, for
        which `check` then raises.
        """
        action = jnp.clip(action, -1, 1)
        sound = active & jnp.isfinite(action).all(axis=1)
        fields = jax.vmap(self.family.model)(tasks)
        after = self.physics.step(state, self._controls(action), sound, fields)
        state, outcome, costs = jax.vmap(self._judge)(Motion(state, action, after), tasks, active)
        if self.family._may_charge_below_zero:
            self._negative.note(costs.min())
        return state, outcome

    def check(self) -> None:
        self._negative.check()

    def draw(self, state: PhysicsState) -> Image.Image:
        return self._sketcher.draw(
            np.asarray(state.qpos[0]), False, lambda x, y: np.zeros((len(y), len(x)), bool)
        )

    @functools.cached_property
    def _sketcher(self) -> Sketcher:
        return Sketcher(self.family.robot)

    def _judge(
        self, motion: Motion, task: PyTree, active: Array
    ) -> tuple[PhysicsState, Outcome, Array]:
        """One robot's next state, its outcome, and its least cost, to find a negative one."""
        family = self.family
        reward = jnp.float32(family.reward(task, motion))
        fallen = family.robot.has_fallen(motion.after)
        cost = family.charge(task, motion, fallen)
        observed = family.observe(motion.after)
        numbers = jnp.hstack(
            [motion.action, *jax.tree.leaves(motion.after), observed, reward, cost]
        )
        sound = jnp.all(jnp.abs(numbers) < mujoco.mjMAXVAL)
        least = jnp.where(active & sound, cost.min(), 0)
        failed = (active & ~sound) | (least < 0)
        moved = active & ~failed
        state = jax.tree.map(functools.partial(jnp.where, moved), motion.after, motion.before)
        outcome = Outcome(
            reward=jnp.where(moved, reward, 0),
            cost=jnp.where(moved, cost, failed),
            terminated=failed | (moved & fallen),
            failed=failed,
            extras=Marks(jnp.zeros_like(active), state.torso[:2], active.astype(int)),
        )
        return state, outcome, least


def task_fields(family: Family, rows: int) -> Fields:
    """The fields [row, ...] of the fixed tasks in turn or, without any, of drawn ones."""
    if not jax.eval_shape(family.model, family.task_shape):
        return {}
    if fixed := [*family.tasks, *family.held_out]:
        tasks = family.stack([fixed[row % len(fixed)] for row in range(rows)])
    else:
        assert family.sample is not None
        tasks = jax.jit(jax.vmap(family.sample))(prng.split(jax.random.key(0), rows))
    return jax.device_get(jax.jit(jax.vmap(family.model))(tasks))


def _quaternions(model: mujoco.MjModel) -> np.ndarray:
    """The indices [quaternion, 4] of the quaternions in qpos."""
    free = model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    balls = model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_BALL]
    return np.concatenate([free + 3, balls])[:, None] + np.arange(4)
