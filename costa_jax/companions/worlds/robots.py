"""Our safe environments as worlds."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from costa_jax.companions.worlds.world import Marks, World, WorldSpec
from costa_jax.envs_mjx.environment import Environment, Outcome
from costa_jax.envs_mjx.robot import PhysicsState
from costa_jax.envs_mjx.sketch import Sketcher


class RobotWorld(World):
    tells = frozenset({"cost"})

    def __init__(self, env: Environment, horizon: int | None) -> None:
        rules, self.env = env.family, env
        self.step_seconds = rules.robot.step_seconds
        self.spec = WorldSpec(
            rules.name,
            horizon or rules.horizon,
            (rules.obs_size,),
            rules.robot.action_size,
            tasks=env.spec.tasks,
            cost_limit=rules.cost_limit,
        )

    def reset(self, keys: Array, tasks: Array) -> PhysicsState:
        return self.env.reset(keys, tasks)

    def observe(self, state: PhysicsState) -> Array:
        return self.env.observe(state)

    def step(
        self, state: PhysicsState, action: Array, task: Array, active: Array
    ) -> tuple[PhysicsState, Outcome]:
        state, outcome = self.env.step(state, action, self.env.tasks(task), active)
        marks = Marks(jnp.zeros_like(active), state.torso[:, :2], active.astype(int))
        return state, outcome._replace(extras=marks)

    def draw(self, state: PhysicsState) -> Image.Image:
        return self._sketcher.draw(
            np.asarray(state.qpos[0]), False, lambda x, y: np.zeros((len(y), len(x)), bool)
        )

    @functools.cached_property
    def _sketcher(self) -> Sketcher:
        return Sketcher(self.env.family.robot)
