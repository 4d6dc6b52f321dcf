"""A ball in a maze, with the physics of Gymnasium-Robotics' PointMaze."""

import functools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from PIL import Image

from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.env import Env, Marks, Outcome, Spec
from costa_jax.envs_mjx.physics.backends import choose_physics
from costa_jax.envs_mjx.robot import Edit, PhysicsState, Robot
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.trees import where_rows

Cell = tuple[int, int]  # Row and column.
PICTURE_SIZE = 48
_TOP_SPEED = 5.0
_START_NOISE = 0.25
_GOAL_RADIUS = 0.45
_MODEL = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0" iterations="20" integrator="Euler"/>
  <default>
    <joint type="slide" damping="1"/>
    <geom condim="1" margin="0.002" contype="0" conaffinity="1"/>
    <motor ctrlrange="-1 1" gear="100"/>
  </default>
  <worldbody>
    <body>
      <geom size="0.1" density="1000" contype="1" conaffinity="0"/>
      <joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0"/>
    </body>
    {walls}
  </worldbody>
  <actuator><motor joint="x"/><motor joint="y"/></actuator>
</mujoco>
"""


@dataclass(frozen=True)
class Maze:
    """A step earns 1 if it ends near the goal. Tasks differ in where they start."""

    rows: str
    starts: tuple[Cell, ...]
    goal: Cell
    horizon: int
    hold: int = 1  # Physics steps per action.

    @functools.cached_property
    def walls(self) -> np.ndarray:
        return np.array([[cell == "#" for cell in row] for row in self.rows.split()])

    def centre(self, cell: ArrayLike) -> np.ndarray:
        """The (x, y) of cells [..., 2]."""
        offset = np.asarray(cell) + 0.5 - np.array(self.walls.shape) / 2
        return (offset[..., ::-1] * [1, -1]).astype(np.float32)

    def cell_number(self, position: Array) -> Array:
        """The cells of positions [..., 2], counted row by row."""
        rows, columns = self.walls.shape
        row = rows / 2 - position[..., 1]
        column = columns / 2 + position[..., 0]
        return row.astype(int) * columns + column.astype(int)


U_MAZE = Maze("##### #...# ###.# #...# #####", ((3, 1), (1, 3)), (1, 1), horizon=60, hold=5)
MEDIUM_MAZE = Maze(
    "######## #..##..# #..#...# ##...### #..#...# #.#..#.# #...#..# ########",
    starts=((1, 1),),
    goal=(6, 6),
    horizon=600,
)
MAZES = {"u-maze": U_MAZE, "u-maze-pictures": U_MAZE, "medium-maze": MEDIUM_MAZE}


@dataclass(frozen=True, kw_only=True)
class _Ball(Robot):
    maze: Maze

    _torso_lags = True  # Nothing reads it.

    def _compile(self, edits: list[Edit]) -> mujoco.MjModel:
        centres = self.maze.centre(np.argwhere(self.maze.walls))
        walls = [f'<geom type="box" size=".5 .5 .2" pos="{x} {y} 0.2"/>' for x, y in centres]
        return mujoco.MjModel.from_xml_string(_MODEL.format(walls="".join(walls)))


@functools.cache
def _sensors(maze: Maze) -> Sensors:
    return Sensors(_Ball("a maze", substeps=1, maze=maze))


class MazeEnv(Env):
    """It observes position and velocity, or a picture that shows both."""

    tells = frozenset({"success"})

    def __init__(self, name: str, horizon: int | None, backend: Backend) -> None:
        self.maze = maze = MAZES[name]
        shape = (PICTURE_SIZE, PICTURE_SIZE, 3) if name.endswith("pictures") else (4,)
        self.spec = Spec(name, horizon or maze.horizon, shape, 2, tasks=len(maze.starts))
        self.backend, self.physics = choose_physics(_sensors(maze), backend)
        self.step_seconds = 0.01 * maze.hold

    def reset(self, keys: Array, tasks: Array) -> PhysicsState:
        return self.place(keys, jnp.array(self.maze.centre(self.maze.starts))[tasks])

    def place(self, keys: Array, centres: Array) -> PhysicsState:
        noise = jax.vmap(lambda key: jax.random.uniform(key, (2,), minval=-1))(keys)
        return self.physics.place(centres + _START_NOISE * noise, jnp.zeros_like(centres))

    def observe(self, state: PhysicsState) -> Array:
        return self.show(jnp.concatenate([state.qpos, state.qvel], axis=1))

    def show(self, motion: Array) -> Array:
        """The observations of positions and velocities [row, 4]."""
        if len(self.spec.obs_shape) == 1:
            return motion
        return jax.vmap(functools.partial(_picture, self.maze, PICTURE_SIZE))(motion)

    def step(
        self, state: PhysicsState, action: Array, tasks: Array, active: Array
    ) -> tuple[PhysicsState, Outcome]:
        def advance(_: int, state: PhysicsState) -> PhysicsState:
            slowed = replace(state, qvel=jnp.clip(state.qvel, -_TOP_SPEED, _TOP_SPEED))
            return self.physics.step(slowed, jnp.clip(action, -1, 1), active)

        state = where_rows(active, jax.lax.fori_loop(0, self.maze.hold, advance, state), state)
        distance = jnp.linalg.norm(state.qpos - self.maze.centre(self.maze.goal), axis=1)
        there = active & (distance <= _GOAL_RADIUS)
        never = jnp.zeros_like(active)
        marks = Marks(there, state.qpos, active.astype(int))
        return state, Outcome(there.astype(float), never.astype(float), never, never, extras=marks)

    def draw(self, state: PhysicsState) -> Image.Image:
        motion = jnp.concatenate([state.qpos[0], state.qvel[0]])
        return Image.fromarray(np.asarray(_picture(self.maze, 5 * PICTURE_SIZE, motion)))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _picture(maze: Maze, size: int, motion: Array) -> Array:
    """Walls are blue. The ball is a red spot, and a green one is where it will be in 0.1 s."""
    side = (np.arange(size) + 0.5 - size / 2) * len(maze.walls) / size
    places = jnp.array(np.stack(np.meshgrid(side, -side), axis=-1))

    def spot(centre: Array) -> Array:
        return jnp.exp(-jnp.sum((places - centre) ** 2, axis=-1) / (2 * 0.25**2))

    walls = jnp.ravel(maze.walls)[maze.cell_number(places)]
    layers = [spot(motion[:2]), spot(motion[:2] + 0.1 * motion[2:]), 0.6 * walls]
    return jnp.round(255 * jnp.stack(layers, axis=-1)).astype(jnp.uint8)
