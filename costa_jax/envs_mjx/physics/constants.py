"""What MuJoCo's `mj_setConst` derives from a robot's inertia, in JAX, for MJX and Warp."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx.physics.features import UnsimulatedError
from costa_jax.envs_mjx.physics.newton import solve_positive
from costa_jax.envs_mjx.robot import Fields, Robot

_INERTIAL_FIELDS = ("body_mass", "body_inertia", "dof_armature")


def with_constants(robot: Robot, fields: Fields) -> Fields:
    """Fields [robot, ...], and the constants that follow from them.

    A constraint's softness depends on the inverse weights, so stale ones would change contacts.
    """
    muscles = mujoco.mjtGain.mjGAIN_MUSCLE in robot.model.actuator_gaintype
    if muscles and not fields.keys().isdisjoint((*_INERTIAL_FIELDS, "actuator_gear")):
        # A muscle's strength follows from the load that it moves, through `actuator_acc0`.
        raise UnsimulatedError("MJX and Warp cannot vary the inertia or gear that muscles move")
    if fields.keys().isdisjoint(_INERTIAL_FIELDS):
        return fields
    with jax.default_matmul_precision("highest"):
        return {**fields, **jax.vmap(functools.partial(_constants, robot))(fields)}


def _constants(robot: Robot, fields: Fields) -> Fields:
    """The mass matrix at `qpos0` is linear in the fields, and the Jacobians there are fixed."""
    model = robot.model
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    own = {name: fields.get(name, getattr(model, name)) for name in _INERTIAL_FIELDS}

    jacobians = np.zeros((model.nbody, 2, 3, model.nv))  # [body, moving and turning, axis, dof]
    for body, (moving, turning) in enumerate(jacobians):
        mujoco.mj_jacBodyCom(model, data, moving, turning, body)
    moving = jacobians[:, 0]
    turning = data.ximat.reshape(-1, 3, 3).mT @ jacobians[:, 1]
    change = {name: own[name] - getattr(model, name) for name in own}
    mass = (
        _dense_mass(model, data)
        + jnp.einsum("b,bij->ij", change["body_mass"], moving.mT @ moving)
        + jnp.einsum(
            "ba,baij->ij", change["body_inertia"], turning[..., None] * turning[:, :, None]
        )
        + jnp.diag(change["dof_armature"])
    )
    inverse = jax.vmap(solve_positive, (None, 0))(mass, jnp.eye(model.nv))

    def weigh(rows: np.ndarray) -> Array:
        return jnp.sum((rows @ inverse) * rows, axis=-1)

    return {
        "body_subtreemass": _subtrees(model) @ jnp.asarray(own["body_mass"]),
        "body_invweight0": _body_weights(model, weigh(jacobians), own["body_mass"]),
        "dof_invweight0": _dof_weights(model, jnp.diag(inverse), own["body_mass"]),
        "tendon_invweight0": weigh(_dense_tendon_jacobian(model, data)),
    }


def _body_weights(model: mujoco.MjModel, by_axis: Array, masses: Array) -> Array:
    slider = jnp.stack([1 / jnp.maximum(masses, mujoco.mjMINVAL), jnp.zeros(model.nbody)], axis=1)
    return jnp.where(_only_slides(model)[:, None], slider, by_axis.mean(axis=-1))


def _dof_weights(model: mujoco.MjModel, by_dof: Array, masses: Array) -> Array:
    """The three axes of a ball joint, or of either half of a free one, share their mean."""
    first = model.jnt_dofadr[model.dof_jntid]
    group = first + (np.arange(model.nv) - first) // 3
    together = group[:, None] == group
    slider = 1 / jnp.maximum(masses, mujoco.mjMINVAL)[model.dof_bodyid]
    means = together / together.sum(axis=1, keepdims=True) @ by_dof
    return jnp.where(_only_slides(model)[model.dof_bodyid], slider, means)


def _only_slides(model: mujoco.MjModel) -> np.ndarray:
    """Which bodies only slide. The engine takes their inverse weight from their mass alone."""
    return model.body_simple == 2


def _subtrees(model: mujoco.MjModel) -> np.ndarray:
    """A matrix [body, other] that is 1 where the other is the body or descends from it."""
    within = np.eye(model.nbody)
    for body in range(model.nbody - 1, 0, -1):
        within[model.body_parentid[body]] += within[body]
    return within


def _dense_mass(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    mass = np.zeros((model.nv, model.nv))
    for row, unit in zip(mass, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    return mass


def _dense_tendon_jacobian(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    dense = np.zeros((model.ntendon, model.nv))
    mujoco.mju_sparse2dense(
        dense, data.ten_J, model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
    )
    return dense
