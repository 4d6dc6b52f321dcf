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
from jax import Array
from jax.interpreters import ad

from costa_jax.kernels import cpu_call, mlp_code
from costa_jax.kernels.mlp_code import LEAST_ROWS, Activation
from costa_jax.kernels.primitive import Arrays, Operation, Shapes

_ACTIVATIONS = {jax.nn.relu: "relu", jax.nn.silu: "silu", jnp.tanh: "tanh"}
_LEAST_PRODUCTS = 2**16  # Less work would never repay its compile time.
_FORWARD_ROWS = 128  # Of a unit of work.
_BACKWARD_ROWS = 256  # More, since each unit has its own gradients to be added up.


def serves(inputs: Sequence[Array], weights: Arrays, activation: Activation) -> bool:
    """Whether the kernel can take these inputs [..., feature], and would gain on them."""
    rows = math.prod(jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs)))
    types = list(map(jax.typeof, (*inputs, *weights)))
    return (
        jax.default_backend() == "cpu"
        and jax.config.values["jax_default_matmul_precision"] in (None, "float32", "highest")
        and activation in _ACTIVATIONS
        and jnp.result_type(*inputs, *weights) == weights[0].dtype == jnp.float32
        and all(x.sharding.mesh.size <= 1 for x in types)  # XLA cannot split it among devices.
        and isinstance(rows, int)  # An export's may be a symbol.
        and rows >= LEAST_ROWS
        and rows * sum(x.size for x in weights) >= _LEAST_PRODUCTS
    )


def apply(
    inputs: Sequence[Array], weights: Arrays, activation: Activation, activated: int
) -> Array:
    """The output [..., feature] for the inputs side by side, whose leading axes broadcast.

    `weights` are each layer's kernel and bias in turn. The first so many layers are `activated`.
    """
    leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs))
    parts = [jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in inputs]
    rows = jnp.concatenate(parts, -1, jnp.float32).reshape(1, math.prod(leading), -1)
    (output,) = _Forward(activation, activated)(rows, *(x[None] for x in weights))
    return output.reshape(*leading, -1)


@dataclass(frozen=True)
class _Forward(Operation):
    """Its operands are the input [member, row, feature] and the weights [member, ...].

    With `residuals`, the output is followed by each hidden layer's and by each activation's slope.
    """

    activation: Activation
    activated: int
    residuals: bool = False
    broadcasts = True

    def plain(self, *operands: Array) -> Arrays:
        below, *weights = (jnp.broadcast_to(x, (_members(operands), *x.shape[1:])) for x in operands)
        outputs, slopes = [], []
        for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
            below = below @ kernel + bias[:, None]
            if len(outputs) < self.activated:
                below, slope = jax.jvp(self.activation, [below], [jnp.ones_like(below)])
                slopes.append(slope)
            outputs.append(below)
        return self._results([*outputs, *slopes], len(outputs))

    def shapes(self, *operands: Any) -> Shapes:
        return self._results(self._buffers(operands), len(operands) // 2)

    def flops(self, *operands: Any) -> int:
        return sum(_flops(operands, operands[1::2]))

    def launch(self, *operands: Array) -> Arrays:
        widths = _widths(operands)
        settings = widths, self.activation, self.activated, self.residuals
        identity = "forward", widths, _ACTIVATIONS[self.activation], *settings[2:]
        write = functools.partial(mlp_code.forward, *settings)
        results = _call(identity, write, self._buffers(operands), operands, _FORWARD_ROWS)
        return self._results(results, len(widths) - 1)

    def jvp(self, operands: Arrays, tangents: dict[int, Array]) -> tuple[Arrays, Arrays]:
        if self.residuals:
            return super().jvp(operands, tangents)
        output, *residuals = replace(self, residuals=True)(*operands)
        linear = _Tangent(self, len(operands), tuple(tangents))
        return [output], linear(*operands, *residuals, *tangents.values())

    def _buffers(self, operands: Sequence[Any]) -> Shapes:
        widths = _widths(operands)[1:]
        widths += widths[: self.activated * self.residuals]
        return [(_members(operands), operands[0].shape[1], width) for width in widths]

    def _results(self, buffers: Sequence[Any], layers: int) -> list[Any]:
        output, *hidden = buffers[layers - 1], *buffers[: layers - 1]
        return [output, *hidden, *buffers[layers:]] if self.residuals else [output]


@dataclass(frozen=True)
class _Tangent(Operation):
    """The output's tangent. It is there to be transposed, and forward mode takes its plain form.

    Its operands are those of `forward`, the residuals, and the tangents of the `varied` operands.
    """

    forward: _Forward
    count: int  # Of the forward pass's operands.
    varied: tuple[int, ...]
    broadcasts = True

    def plain(self, *operands: Array) -> Arrays:
        tangents = dict(zip(self.varied, operands[-len(self.varied) :], strict=True))
        members = _members(operands)
        whole = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (members, *x.shape[1:])),
            (operands[: self.count], tangents),
        )
        return Operation.jvp(self.forward, *whole)[1]

    launch = plain

    def shapes(self, *operands: Any) -> Shapes:
        return [(_members(operands), *self.forward.shapes(*operands[: self.count])[0][1:])]

    def transpose(self, cotangents: Arrays, *operands: Any) -> Sequence[Array | None]:
        known, tangents = operands[: -len(self.varied)], operands[-len(self.varied) :]
        backward = _Backward(self.forward, self.count, weights_too=self.varied != (0,))
        error, *gradients = backward(*cotangents, *known)
        # Left to XLA, the input's gradient is dropped if nothing reads it.
        gradients.insert(0, error @ known[1].mT if 0 in self.varied else error)
        found = [
            _summed_like(gradients[index], x.aval) if ad.is_undefined_primal(x) else None
            for index, x in zip(self.varied, tangents, strict=True)
        ]
        return [None] * len(known) + found


