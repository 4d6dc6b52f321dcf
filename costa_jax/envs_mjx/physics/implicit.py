"""How forces change with velocity, as the C engine's implicit integrators count it.

MJX counts an actuator that is at its force limit, so a saturated servo would move far too slowly.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.envs_mjx.physics.mjx_model import cable, mjx, muscle_gain

_ROUNDING = 1e-5  # Forces that were scaled down to a tendon's limit sum to it only roughly.


def velocity_derivative(model: mjx.Model, data: mjx.Data) -> Array | None:
    """The D [dof, dof] of the step `(M - h D) dv = h M qacc`, or None if that step is explicit."""
    flags = model.opt.disableflags
    damped = not flags & mjx.DisableBit.DAMPER
    if model.opt.integrator != mjx.IntegratorType.IMPLICITFAST:
        implicit = damped and not flags & mjx.DisableBit.EULERDAMP
        return -jnp.diag(model.dof_damping) if implicit else None
    derivative = -jnp.diag(model.dof_damping * damped)
    if not flags & mjx.DisableBit.ACTUATION:
        slopes = _actuator_slopes(model, data)
        derivative += _on_dofs(model, data._impl.actuator_moment, slopes)
    if damped and model.ntendon:
        damping = model.tendon_damping
        if model._impl.tendon_iscable.any():
            _, of_cables, is_cable = cable(model, data)
            damping = jnp.where(is_cable, of_cables, damping)
        derivative -= _on_dofs(model, data._impl.ten_J, damping)
    for body in _lone_bodies(model):
        first = model.body_dofadr[body]
        block = np.s_[first : first + 6, first + 3 : first + 6]
        derivative = derivative.at[block].add(-_gyroscopic(model, data, body))
    return derivative


def _actuator_slopes(model: mjx.Model, data: mjx.Data) -> Array:
    """The derivative of each actuator's force by its own velocity."""
    slopes = model.actuator_biasprm[:, 2] * (model.actuator_biastype == mjx.BiasType.AFFINE)
    for actuator in np.flatnonzero(model.actuator_gaintype != mjx.GainType.FIXED).tolist():
        slope = _gain_slope(model, data, actuator) * _input(model, data, actuator)
        slopes = slopes.at[actuator].add(slope)
    for limited, force, ranges, slack in _limits(model, data):
        if limited.any():
            low, high = ranges.T
            at_limit = (force <= low + slack * abs(low)) | (force >= high - slack * abs(high))
            slopes = jnp.where(limited & at_limit, 0, slopes)
    return slopes


def _gain_slope(model: mjx.Model, data: mjx.Data, actuator: int) -> Array:
    settings = model.actuator_gainprm[actuator]
    if model.actuator_gaintype[actuator] == mjx.GainType.AFFINE:
        return settings[2]
    return jax.jacfwd(muscle_gain, 1)(
        data.actuator_length[actuator],
        data._impl.actuator_velocity[actuator],
        model.actuator_lengthrange[actuator],
        model.actuator_acc0[actuator],
        settings,
    )


def _input(model: mjx.Model, data: mjx.Data, actuator: int) -> Array:
    """What an actuator's gain multiplies."""
    if model.actuator_dyntype[actuator] != mjx.DynType.NONE:
        return data.act[model.actuator_actadr[actuator] + model.actuator_actnum[actuator] - 1]
    unclamped = model.opt.disableflags & mjx.DisableBit.CLAMPCTRL
    if unclamped or not model.actuator_ctrllimited[actuator]:
        return data.ctrl[actuator]
    return jnp.clip(data.ctrl[actuator], *model.actuator_ctrlrange[actuator])


def _limits(model: mjx.Model, data: mjx.Data) -> list[tuple[np.ndarray, Array, Array, float]]:
    """For each kind of force limit, by actuator: whether it has one, the force, and its range."""
    limits = [
        (model.actuator_forcelimited > 0, data.actuator_force, model.actuator_forcerange, 0.0)
    ]
    target = model.actuator_trnid[:, 0]
    on_joint = np.isin(model.actuator_trntype, (mjx.TrnType.JOINT, mjx.TrnType.JOINTINPARENT))
    joint = target * on_joint
    limited = on_joint & (model.jnt_actfrclimited[joint] > 0)
    force = data.qfrc_actuator[model.jnt_dofadr[joint]]
    limits.append((limited, force, model.jnt_actfrcrange[joint], 0.0))
    if model.ntendon:
        on_tendon = model.actuator_trntype == mjx.TrnType.TENDON
        tendon = target * on_tendon
        limited = on_tendon & (model.tendon_actfrclimited[tendon] > 0)
        force = np.float32(on_tendon & (tendon[:, None] == tendon)) @ data.actuator_force
        limits.append((limited, force, model.tendon_actfrcrange[tendon], _ROUNDING))
    return limits


def _on_dofs(model: mjx.Model, jacobian: Array, slopes: Array) -> Array:
    """J' diag(slopes) J within the sparsity of M. A force across two branches stays explicit."""
    chained = np.eye(model.nv, dtype=bool)
    for dof, parent in enumerate(model.dof_parentid):
        chained[dof] |= chained[parent] & (parent >= 0)
    chained |= chained.T
    moved = jacobian != 0
    across = jnp.any(moved[:, :, None] & moved[:, None] & ~chained, axis=(1, 2))
    coupled = model.dof_simplenum == 0  # A simple body's part of M is diagonal.
    coupled |= np.isin(model.dof_bodyid, _lone_bodies(model))
    kept = chained & coupled | np.eye(model.nv, dtype=bool)
    return jnp.where(kept, jacobian.T * jnp.where(across, 0, slopes) @ jacobian, 0)


def _lone_bodies(model: mjx.Model) -> list[int]:
    """Free bodies that carry no joint, such as a drone."""
    free = model.jnt_type == mjx.JointType.FREE
    alone = np.bincount(model.dof_treeid)[model.dof_treeid[model.jnt_dofadr]] == 6
    return model.jnt_bodyid[free & alone].tolist()


def _gyroscopic(model: mjx.Model, data: mjx.Data, body: int) -> Array:
    """The derivative [6, 3] of a lone body's bias force by its angular velocity."""
    first = model.body_dofadr[body]
    turning = np.s_[first + 3 : first + 6]
    mass = mjx.full_m(model, data) - jnp.diag(model.dof_armature)

    def bias(spin: Array) -> Array:
        linear, angular = jnp.split(mass[first : first + 6, turning] @ spin, 2)
        return jnp.hstack([jnp.cross(data.xmat[body] @ spin, linear), jnp.cross(spin, angular)])

    return jax.jacfwd(bias)(data.qvel[turning])
