"""A multilayer perceptron as one kernel for each pass, on a CPU.

XLA makes a pass over memory for each product, bias and activation, and at these widths its products
reach a fraction of what a core can do.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad

from costa_jax.kernels import cpu_call, mlp_code
from costa_jax.kernels.mlp_code import ACTIVATIONS, LEAST_ROWS, MOST_ROWS, Layers
from costa_jax.kernels.primitive import Arrays, Operation, Shapes

Activation = Callable[[Array], Array]
_NAMES = {function: name for name, function in ACTIVATIONS.items()}
_LEAST_PRODUCTS = 2**16  # Less work would never repay its compile time.
_MOST_ADDED = 16
_MOST_FEATURES = 2048  # Of all layers together. A unit then takes 2 MiB of its thread's stack.


def serves(inputs: Arrays, weights: Arrays, activation: Activation) -> bool:
    """Whether the kernel can take these inputs [..., feature], and would gain on them."""
    rows = math.prod(jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs)))
    return (
        cpu_call.takes(*inputs, *weights)
        and jax.config.values["jax_default_matmul_precision"] in (None, "float32", "highest")
        and activation in _NAMES
        and jnp.result_type(*inputs, *weights) == weights[0].dtype == jnp.float32
        and isinstance(rows, int)  # An export's may be a symbol.
        and rows >= LEAST_ROWS
        and rows * sum(x.size for x in weights) >= _LEAST_PRODUCTS
        and len(weights[0]) + sum(map(len, weights[1::2])) <= _MOST_FEATURES
    )


def apply(inputs: Arrays, weights: Arrays, activation: Activation, activated: int) -> Array:
    """The output [..., feature] for the inputs side by side, whose leading axes broadcast.

    `weights` are each layer's kernel and bias in turn. All layers, or all but the last, are
    `activated`.
    """
    leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs))

    def as_rows(x: Array, may_repeat: bool) -> Array:
        """A context's rows stay few, so that its gradient is summed before it is multiplied."""
        x = jnp.array(x, jnp.float32, ndmin=len(leading) + 1)
        own = len(leading)
        while may_repeat and own and x.shape[own - 1] == 1:
            own -= 1
        return jnp.broadcast_to(x, leading[:own] + x.shape[own:]).reshape(1, -1, x.shape[-1])

    parts = [as_rows(x, index > 0) for index, x in enumerate(x for x in inputs if x.size)]
    widths = tuple(map(len, weights[1::2]))
    layers = Layers(tuple(x.shape[-1] for x in parts), widths, _NAMES[activation], activated)
    (output,) = _Forward(layers)(*parts, *(x[None] for x in weights))
    return output.reshape(*leading, -1)


@dataclass(frozen=True)
class _Pass(Operation):
    """Its operands begin with the inputs [member, row, feature] and the weights [member, ...].

    An input with fewer rows than the first stands for each of them repeated.
    """

    layers: Layers
    broadcasts = True

    def _split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """The inputs, the weights, and the other operands."""
        first = len(self.layers.parts)
        second = first + 2 * len(self.layers.widths)
        return operands[:first], operands[first:second], operands[second:]

    def _rows_of(self, operands: Sequence[Any], widths: Sequence[int]) -> list[tuple[int, ...]]:
        return [(_members(operands), operands[0].shape[1], width) for width in widths]

    def _layer_flops(self, operands: Sequence[Any]) -> list[int]:
        rows = _members(operands) * operands[0].shape[1]
        return [2 * rows * math.prod(shape) for shape in self.layers.shapes]

    def _run(self, operands: Arrays, shift: Array | float = 0.0) -> Arrays:
        """The output and each activated layer's sums, for XLA. `shift` is added to the first's."""
        inputs, weights, _ = self._split(_whole(operands))
        below = jnp.concatenate(_repeated(inputs), axis=-1)
        sums: list[Array] = []
        for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
            below = below @ kernel + bias[:, None] + (0.0 if sums else shift)
            if len(sums) < self.layers.activated:
                sums.append(below)
                below = ACTIVATIONS[self.layers.activation](below)
        return [below, *sums]


@dataclass(frozen=True)
class _Forward(_Pass):
    keeps_sums: bool = False  # They then follow the output.

    def plain(self, *operands: Array) -> Arrays:
        return self._run(operands)[: None if self.keeps_sums else 1]

    def shapes(self, *operands: Any) -> Shapes:
        widths = self.layers.widths
        kept = widths[: self.layers.activated * self.keeps_sums]
        return self._rows_of(operands, [widths[-1], *kept])

    def flops(self, *operands: Any) -> int:
        return sum(self._layer_flops(operands))

    def launch(self, *operands: Array) -> Arrays:
        inputs, weights, _ = self._split(operands)
        settings, shapes = (self.layers, self.keeps_sums), self.shapes(*operands)
        return _call(mlp_code.forward, settings, shapes, [*_repeated(inputs), *weights])

    def jvp(self, operands: Arrays, tangents: dict[int, Array]) -> tuple[Arrays, Arrays]:
        if self.keeps_sums:
            return super().jvp(operands, tangents)
        output, *sums = replace(self, keeps_sums=True)(*operands)
        linear = _Tangent(self.layers, varied=tuple(tangents))
        return [output], linear(*operands, *sums, *tangents.values())