@dataclass(frozen=True)
class _Backward(Operation):
    """From the output's gradient, the operands of `forward` and the residuals, to gradients.

    The first is that of the first layer's output, before its activation. The weights' follow.
    """

    forward: _Forward
    count: int
    weights_too: bool
    broadcasts = True

    def plain(self, *operands: Array) -> Arrays:
        # A bias for each row has the gradient of the first layer's output.
        above, rows, *weights = (
            jnp.broadcast_to(x, (_members(operands), *x.shape[1:]))
            for x in operands[: 1 + self.count]
        )
        identity = jnp.eye(weights[0].shape[-1])[None]

        def shifted(shift: Array, kernel: Array, *rest: Array) -> Array:
            return self.forward.plain(rows @ kernel + shift, identity, *rest)[0]

        zeros = jnp.zeros(self.shapes(*operands)[0])
        return jax.vjp(shifted, zeros, *weights)[1](above)[: 1 + self.weights_too * len(weights)]

    def shapes(self, *operands: Any) -> Shapes:
        _, rows, *weights = operands[: 1 + self.count]
        shapes = [(rows.shape[1], weights[1].shape[1])]
        shapes += [x.shape[1:] for x in weights if self.weights_too]
        return [(_members(operands), *shape) for shape in shapes]

    def flops(self, *operands: Any) -> int:
        by_layer = _flops(operands, operands[2 : 1 + self.count : 2])
        return sum(by_layer[1:]) + self.weights_too * sum(by_layer)

    def launch(self, *operands: Array) -> Arrays:
        error, rows, *weights = operands[: 1 + self.count]
        widths = _widths([rows, *weights])
        layers = len(widths) - 1
        residuals = operands[1 + self.count :]
        hidden, slopes = residuals[: layers - 1], residuals[layers - 1 :]
        members = _members(operands)
        if len(slopes) == layers:
            error *= slopes[-1]
        error = jnp.broadcast_to(error, (members, *error.shape[1:]))
        links = [x for pair in zip(slopes, (x.mT for x in weights[2::2]), strict=False) for x in pair]
        units = _units(rows, _BACKWARD_ROWS)
        shapes = [(members, rows.shape[1], width) for width in widths[1:-1]]
        shapes += [(members, units, *x.shape[1:]) for x in weights if self.weights_too]
        if not shapes:
            return [error]
        write = functools.partial(mlp_code.backward, widths, self.weights_too)
        identity = "backward", widths, self.weights_too
        results = _call(identity, write, shapes, [error, rows, *hidden, *links], _BACKWARD_ROWS)
        first_error = results[0] if layers > 1 else error
        return [first_error, *(sum(jnp.unstack(x, axis=1)) for x in results[layers - 1 :])]


def _call(
    identity: Any, write: Callable[[], str], shapes: Shapes, operands: Arrays, most_rows: int
) -> Arrays:
    name = cpu_call.register(repr(identity).encode(), write)
    units = _units(operands[0], most_rows)
    sizes = operands[0].shape[1], units, *map(len, operands)
    return cpu_call.call(name, shapes, operands, _members(operands) * units, *sizes)


def _units(rows: Array, most_rows: int) -> int:
    """For each member. It does not depend on the cores, so neither does rounding."""
    return math.ceil(rows.shape[1] / most_rows)


def _members(operands: Sequence[Any]) -> int:
    return jnp.broadcast_shapes(*(x.shape[:1] for x in operands))[0]


def _flops(operands: Sequence[Any], kernels: Sequence[Any]) -> list[int]:
    rows = _members(operands) * operands[0].shape[1]
    return [2 * rows * math.prod(kernel.shape[1:]) for kernel in kernels]


def _widths(operands: Sequence[Any]) -> list[int]:
    return [x.shape[-1] for x in operands[::2]]


def _summed_like(gradient: Array, operand: Any) -> Array:
    return gradient if len(gradient) == operand.shape[0] else gradient.sum(0, keepdims=True)
