"""Drawing a robot on its floor. MuJoCo's renderer needs OpenGL, which many servers lack."""

from collections.abc import Callable

import mujoco
import numpy as np
from PIL import Image, ImageDraw

from costa_jax.envs_mjx.robot import Robot

WIDTH = 400
HEIGHT = 280
_SLOPE = np.radians(35)
# The camera's right, up and backward directions. It has no perspective.
_VIEW = np.array(
    [[1, 0, 0], [0, np.sin(_SLOPE), np.cos(_SLOPE)], [0, -np.cos(_SLOPE), np.sin(_SLOPE)]]
)
# By whether a place is unsafe, and then by its tile.
_FLOOR = np.array([[(238, 240, 243), (226, 229, 234)], [(246, 204, 202), (238, 190, 188)]], "u1")
_BODY = "#4c8fc4"
_COSTLY = "#d62728"
_SCENERY = "#b8b2a7"
_EDGE = "#22303c"
_SHADOW = "#b9bcc4"
_Geom = mujoco.mjtGeom


class Sketcher:
    """A camera that follows the torso. Each geom is drawn as its convex hull."""

    def __init__(self, robot: Robot) -> None:
        model = robot.model
        self._robot = robot
        self._data = robot.resting_pose
        shapes = {geom: _outline(model, geom) for geom in range(model.ngeom)}
        self._shapes = {geom: points for geom, points in shapes.items() if points is not None}
        self._moves = model.body_weldid[model.geom_bodyid] != 0
        offsets = self._data.geom_xpos - self._data.xpos[robot.torso_id]
        radii = np.linalg.norm(offsets, axis=1) + model.geom_rbound
        self.reach = 3.5 * max(radii[self._moves], default=1)  # From the centre to a side, in m.

    def draw(
        self, qpos: np.ndarray, costly: bool, unsafe: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> Image.Image:
        """`unsafe(x, y)` tells which places [y, x] of the floor to tint."""
        data = self._data
        scale = WIDTH / 2 / self.reach
        data.qpos = qpos
        mujoco.mj_kinematics(self._robot.model, data)
        target = data.xpos[self._robot.torso_id] * [1, 1, 0]
        centre = (WIDTH / 2, 0.6 * HEIGHT)

        x = target[0] + (np.arange(WIDTH) - centre[0]) / scale
        y = target[1] - (np.arange(HEIGHT) - centre[1]) / scale / np.sin(_SLOPE)
        tiles = (np.floor(x) + np.floor(y)[:, None]).astype(int) % 2
        image = Image.fromarray(_FLOOR[unsafe(x, y).astype(int), tiles])

        def polygon(points: np.ndarray) -> list[float]:
            flat = centre + (points - target) @ _VIEW[:2].T * [scale, -scale]
            return _hull(flat).ravel().tolist()

        pen = ImageDraw.Draw(image)
        placed = {
            geom: data.geom_xpos[geom] + self._shapes[geom] @ data.geom_xmat[geom].reshape(3, 3).T
            for geom in sorted(self._shapes, key=lambda geom: data.geom_xpos[geom] @ _VIEW[2])
        }
        for points in placed.values():
            pen.polygon(polygon(points * [1, 1, 0]), _SHADOW)
        for geom, points in placed.items():
            color = (_COSTLY if costly else _BODY) if self._moves[geom] else _SCENERY
            pen.polygon(polygon(points), color, _EDGE)
        return image


def _hull(points: np.ndarray) -> np.ndarray:
    from scipy.spatial import ConvexHull  # Slow to import, and few commands draw.

    return points[ConvexHull(points, qhull_options="QJ").vertices]


def _outline(model: mujoco.MjModel, geom: int) -> np.ndarray | None:
    """Points on a geom's surface, in its own frame. Planes and height fields have none."""
    turn, tilt = np.meshgrid(np.arange(16) * np.pi / 8, np.linspace(-np.pi / 2, np.pi / 2, 10))
    ring = np.stack([np.cos(turn), np.sin(turn), np.sign(tilt)], axis=-1).reshape(-1, 3)
    ball = ring * np.stack([np.cos(tilt), np.cos(tilt), np.abs(np.sin(tilt))], -1).reshape(-1, 3)
    size = model.geom_size[geom]
    match _Geom(model.geom_type[geom]):
        case _Geom.mjGEOM_SPHERE:
            return size[0] * ball
        case _Geom.mjGEOM_ELLIPSOID:
            return size * ball
        case _Geom.mjGEOM_CAPSULE:
            return size[0] * ball + ring * [0, 0, size[1]]
        case _Geom.mjGEOM_CYLINDER:
            return ring * size[[0, 0, 1]]
        case _Geom.mjGEOM_BOX:
            return size * np.where(ring < 0, -1, 1)
        case _Geom.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            return _hull(vertices)
    return None
