"""What rules and observations see of a robot."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.errors import InputError

Kind = Literal["sensor", "actuator_force", "contact_force", "site", "body"]
Extras = Mapping[str, Array]


class Reading(NamedTuple):
    """Something that a rule reads by name, at one moment or `during` a step."""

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
    """The model's parts, by the names that it gives them."""

    __slots__ = ()

    def sensor(self, name: str) -> Array:
        """The sensor's numbers, as a vector."""
        return self._read("sensor", name)

    def actuator_force(self, name: str = "") -> Array:
        """An actuator's force before its gear or, without a name, a vector of all actuators'."""
        forces = self._read("actuator_force", name)
        return forces[..., 0] if name and forces.shape[-1] == 1 else forces

    def contact_force(self, name: str) -> Array:
        """The sum [3] of the contact forces on this body, or else geom, in the world's axes."""
        return self._read("contact_force", name)

    def site(self, name: str) -> Frame:
        return self._frame("site", name)

    def body(self, name: str) -> Frame:
        return self._frame("body", name)

    def _frame(self, kind: Kind, name: str) -> Frame:
        return Frame(*jnp.split(self._read(kind, name), [3, 7, 10], axis=-1))

    def _read(self, kind: Kind, name: str) -> Array:
        raise NotImplementedError


class _Basics(NamedTuple):
    qpos: Array
    qvel: Array
    warm_start: Array  # The solver's last acceleration.
    torso: Array


class PhysicsState(_Basics, Readings):
    """One robot between steps. It unpacks as `qpos, qvel, warm_start, torso`."""

    __slots__ = ()
    _extras: Extras = {}  # noqa: RUF012
    _reader: Reader | None = None

    @property
    def act(self) -> Array:
        """The activations of the actuators that have dynamics."""
        return self._extras.get("act", self.qvel[..., :0])

    def _read(self, kind: Kind, name: str, during: bool = False) -> Array:
        reading = Reading(kind, name, during)
        if self._reader is None:
            raise reading.missing()
        return self._reader.read(self._extras, reading)


@jax.tree_util.register_pytree_with_keys_class
class _FullState(PhysicsState):
    """A state with extras, which are leaves of the pytree but not members of the tuple."""

    def _replace(self, **changes: Array) -> PhysicsState:  # type: ignore[override]
        return with_extras(super()._replace(**changes), self._extras, self._reader)

    def tree_flatten_with_keys(self) -> tuple[Iterator[tuple[Any, Any]], Reader | None]:
        keys = map(jax.tree_util.GetAttrKey, (*self._fields, "_extras"))
        return zip(keys, (*self, self._extras), strict=True), self._reader

    @classmethod
    def tree_unflatten(cls, reader: Reader | None, children: Any) -> Self:
        *basics, extras = children
        state = cls(*basics)
        vars(state).update(_extras=extras, _reader=reader)
        return state


def with_extras(state: PhysicsState, extras: Extras, reader: Reader | None) -> PhysicsState:
    """The state with these extras in place of its own. Without any it is a plain tuple."""
    if not extras and reader is None:
        return PhysicsState(*state)
    return _FullState.tree_unflatten(reader, (*state, dict(extras)))


def extras_of(state: PhysicsState) -> Extras:
    return state._extras


class _During(Readings):
    def __init__(self, after: PhysicsState) -> None:
        self._after = after

    def _read(self, kind: Kind, name: str) -> Array:
        return self._after._read(kind, name, during=True)


class Motion(NamedTuple):
    """One step of one robot."""

    before: PhysicsState
    action: Array
    after: PhysicsState

    @property
    def during(self) -> Readings:
        """Readings with a first axis of the substeps, each from that substep's start."""
        return _During(self.after)
