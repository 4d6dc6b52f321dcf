"""A replay buffer on the device."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax import prng
from costa_jax.datasets.fields import MOST_GIB
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError


class Buffer(NamedTuple):
    rows: Any  # A pytree [capacity, ...].
    seen: Array  # How many rows it was ever given.

    @classmethod
    def empty(cls, row: Any, capacity: int) -> Self:
        """Room for rows like this one."""
        gib = capacity * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(row)) / 2**30
        if gib > MOST_GIB:
            raise InputError(
                f"a buffer of {capacity:,} steps would take {gib:,.0f} GiB; "
                f"the limit is {MOST_GIB} GiB, so set a smaller one"
            )
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)
        return cls(rows, jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    @property
    def size(self) -> Array:
        return jnp.minimum(self.seen, self.capacity)

    def add(self, rows: Any, valid: Array, reservoir_key: Array | None = None) -> "Buffer":
        """Store the valid rows, in order, over the oldest ones.

        With a key it is a reservoir: every row that it has seen is as likely to be kept.
        """
        rows = jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[valid.ndim :]), rows)
        number = self.seen + jnp.cumsum(valid) - 1
        slot = number % self.capacity
        if reservoir_key is not None:
            drawn = prng.randint(reservoir_key, number.shape, 0, number + 1)
            slot = jnp.where(number < self.capacity, number, drawn)
        slot = _last_claims(jnp.where(valid.ravel(), slot, self.capacity), self.capacity)
        stored = jax.tree.map(lambda old, new: old.at[slot].set(new, mode="drop"), self.rows, rows)
        return Buffer(stored, self.seen + valid.sum())

    def take(self, slots: Array) -> Any:
        return jax.tree.map(lambda x: x[slots], self.rows)

    def sample(self, key: Array, *shape: int) -> Any:
        return self.take(prng.randint(key, shape, 0, self.size))


def storable(steps: Transition) -> Transition:
    """A checkpoint holds finite numbers alone, and an environment without costs gives NaN."""
    return steps._replace(cost=jnp.nan_to_num(steps.cost))


def _last_claims(slot: Array, nowhere: int) -> Array:
    """A scatter does not say which of two writes to one slot wins, so only the last is made."""
    order = jnp.argsort(slot, stable=True)
    is_last = jnp.append(slot[order][1:] != slot[order][:-1], True)
    return slot.at[order].set(jnp.where(is_last, slot[order], nowhere))
