"""The building blocks of every network."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

Params = Any


def join(*parts: Array) -> Array:
    """Concatenate features, broadcasting the leading axes."""
    leading = jnp.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return jnp.concatenate([jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in parts], axis=-1)


class Net(nn.Module):
    """A module without mutable state, whose `apply` therefore returns its output alone."""

    if TYPE_CHECKING:

        def apply(self, *inputs: Any, **options: Any) -> Any: ...


class Mlp(Net):
    """Activated hidden layers, then a linear layer if there is an `output_size`."""

    hidden: tuple[int, ...]
    output_size: int | None = None
    activation: Callable[[Array], Array] = nn.relu
    output_scale: float = 1.0  # Of the last layer's initial weights.

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        x = join(*inputs)
        for index, width in enumerate(self.hidden):
            x = self.activation(nn.Dense(width, name=f"layer_{index}")(x))
        if self.output_size is None:
            return x
        init = nn.initializers.variance_scaling(self.output_scale**2, "fan_in", "truncated_normal")
        return nn.Dense(self.output_size, kernel_init=init, name=f"layer_{len(self.hidden)}")(x)


class Ensemble(Net):
    """Independent scalar networks on the same inputs. Returns [member, ...]."""

    hidden: tuple[int, ...]
    members: int
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        stacked = nn.vmap(
            Mlp,
            in_axes=None,
            axis_size=self.members,
            variable_axes={"params": 0},
            split_rngs={"params": True},
        )
        return stacked(self.hidden, 1, self.activation, name="members")(join(*inputs))[..., 0]
