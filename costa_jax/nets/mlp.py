"""The building blocks of every network.

Between layers, features lead and rows follow. None of a layer's three multiplications then has to
transpose a batch, which on a CPU is a copy.
"""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

Params = Any
Start = tuple[Initializer, Initializer]  # Of a layer's kernel and bias.
XAVIER: Start = (nn.initializers.xavier_uniform(), nn.initializers.zeros)
# From here, hand-written derivatives gain over 10% on a CPU, which is worth losing forward mode.
_WIDE = 256


def uniform(limit: float) -> Initializer:
    """Initial values within ±limit."""
    return lambda key, shape, dtype=None, out_sharding=None: jax.random.uniform(
        key, shape, minval=-limit, maxval=limit
    )


class Net(nn.Module):
    """A module without mutable state, whose `apply` therefore returns its output alone."""

    if TYPE_CHECKING:

        def apply(self, *inputs: Any, **options: Any) -> Any: ...


class _Layer(Net):
    """A linear layer on the concatenation of parts [feature, ...] that broadcast together.

    Each part is multiplied before it is broadcast, so a context is multiplied once for its whole
    batch, and a state once for all the actions that are tried in it.
    """

    width: int
    scale: float = 1.0  # Of the initial weights.
    start: Start | None = None  # In place of those.

    @nn.compact
    def __call__(self, *parts: Array) -> Array:
        init = nn.initializers.variance_scaling(self.scale**2, "fan_in", "truncated_normal")
        kernel_init, bias_init = self.start or (init, nn.initializers.zeros)
        kernel = self.param("kernel", kernel_init, (sum(map(len, parts)), self.width))
        bias = self.param("bias", bias_init, (self.width,))
        blocks = jnp.split(kernel, list(itertools.accumulate(map(len, parts[:-1]))))
        total = jnp.expand_dims(bias, range(1, parts[0].ndim))
        for shape in sorted({part.shape[1:] for part in parts}):
            alike = [pair for pair in zip(blocks, parts, strict=True) if pair[1].shape[1:] == shape]
            block, part = map(jnp.concatenate, zip(*alike, strict=True))
            total += _multiply(block, part)
        return total


def _multiply(kernel: Array, part: Array) -> Array:
    """Sum over the first axis of both."""
    # Flattening keeps a CPU from transposing, but would gather rows that are spread over devices.
    if jax.default_backend() != "cpu" or jax.typeof(part).sharding.mesh.shape.get("row", 1) > 1:
        return jnp.tensordot(kernel, part, (0, 0))
    flat = part.reshape(len(part), -1)
    is_wide = min(kernel.shape) >= _WIDE
    product = _multiply_on_cpu(kernel, flat) if is_wide else jnp.tensordot(kernel, flat, (0, 0))
    return product.reshape(-1, *part.shape[1:])


@jax.custom_vjp
def _multiply_on_cpu(kernel: Array, part: Array) -> Array:
    """XLA's fast CPU kernel takes no transposed left operand, and its other one is half as fast.

    So the barrier makes a real copy, and the gradients are spelt out in the form that it takes.
    """
    return jax.lax.optimization_barrier(kernel.T) @ part


def _gradients(inputs: tuple[Array, Array], above: Array) -> tuple[Array, Array]:
    kernel, part = inputs
    return jnp.inner(part, above), kernel @ above


_multiply_on_cpu.defvjp(lambda *inputs: (_multiply_on_cpu(*inputs), inputs), _gradients)


def _features_first(inputs: tuple[Array, ...]) -> list[Array]:
    axes = max(x.ndim for x in inputs)
    return [jnp.moveaxis(jnp.array(x, ndmin=axes), -1, 0) for x in inputs]


class Linear(_Layer):
    """A linear layer on inputs [..., feature]."""

    def __call__(self, *inputs: Array) -> Array:
        return jnp.moveaxis(super().__call__(*_features_first(inputs)), 0, -1)


class Mlp(Net):
    """Activated hidden layers, then a linear layer if there is an `output_size`.

    The inputs [..., feature] are concatenated, and their leading axes broadcast.
    """

    hidden: tuple[int, ...]
    output_size: int | None = None
    activation: Callable[[Array], Array] = nn.relu
    output_scale: float = 1.0  # Of the last layer's initial weights.
    start: Start | None = None

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        parts = _features_first(inputs)
        for index, width in enumerate(self.hidden):
            layer = _Layer(width, start=self.start, name=f"layer_{index}")
            parts = [self.activation(layer(*parts))]
        if self.output_size is not None:
            name = f"layer_{len(self.hidden)}"
            parts = [_Layer(self.output_size, self.output_scale, self.start, name=name)(*parts)]
        return jnp.moveaxis(parts[0], 0, -1)


class Ensemble(Net):
    """Independent networks on the same inputs. Returns [member, ...], or [member, ..., output]."""

    hidden: tuple[int, ...]
    members: int
    activation: Callable[[Array], Array] = nn.relu
    outputs: int | None = None

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        stacked = nn.vmap(
            Mlp,
            in_axes=None,
            axis_size=self.members,
            variable_axes={"params": 0},
            split_rngs={"params": True},
        )
        outputs = stacked(self.hidden, self.outputs or 1, self.activation, name="members")(*inputs)
        return outputs if self.outputs else outputs[..., 0]
