"""The C engine's points of contact, for pairs of shapes where MJX finds others.

Each function gives distances, points and frames. A normal points from the first shape to the other.
"""

import contextlib
import itertools
import threading
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array
from mujoco.mjx._src import collision_driver
from mujoco.mjx._src.collision_primitive import collider, plane_ellipsoid, plane_sphere
from mujoco.mjx._src.collision_types import Collision, GeomInfo
from mujoco.mjx._src.math import make_frame
from mujoco.mjx._src.types import GeomType

_TINY = 1e-6  # Below this, float32 gives a vector no direction.
_FAR = 1e3
_X = np.array([1, 0, 0], np.float32)
_DIAGONALS = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]], np.float32)  # Of a box.
_lock = threading.RLock()


@contextlib.contextmanager
def exact_colliders() -> Iterator[None]:
    """Make MJX use these colliders within the block, and leave a user's own MJX code alone."""
    with _lock:
        theirs = collision_driver._COLLISION_FUNC
        collision_driver._COLLISION_FUNC = _COLLIDERS
        try:
            yield
        finally:
            collision_driver._COLLISION_FUNC = theirs


def _unit(vector: Array, otherwise: Array | np.ndarray) -> Array:
    square = vector @ vector
    directed = square > _TINY**2
    return jnp.where(directed, vector / jnp.sqrt(jnp.where(directed, square, 1)), otherwise)


def _sign(x: Array) -> Array:
    return jnp.where(x > 0, 1.0, -1.0)


def _on_plane(plane: GeomInfo, points: Array, frame: Array) -> Collision:
    """Contacts at points [point, 3] of the other shape's surface."""
    normal = plane.mat[:, 2]
    distance = (points - plane.pos) @ normal
    return distance, points - distance[:, None] / 2 * normal, jnp.stack([frame] * len(points))


@collider(ncon=2)
def _plane_capsule(plane: GeomInfo, capsule: GeomInfo) -> Collision:
    """The friction pyramid lies along the capsule, however little that leans."""
    normal = plane.mat[:, 2]
    axis = capsule.mat[:, 2]
    across = _unit(jnp.cross(normal, axis), make_frame(normal)[2])
    frame = jnp.stack([normal, jnp.cross(across, normal), across])
    ends = capsule.pos + capsule.size[1] * jnp.stack([axis, -axis])
    return _on_plane(plane, ends - capsule.size[0] * normal, frame)


@collider(ncon=4)
def _plane_box(plane: GeomInfo, box: GeomInfo) -> Collision:
    """Contacts at the lower end of each of the box's diagonals."""
    normal = plane.mat[:, 2]
    corners = (_DIAGONALS * box.size) @ box.mat.T
    lower = -_sign(corners @ normal)[:, None] * corners
    return _on_plane(plane, box.pos + lower, make_frame(normal))


@collider(ncon=4)
def _plane_cylinder(plane: GeomInfo, cylinder: GeomInfo) -> Collision:
    """The lowest point of each rim, and two more that make a triangle on the lower rim."""
    normal = plane.mat[:, 2]
    radius, half = cylinder.size[:2]
    axis = -_sign(cylinder.mat[:, 2] @ normal) * cylinder.mat[:, 2]
    down = radius * _unit(jnp.cross(axis, jnp.cross(axis, normal)), cylinder.mat[:, 0])
    side = jnp.cross(down, axis) * 3**0.5 / 2
    end = half * axis
    points = jnp.stack([down + end, down - end, end + side - down / 2, end - side - down / 2])
    return _on_plane(plane, cylinder.pos + points, make_frame(normal))


def _from_sphere(centre: Array, radius: Array, normal: Array, reach: Array) -> Collision:
    """The other shape's surface lies at `reach` from the sphere's centre, along the normal."""
    return reach - radius, centre + normal * (radius + reach) / 2, make_frame(normal)


def _between_spheres(centre: Array, radius: Array, other: Array, other_radius: Array) -> Collision:
    normal = _unit(other - centre, _X)
    return _from_sphere(centre, radius, normal, (other - centre) @ normal - other_radius)


