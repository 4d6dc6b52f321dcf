"""One robot's physics step: MJX's kinematics, collisions and forces, with our own solver.

MJX's solver takes nine tenths of its step. Its integrators call that solver, so they are here too.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.envs_mjx.physics import newton
from costa_jax.envs_mjx.physics.implicit import velocity_derivative
from costa_jax.envs_mjx.physics.mjx_model import exact_colliders, mjx

Stage = tuple[Array, Array, Array]  # The rate of position, qacc and xpos.

# The classical Runge-Kutta method: how far into the step each stage lies, and its weight.
_RK4_STAGES = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]], np.float32)


def forward(model: mjx.Model, data: mjx.Data, alone: bool = False) -> mjx.Data:
    """As `mjx.forward`. A robot that runs `alone`, not under `vmap`, skips its idle constraints."""
    data = _forward(model, data.replace(qacc=data.qacc_warmstart), alone)
    return mjx.sensor_acc(model, mjx.sensor_vel(model, mjx.sensor_pos(model, data)))


def step(model: mjx.Model, data: mjx.Data, alone: bool = False) -> mjx.Data:
    """As `mjx.step`, but under RK4 it derives nothing but `xpos`."""
    integrate = _runge_kutta if model.opt.integrator == mjx.IntegratorType.RK4 else _euler
    return integrate(model, data, alone)


def _euler(model: mjx.Model, data: mjx.Data, alone: bool) -> mjx.Data:
    """Semi-implicit, and implicit in the forces that depend on velocity."""
    data = forward(model, data, alone)
    qacc = data.qacc
    seconds = model.opt.timestep
    if (derivative := velocity_derivative(model, data)) is not None:
        mass = mjx.full_m(model, data)
        qacc = newton.solve_positive(mass - seconds * derivative, mass @ qacc)
    return _coasted(model, data, data.qvel + seconds * qacc).replace(qacc_warmstart=data.qacc)


def _runge_kutta(model: mjx.Model, start: mjx.Data, alone: bool) -> mjx.Data:
    seconds = model.opt.timestep

    def stage(carry: Stage, share: Array) -> tuple[Stage, Array]:
        rate, qacc, _ = carry
        qvel = start.qvel + share * seconds * qacc
        qpos = _coasted(model, start, share * rate).qpos
        data = _forward(model, start.replace(qpos=qpos, qvel=qvel, qacc=qacc), alone)
        rate = _position_rate(model, share * seconds * rate, qvel)
        return (rate, data.qacc, data.xpos), jnp.stack([rate, data.qacc])

    shares, weights = _RK4_STAGES.T
    first = (start.qvel, start.qacc_warmstart, start.xpos)
    (_, last_qacc, xpos), slopes = jax.lax.scan(stage, first, shares)
    rate, qacc = jnp.tensordot(weights, slopes, 1)
    qvel = start.qvel + seconds * qacc
    return _coasted(model, start, rate).replace(qvel=qvel, qacc_warmstart=last_qacc, xpos=xpos)


def _position_rate(model: mjx.Model, moved: Array, qvel: Array) -> Array:
    """Rotations do not add up, so Munthe-Kaas's method corrects each angular velocity."""
    free = model.jnt_dofadr[model.jnt_type == mjx.JointType.FREE]
    balls = model.jnt_dofadr[model.jnt_type == mjx.JointType.BALL]
    turning = np.concatenate([free + 3, balls])[:, None] + np.arange(3)
    twist = jnp.cross(moved[turning], qvel[turning])
    return qvel.at[turning].add(twist / 2 + jnp.cross(moved[turning], twist) / 12)


def _coasted(model: mjx.Model, data: mjx.Data, qvel: Array) -> mjx.Data:
    """Positions and activations after one time step at this velocity."""
    flags = model.opt.disableflags | mjx.DisableBit.EULERDAMP
    coasting = data.replace(qvel=qvel, qacc=jnp.zeros_like(qvel))
    return mjx.euler(model.tree_replace({"opt.disableflags": flags}), coasting).replace(
        qacc=data.qacc
    )


def _forward(model: mjx.Model, data: mjx.Data, alone: bool) -> mjx.Data:
    """Solve for `qacc`, starting from its present value. XLA drops the outputs that are unused."""
    with exact_colliders():
        data = mjx.fwd_position(model, data)
    data = mjx.fwd_actuation(model, mjx.fwd_velocity(model, data))
    force = data.qfrc_passive + data.qfrc_actuator - data.qfrc_bias
    mass = mjx.full_m(model, data)
    rows = _constraints(data)
    solved = newton.Blocks.of(rows, _active(data)) if alone and data._impl.nefc else rows
    qacc = newton.solve(mass, force, solved, data.qacc, model.opt.iterations)
    forces = solved.forces(qacc)[-data._impl.nefc :]
    return data.tree_replace({"qacc": qacc, "_impl.efc_force": forces})


def _constraints(data: mjx.Data) -> newton.Constraints:
    rows = data._impl
    index = np.arange(rows.nefc)
    equality = index < rows.ne
    two_sided = index < rows.ne + rows.nf
    most = jnp.where(two_sided & ~equality, rows.efc_frictionloss, jnp.inf)
    least = jnp.where(two_sided, -most, 0)
    return newton.Constraints(rows.efc_J.T, rows.efc_D, rows.efc_aref, least, most)


def _active(data: mjx.Data) -> Array:
    """Which constraint rows are active. MJX keeps inactive limits and contacts as zero rows."""
    rows = data._impl
    return (np.arange(rows.nefc) < rows.ne + rows.nf) | (rows.efc_pos < rows.efc_margin)
