"""A step with MJX's own solver, for models that ours does not serve."""

from costa_jax.envs_mjx.physics.implicit import velocity_derivative
from costa_jax.envs_mjx.physics.mjx_model import exact_colliders, mjx
from costa_jax.envs_mjx.physics.newton import solve_positive


@exact_colliders()
def forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    return mjx.forward(model, data)


@exact_colliders()
def step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    if model.opt.integrator != mjx.IntegratorType.IMPLICITFAST:
        return mjx.step(model, data)
    data = mjx.forward(model, data)
    mass = mjx.full_m(model, data) - model.opt.timestep * velocity_derivative(model, data)
    qacc = solve_positive(mass, data.qfrc_smooth + data.qfrc_constraint)
    flags = model.opt.disableflags | mjx.DisableBit.EULERDAMP
    after = mjx.euler(model.tree_replace({"opt.disableflags": flags}), data.replace(qacc=qacc))
    return after.replace(qacc=data.qacc, qacc_warmstart=data.qacc)
