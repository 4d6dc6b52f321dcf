"""One robot's environment step in MJX, with the readings that its reward and cost need."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx.physics import mjx_step, mjx_stock
from costa_jax.envs_mjx.physics.constants import with_constants
from costa_jax.envs_mjx.physics.mjx_model import contact_force_dim, mjx, prepared_model, refusing
from costa_jax.envs_mjx.robot import Fields
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.trees import PyTree

# On a CPU, jaxlib splits a batched factorisation of 200,000 operations or more over its thread
# pool and waits there. When as many run at once as there are cores, they wait for ever.
_CPU_OPERATIONS_PER_GROUP = 100_000
_MANY_CONTACTS = 100
_FEW_SEARCH_PASSES = 8

Parts = dict[str, Array]  # The arrays of a `PhysicsState` and its extras, by name.


class _Engine(NamedTuple):
    step: Callable[[mjx.Model, mjx.Data], mjx.Data]
    forward: Callable[[mjx.Model, mjx.Data], mjx.Data]


_THEIRS = _Engine(mjx_stock.step, mjx_stock.forward)
_OURS = _Engine(mjx_step.step, mjx_step.forward)
_OURS_ALONE = _Engine(
    functools.partial(mjx_step.step, alone=True), functools.partial(mjx_step.forward, alone=True)
)


class MjxRobot:
    """Its methods `advance` and `measure` are called by name, through `alone` or `on_each`.

    They run at the highest matrix precision: an accelerator's default lets the simulation drift.
    """

    def __init__(self, sensors: Sensors, own_solver: bool) -> None:
        self._sensors = sensors
        model = prepared_model(sensors, "jax")
        with refusing(sensors, "jax"):
            self._model = mjx.put_model(model, impl="jax")
            self._blank = mjx.make_data(model, impl="jax")
        self._engine = _OURS if own_solver else _THEIRS

    def alone(self, method: str, *inputs: PyTree) -> Parts:
        """Run a method for one robot in a kernel, which can branch."""
        return self._run(method, _OURS_ALONE, *inputs)

    def on_each(self, method: str, *inputs: PyTree) -> Parts:
        """Run a method for a batch, under `vmap`."""
        at_once = jax.vmap(functools.partial(self._run, method, self._engine))
        robots = len(inputs[-1])
        group = max(_CPU_OPERATIONS_PER_GROUP // self._model.nv**3, 1)

        def by_group(*inputs: PyTree) -> Parts:
            groups = math.ceil(robots / group)
            rows = np.resize(np.arange(robots), (groups, math.ceil(robots / groups)))
            after = jax.lax.map(lambda x: at_once(*x), jax.tree.map(lambda x: x[rows], inputs))
            return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:robots], after)

        if robots <= group:
            return at_once(*inputs)
        return jax.lax.platform_dependent(*inputs, cpu=by_group, default=at_once)

    def advance(self, engine: _Engine, model: mjx.Model, kept: Parts, acting: Array) -> Parts:
        """One step, under the controls [substep + 1, control] that act in it and at its end."""
        sensors = self._sensors
        staged = model.opt.integrator == mjx.IntegratorType.RK4

        def substep(carry: tuple[Parts, Array], controls: Array) -> tuple[PyTree, Array]:
            start = self._data(carry[0], controls)
            data = engine.step(model, start)
            # An RK4 step leaves the contacts of its last stage, and not those of its start.
            measured = engine.forward(model, start) if staged and sensors.during else data
            kept = {"qpos": data.qpos, "qvel": data.qvel, "act": data.act}
            kept["warm_start"] = data.qacc_warmstart
            torso = data.xpos[sensors.torso_id]
            return (kept, torso), self._sense(model, measured, sensors.during)

        (kept, torso), during = jax.lax.scan(substep, (kept, jnp.zeros(3)), acting[:-1])
        after = {**kept, "torso": torso, "now": jnp.zeros(0), "during": during.ravel()}
        if sensors.is_current:
            after |= self.measure(engine, model, kept, acting[-1])
        return after

    def measure(self, engine: _Engine, model: mjx.Model, kept: Parts, controls: Array) -> Parts:
        """The torso and the readings of this moment."""
        sensors = self._sensors
        derive = engine.forward if sensors.now else mjx.kinematics
        data = derive(model, self._data(kept, controls))
        now = self._sense(model, data, sensors.now)
        return {"torso": data.xpos[sensors.torso_id], "now": now}

    def warn_if_slow(self) -> None:
        """Name what a model's author could change to make it faster under `vmap`."""
        options = self._sensors.model.opt
        contacts = self._blank._impl.ncon
        causes = {
            'cone="elliptic" (try "pyramidal")': options.cone == mujoco.mjtCone.mjCONE_ELLIPTIC,
            f'ls_iterations="{options.ls_iterations}" (try {_FEW_SEARCH_PASSES})': (
                options.ls_iterations > _FEW_SEARCH_PASSES and self._engine is _THEIRS
            ),
            f"{contacts} possible contacts (narrow contype and conaffinity, or list pairs)": (
                contacts > _MANY_CONTACTS
            ),
        }
        if present := " and ".join(filter(causes.get, causes)):
            notify(f"MJX is slow on {self._sensors.robot.model_file} because of {present}.")

    def _run(self, method: str, engine: _Engine, fields: Fields, *inputs: PyTree) -> Parts:
        with jax_defaults(), jax.default_matmul_precision("highest"):
            batch = with_constants(self._sensors.robot, {x: fields[x][None] for x in fields})
            model = self._model.replace(**{name: batch[name][0] for name in batch})
            return getattr(self, method)(engine, model, *inputs)

    def _data(self, kept: Parts, controls: Array) -> mjx.Data:
        return self._blank.replace(
            qpos=kept["qpos"],
            qvel=kept["qvel"],
            qacc_warmstart=kept["warm_start"],
            act=kept["act"],
            ctrl=controls,
        )

    def _sense(self, model: mjx.Model, data: mjx.Data, columns: list[int]) -> Array:
        if not columns:
            return jnp.zeros(0)
        fitted = self._sensors.model
        sensed = data.sensordata
        if data._impl.ncon and self._sensors.contact_sensors:
            forces = _contact_forces(model, data)
            for sensor in self._sensors.contact_sensors:
                of_body = fitted.sensor_reftype[sensor] == mujoco.mjtObj.mjOBJ_BODY
                owners = fitted.geom_bodyid if of_body else np.arange(fitted.ngeom)
                touches = jnp.asarray(owners == fitted.sensor_refid[sensor])[
                    data._impl.contact.geom
                ]
                net = (touches[:, 1].astype(int) - touches[:, 0]) @ forces
                sensed = sensed.at[fitted.sensor_adr[sensor] + np.arange(3)].set(net)
        return sensed[np.array(columns)]


def _contact_forces(model: mjx.Model, data: mjx.Data) -> Array:
    """The force [contact, 3] on each contact's second geom, in the world's axes."""
    contact = data._impl.contact
    forces = jnp.zeros((data._impl.ncon, 3))
    for dim in set(contact.dim):
        wrenches, contacts = contact_force_dim(model, data, dim)
        forces = forces.at[contacts].set(wrenches[:, :3])
    return jnp.einsum("ci,cij->cj", forces, contact.frame)