@dataclass(frozen=True)
class _Tangent(_Pass):
    """The output's tangent. It is there to be transposed, and forward mode takes its plain form.

    Its other operands are the sums, and the tangents of the `varied` operands.
    """

    varied: tuple[int, ...]

    def plain(self, *operands: Array) -> Arrays:
        inputs, weights, others = self._split(_whole(operands))
        tangents = dict(zip(self.varied, others[self.layers.activated :], strict=True))
        return Operation.jvp(_Forward(self.layers), [*inputs, *weights], tangents)[1]

    launch = plain

    def shapes(self, *operands: Any) -> Shapes:
        return self._rows_of(operands, self.layers.widths[-1:])

    def transpose(self, cotangents: Arrays, *operands: Any) -> Sequence[Array | None]:
        known, tangents = operands[: -len(self.varied)], operands[-len(self.varied) :]
        parts = len(self.layers.parts)
        backward = _Backward(self.layers, min(self.varied) < parts, max(self.varied) >= parts)
        gradients = list(backward(*known, *cotangents))
        error: Any = gradients.pop(0) if backward.of_inputs else None
        blocks = jnp.split(known[parts], np.cumsum(self.layers.parts[:-1], dtype=int), axis=1)

        def gradient(index: int, tangent: Any) -> Array | None:
            if not ad.is_undefined_primal(tangent):
                return None
            if index < parts:  # An input's is left to XLA, which drops it if nothing reads it.
                by_row = error.reshape(len(error), known[index].shape[1], -1, error.shape[-1])
                found = by_row.sum(axis=2) @ blocks[index].mT
            else:
                found = gradients[index - parts]
            return found if len(found) == tangent.aval.shape[0] else found.sum(0, keepdims=True)

        return [None] * len(known) + list(map(gradient, self.varied, tangents))


@dataclass(frozen=True)
class _Backward(_Pass):
    """Its other operands are the sums, and the output's gradient.

    It gives `of_inputs` the gradient of the first layer's sums, and then `of_weights` theirs.
    """

    of_inputs: bool
    of_weights: bool

    def plain(self, *operands: Array) -> Arrays:
        inputs, weights, (*_, above) = self._split(_whole(operands))
        shift = jnp.zeros(self._rows_of(operands, self.layers.widths)[0])
        _, pull_back = jax.vjp(lambda x, *rest: self._run([*inputs, *rest], x)[0], shift, *weights)
        error, *gradients = pull_back(above)
        return [error] * self.of_inputs + gradients * self.of_weights

    def shapes(self, *operands: Any) -> Shapes:
        gradients = [(_members(operands), *x.shape[1:]) for x in self._split(operands)[1]]
        error = self._rows_of(operands, self.layers.widths[:1])
        return error * self.of_inputs + gradients * self.of_weights

    def flops(self, *operands: Any) -> int:
        by_layer = self._layer_flops(operands)
        return sum(by_layer[1:]) + self.of_weights * sum(by_layer)

    def launch(self, *operands: Array) -> Arrays:
        inputs, weights, (*sums, above) = self._split(operands)
        shapes = list(self.shapes(*operands))
        first = int(self.of_inputs)  # From here on, each unit has results of its own to add up.
        shapes[first:] = [(members, _units(above), *rest) for members, *rest in shapes[first:]]
        given = [*_repeated(inputs), above, *sums, *(kernel.mT for kernel in weights[2::2])]
        settings = self.layers, self.of_inputs, self.of_weights
        results = _call(mlp_code.backward, settings, shapes, given)
        return [*results[:first], *map(_total, results[first:])]


def _repeated(inputs: Arrays) -> Arrays:
    return [jnp.repeat(x, inputs[0].shape[1] // x.shape[1], axis=1) for x in inputs]


def _total(shares: Array) -> Array:
    """Over the units. XLA fuses a few additions into whatever reads them, but not a reduction."""
    if shares.shape[1] > _MOST_ADDED:
        return shares.sum(axis=1)
    return functools.reduce(jnp.add, jnp.unstack(shares, axis=1))


def _call(write: Callable[..., str], settings: Any, shapes: Shapes, operands: Arrays) -> Arrays:
    name = cpu_call.register(repr((write.__name__, settings)).encode(), lambda: write(*settings))
    units = _units(operands[0])
    sizes = operands[0].shape[1], units, *map(len, operands)
    return cpu_call.call(name, shapes, operands, shapes[0][0] * units, *sizes)


def _units(rows: Array) -> int:
    """For each member. It does not depend on the cores, so neither does rounding."""
    return math.ceil(rows.shape[1] / MOST_ROWS)


def _members(operands: Sequence[Any]) -> int:
    return jnp.broadcast_shapes(*(x.shape[:1] for x in operands))[0]


def _whole(operands: Arrays) -> Arrays:
    members = _members(operands)
    return [jnp.broadcast_to(x, (members, *x.shape[1:])) for x in operands]
