"""The building blocks of every network.

On a CPU, a batch goes through a kernel of ours. Under XLA, features lead and rows follow between
layers, so that none of a layer's three multiplications has to transpose a batch.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

from costa_jax import prng
from costa_jax.kernels import mlp as cpu_kernel

Params = Any
Start = tuple[Initializer, Initializer]  # Of a layer's kernel and bias.
XAVIER: Start = (nn.initializers.xavier_uniform(), nn.initializers.zeros)


def uniform(limit: float) -> Initializer:
    """Initial values within ±limit."""
    return lambda key, shape, dtype=None, out_sharding=None: prng.uniform(
        key, shape, minval=-limit, maxval=limit
    )


class Net(nn.Module):
    """A module without mutable state, whose `apply` therefore returns its output alone."""

    if TYPE_CHECKING:

        def apply(self, *inputs: Any, **options: Any) -> Any: ...

    @nn.nowrap
    def init(self, key: Any, *inputs: Any, **options: Any) -> Params:  # type: ignore[override]
        return super().init(prng.on_kernel(key), *inputs, **options)


class Linear(Net):
    """A linear layer on inputs [..., feature], which are concatenated and broadcast."""

    width: int
    scale: float = 1.0  # Of the initial weights.
    start: Start | None = None  # In place of those.

    def __call__(self, *inputs: Array) -> Array:
        return _through([self], inputs, nn.relu, activated=0)

    @nn.compact
    def weights(self, fan_in: int) -> tuple[Array, Array]:
        init = nn.initializers.variance_scaling(self.scale**2, "fan_in", "truncated_normal")
        kernel_init, bias_init = self.start or (init, nn.initializers.zeros)
        kernel = self.param("kernel", kernel_init, (fan_in, self.width))
        return kernel, self.param("bias", bias_init, (self.width,))


def _through(
    layers: Sequence[Linear],
    inputs: Sequence[Array],
    activation: Callable[[Array], Array],
    activated: int,
) -> Array:
    """The output of these layers, of which the first so many are `activated`."""
    inputs = list(map(jnp.atleast_1d, inputs))
    fan_ins = [sum(x.shape[-1] for x in inputs), *(layer.width for layer in layers)]
    pairs = list(map(Linear.weights, layers, fan_ins))
    weights = list(itertools.chain(*pairs))
    if weights and cpu_kernel.serves(inputs, weights, activation):
        return cpu_kernel.apply(inputs, weights, activation, activated)
    axes = max(x.ndim for x in inputs)
    parts = [jnp.moveaxis(jnp.array(x, ndmin=axes), -1, 0) for x in inputs]
    for index, (kernel, bias) in enumerate(pairs):
        output = _affine(kernel, bias, parts)
        parts = [activation(output) if index < activated else output]
    return jnp.moveaxis(parts[0], 0, -1)


def _affine(kernel: Array, bias: Array, parts: Sequence[Array]) -> Array:
    """Of the concatenation of parts [feature, ...] that broadcast together.

    Each part is multiplied before it is broadcast, so a context is multiplied once for its whole
    batch, and a state once for all the actions that are tried in it.
    """
    if jax.default_backend() == "gpu":  # There, further kernels cost more than further sums.
        rows = jnp.broadcast_shapes(*(part.shape[1:] for part in parts))
        parts = [jnp.concatenate([jnp.broadcast_to(x, (len(x), *rows)) for x in parts])]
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
    return jnp.tensordot(kernel, part.reshape(len(part), -1), (0, 0)).reshape(-1, *part.shape[1:])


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
    def __call__(self, *inputs: Array, head: Linear | None = None) -> Array:
        """`head` is another module's last layer, which then shares this one's kernel."""
        shapes = [(width, 1.0) for width in self.hidden]
        if self.output_size is not None:
            shapes.append((self.output_size, self.output_scale))
        layers = [Linear(*x, self.start, name=f"layer_{index}") for index, x in enumerate(shapes)]
        layers += [head] if head else []
        return _through(layers, inputs, self.activation, len(self.hidden))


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
