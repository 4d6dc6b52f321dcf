"""Conditions on a step's *quantities*: its next observation, its controls, and their changes.

A condition reads two quantities u and v. With x = a (u - centre_u) and y = b (v - centre_v), its
value is x + y, the norm of (x, y), minus that norm, or x y. A step costs where that exceeds its
bound. So it can be a bound, a band, a sum, a speed, a power or a region. Two further forms read
every quantity from u to v, as the columns of one vector: a times their total, and their norm.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from costa_jax.constraints.wording import INSIDE, NORM, OUTSIDE, PRODUCT, SUM, TOTAL, UNUSED

_TINY = 1e-30


def quantities(obs: Array, last_control: Array, control: Array, next_obs: Array) -> Array:
    """[..., quantity]"""
    return jnp.concatenate([next_obs, control, next_obs - obs, control - last_control], axis=-1)


class Units(NamedTuple):
    """Sizes [quantity] that the logs give each quantity."""

    spread: Array  # Its deviation.
    stride: Array  # How far it moves in a step. Regions are round in these.
    blur: Array  # The model's error over one step, which bounds a sensor's noise.
    error: Array  # The model's error that later actions cannot correct. Margins are in these.
    effect: Array  # How far a usual change of the action moves it within the step.


class Conditions(NamedTuple):
    """Arrays [..., condition], all of floats. A row of zeros is unused."""

    form: Array
    first: Array  # The index of u.
    second: Array
    a: Array
    b: Array
    centre_u: Array
    centre_v: Array
    bound: Array
    error: Array  # `Units.error` of its value.

    @classmethod
    def of(cls, *fields: ArrayLike) -> Self:
        """A flat list from the leading fields, which broadcast. The others are 0."""
        given = [jnp.float32(x).ravel() for x in jnp.broadcast_arrays(*fields)]
        return cls(*given, *[jnp.zeros_like(given[0])] * (len(cls._fields) - len(given)))

    @classmethod
    def none(cls, *shape: int) -> Self:
        return cls(*jnp.zeros((len(cls._fields), *shape)))

    @classmethod
    def joined(cls, *parts: "Conditions") -> Self:
        return cls(
            *(jnp.concatenate([x.ravel() for x in field]) for field in zip(*parts, strict=True))
        )

    @property
    def used(self) -> Array:
        return self.form != UNUSED

    @property
    def table(self) -> Array:
        """[..., condition, field]"""
        return jnp.stack(self, axis=-1)

    def reads(self, marked: Array) -> Array:
        """Whether each reads one of the `marked` quantities."""
        return self.used & (marked[self.first.astype(int)] | marked[self.second.astype(int)])

    def take(self, index: ArrayLike | slice) -> "Conditions":
        return jax.tree.map(lambda x: x[index], self)

    def value(self, quantities: Array) -> Array:
        """From [..., quantity] to [..., condition]."""
        x, y = self._scaled(quantities)
        norm = jnp.sqrt(x**2 + y**2 + _TINY)
        of_all = jnp.where(self.form == TOTAL, x, jnp.sqrt(self._read(quantities**2)[0] + _TINY))
        return jnp.where(self.form >= TOTAL, of_all, self._by_form(x + y, norm, x * y))

    def excess(self, quantities: Array) -> Array:
        """How far [..., condition] a step is beyond each bound, in errors."""
        excess = (self.value(quantities) - self.bound) / jnp.where(self.used, self.error, 1)
        return jnp.where(self.used, excess, -1e9)

    def size(self, at: Array, sizes: Array) -> Array:
        """How much each value varies near the quantities `at`, if those vary by `sizes`."""
        x, y = self._scaled(at)
        norm = jnp.sqrt(x**2 + y**2 + _TINY)
        u, v = self._read(sizes)
        by_u, by_v = (
            self.a * u * self._by_form(1, x / norm, y),
            self.b * v * self._by_form(1, y / norm, x),
        )
        plain, weighted, weights = (self._read(x**2)[0] for x in (sizes, sizes * at, at))
        of_all = jnp.where(self.form == NORM, weighted / (weights + _TINY), plain)
        return jnp.sqrt(jnp.where(self.form >= TOTAL, of_all, by_u**2 + by_v**2) + _TINY)

    def _read(self, quantities: Array) -> tuple[Array, Array]:
        """u, or a vector's total, and v. A product is quicker than a gather, as is its gradient."""
        index = jnp.arange(quantities.shape[-1])[:, None]
        last = jnp.where(self.form >= TOTAL, self.second, self.first)
        picks = (self.first <= index) & (index <= last), index == self.second
        u, v = (jnp.dot(quantities, jnp.float32(x), precision="highest") for x in picks)
        return u, v

    def _scaled(self, quantities: Array) -> tuple[Array, Array]:
        u, v = self._read(quantities)
        return self.a * (u - self.centre_u), self.b * (v - self.centre_v)

    def _by_form(self, of_sum: ArrayLike, of_norm: Array, of_product: Array) -> Array:
        norms = jnp.float32(self.form == OUTSIDE) - (self.form == INSIDE)
        return (self.form == SUM) * of_sum + norms * of_norm + (self.form == PRODUCT) * of_product