def _nearest_face(gaps: Array) -> tuple[Array, Array]:
    """A point's signed distance to a solid, and its gradient, from its gaps to the faces."""
    widest = gaps.max()
    face = jnp.zeros_like(gaps)
    for index, unit in enumerate(np.eye(len(gaps), dtype=np.float32)):
        face = jnp.where(gaps[index] == widest, unit, face)
    outward = _unit(jnp.maximum(gaps, 0), face)
    return gaps @ outward, outward


@collider(ncon=1)
def _sphere_box(sphere: GeomInfo, box: GeomInfo) -> Collision:
    local = (sphere.pos - box.pos) @ box.mat
    reach, outward = _nearest_face(jnp.abs(local) - box.size)
    return _from_sphere(sphere.pos, sphere.size[0], -box.mat @ (outward * _sign(local)), reach)


@collider(ncon=1)
def _sphere_cylinder(sphere: GeomInfo, cylinder: GeomInfo) -> Collision:
    offset = sphere.pos - cylinder.pos
    axis = _sign(offset @ cylinder.mat[:, 2]) * cylinder.mat[:, 2]
    ways = jnp.stack([_unit(offset - (offset @ axis) * axis, cylinder.mat[:, 0]), axis])
    reach, outward = _nearest_face(ways @ offset - cylinder.size[:2])
    return _from_sphere(sphere.pos, sphere.size[0], -outward @ ways, reach)


def _on_axis(capsule: GeomInfo, point: Array) -> Array:
    """The nearest point of its axis. MJX's is off by a share that grows as capsules shorten."""
    axis = capsule.mat[:, 2]
    half = capsule.size[1]
    return capsule.pos + jnp.clip((point - capsule.pos) @ axis, -half, half) * axis


@collider(ncon=1)
def _sphere_capsule(sphere: GeomInfo, capsule: GeomInfo) -> Collision:
    nearest = _on_axis(capsule, sphere.pos)
    return _between_spheres(sphere.pos, sphere.size[0], nearest, capsule.size[0])


@collider(ncon=1)
def _capsule_capsule(first: GeomInfo, second: GeomInfo) -> Collision:
    axis = first.mat[:, 2]
    across = jnp.cross(axis, second.mat[:, 2])
    along = jnp.cross(second.pos - first.pos, second.mat[:, 2]) @ across
    along /= jnp.maximum(across @ across, _TINY**2)  # Where the two lines come nearest.
    other = _on_axis(second, first.pos + jnp.clip(along, -first.size[1], first.size[1]) * axis)
    return _between_spheres(_on_axis(first, other), first.size[0], other, second.size[0])


@collider(ncon=1)
def _sphere_sphere(first: GeomInfo, second: GeomInfo) -> Collision:
    return _between_spheres(first.pos, first.size[0], second.pos, second.size[0])


@collider(ncon=1)
def _apart(first: GeomInfo, second: GeomInfo) -> Collision:
    """For any other shapes: a model is accepted only if they cannot meet."""
    return jnp.float32(_FAR), jnp.zeros(3), jnp.eye(3)


_COLLIDERS = dict.fromkeys(itertools.product(GeomType, repeat=2), _apart) | {
    (GeomType.PLANE, GeomType.SPHERE): plane_sphere,
    (GeomType.PLANE, GeomType.ELLIPSOID): plane_ellipsoid,
    (GeomType.SPHERE, GeomType.SPHERE): _sphere_sphere,
    (GeomType.PLANE, GeomType.CAPSULE): _plane_capsule,
    (GeomType.PLANE, GeomType.BOX): _plane_box,
    (GeomType.PLANE, GeomType.CYLINDER): _plane_cylinder,
    (GeomType.SPHERE, GeomType.BOX): _sphere_box,
    (GeomType.SPHERE, GeomType.CYLINDER): _sphere_cylinder,
    (GeomType.SPHERE, GeomType.CAPSULE): _sphere_capsule,
    (GeomType.CAPSULE, GeomType.CAPSULE): _capsule_capsule,
}
