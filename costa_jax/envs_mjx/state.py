"""The physics state and motion that observations, rewards and costs are computed from."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

import jax.numpy as jnp
from flax import struct
from jax import Array

from costa_jax.errors import InputError

Kind = Literal["sensor", "actuator_force", "contact_force", "site", "body"]
Extras = Mapping[str, Array]


class Reading(NamedTuple):
    """A quantity that is read by name, at one moment or at each substep `during` a step."""

    kind: Kind
    name: str
    during: bool

    def __str__(self) -> str:
        return f"{self.kind}({self.name!r})" if self.name else f"{self.kind}()"

    def missing(self) -> InputError:
        return InputError(
            f"this state has no {self}: only a simulated state has readings, and only those that "
            "its environment's rules read"
        )


class Reader(Protocol):
    def read(self, extras: Extras, reading: Reading) -> Array:
        """A reading's numbers [..., size], or [..., substep, size] during a step."""


class Frame(NamedTuple):
    """Where a body or a site is, and how it moves, in the world's axes."""

    pos: Array
    quat: Array
    linvel: Array
    angvel: Array

    @property
    def mat(self) -> Array:
        """The rotation [..., 3, 3], whose columns are the frame's own axes."""
        from jax.scipy.spatial.transform import Rotation  # Slow to import, and few rules ask.

        return Rotation.from_quat(jnp.roll(self.quat, -1, axis=-1)).as_matrix()


class Readings:
    """Sensor readings, looked up by the names in the MuJoCo model."""

    __slots__ = ()

    def sensor(self, name: str) -> Array:
        """The values [size] of the model's sensor of this `name`."""
        return self._read("sensor", name)

    def actuator_force(self, name: str = "") -> Array:
        """An actuator's force before its gear or, without a `name`, all actuators' [actuator]."""
        forces = self._read("actuator_force", name)
        return forces[..., 0] if name and forces.shape[-1] == 1 else forces

    def contact_force(self, name: str) -> Array:
        """The net contact force [3] on the body, or else geom, of this `name`, in world axes."""
        return self._read("contact_force", name)

    def site(self, name: str) -> Frame:
        """The `pos`, `quat`, `mat`, `linvel` and `angvel` of the site of this `name`."""
        return self._frame("site", name)

    def body(self, name: str) -> Frame:
        """The `pos`, `quat`, `mat`, `linvel` and `angvel` of the body of this `name`."""
        return self._frame("body", name)

    def _frame(self, kind: Kind, name: str) -> Frame:
        return Frame(*jnp.split(self._read(kind, name), [3, 7, 10], axis=-1))

    def _read(self, kind: Kind, name: str) -> Array:
        raise NotImplementedError


@struct.dataclass
class PhysicsState(Readings):
    """One robot between steps. A state that you build from these four fields has no readings.

    Attributes:
        qpos: MuJoCo's positions [nq].
        qvel: MuJoCo's velocities [nv].
        warm_start: The solver's last acceleration [nv].
        torso: The position [3] of the robot's torso, in world axes.
    """

    qpos: Array
    qvel: Array
    warm_start: Array
    torso: Array
    extras: Extras = struct.field(default_factory=dict)  # Sensors' values and actuators' memory.
    reader: Reader | None = struct.field(pytree_node=False, default=None)

    @property
    def act(self) -> Array:
        """The activations of the actuators that have dynamics."""
        return self.extras.get("act", self.qvel[..., :0])

    @property
    def dynamics(self) -> tuple[Array, Array, Array]:
        """What a physics step starts from, besides the extras."""
        return self.qpos, self.qvel, self.warm_start

    def _read(self, kind: Kind, name: str, during: bool = False) -> Array:
        reading = Reading(kind, name, during)
        if self.reader is None:
            raise reading.missing()
        return self.reader.read(self.extras, reading)


class _During(Readings):
    def __init__(self, after: PhysicsState) -> None:
        self._after = after

    def _read(self, kind: Kind, name: str) -> Array:
        return self._after._read(kind, name, during=True)


class Motion(NamedTuple):
    """One step of one robot, as a reward or a cost sees it.

    Attributes:
        before: The state before the step.
        action: The action [action], in [-1, 1].
        after: The state after the step.
    """

    before: PhysicsState
    action: Array
    after: PhysicsState

    @property
    def during(self) -> Readings:
        """Sensor readings [substep, ...], each taken at the start of its substep."""
        return _During(self.after)
