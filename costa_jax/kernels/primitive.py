"""The JAX primitive through which our kernels take part in `jit`, `vmap` and derivatives."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

Arrays = Sequence[Array]
Shapes = Sequence[tuple[int, ...]]


class Operation:
    """A function of arrays that has a kernel on one platform, and a `plain` form for all else.

    It maps over the first axis of its operands and results.
    """

    platform = "cpu"
    dtype = "float32"  # Of its results.
    broadcasts = False  # Whether an operand's first axis may have length 1, and serve all.

    def __call__(self, *operands: Array) -> Arrays:
        return _KERNEL.bind(*operands, operation=self)

    def plain(self, *operands: Array) -> Arrays:
        raise NotImplementedError

    def launch(self, *operands: Array) -> Arrays:
        raise NotImplementedError

    def shapes(self, *operands: Any) -> Shapes:
        """Those of the results, from operands that may be abstract."""
        raise NotImplementedError

    def flops(self, *operands: Any) -> int:
        """The floating-point operations of its matrix multiplications."""
        return 0

    def batch(self, size: int, stacks: Arrays) -> Arrays:
        """For operands with a further first axis, of this size or of 1. It joins the second."""
        inner = max(x.shape[1] for x in stacks)

        def join(x: Array) -> Array:
            if self.broadcasts and x.shape[:2] == (1, 1):
                return x[0]
            return jax.lax.collapse(jnp.broadcast_to(x, (size, inner, *x.shape[2:])), 0, 2)

        return [x.reshape(size, inner, *x.shape[1:]) for x in self(*map(join, stacks))]

    def jvp(self, operands: Arrays, tangents: dict[int, Array]) -> tuple[Arrays, Arrays]:
        """The results and their tangents. Operands whose tangent is zero have no entry."""

        def of_varied(varied: dict[int, Array]) -> Arrays:
            return list(self.plain(*(varied.get(*pair) for pair in enumerate(operands))))

        return jax.jvp(of_varied, [{x: operands[x] for x in tangents}], [tangents])

    def transpose(self, cotangents: Arrays, *operands: Any) -> Sequence[Array | None]:
        """Only an operation that `jvp` has applied to tangents needs this."""
        raise NotImplementedError


def _abstract(*operands: Any, operation: Operation) -> list[Any]:
    like = operands[0].update(dtype=jnp.dtype(operation.dtype), weak_type=False)
    sharding = like.sharding.update(spec=PartitionSpec())
    return [like.update(shape=shape, sharding=sharding) for shape in operation.shapes(*operands)]


@functools.partial(jax.jit, static_argnums=0)
def _compiled(operation: Operation, *operands: Array) -> Arrays:
    return operation(*operands)


def _eager(*operands: Array, operation: Operation) -> Arrays:
    with jax.disable_jit(False):
        return _compiled(operation, *operands)


def _lower(platform: str | None, context: Any, *operands: Any, operation: Operation) -> Any:
    # An export must run in a process that has not loaded our code.
    exported = context.module_context.lowering_parameters.for_export
    launches = platform == operation.platform and not exported
    return mlir.lower_fun(operation.launch if launches else operation.plain)(context, *operands)


def _batch(operands: Arrays, axes: Sequence[int | None], *, operation: Operation) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    stacks = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = operation.batch(size, stacks)
    return results, [0] * len(results)


def _jvp(operands: Arrays, tangents: Arrays, *, operation: Operation) -> tuple[Arrays, Arrays]:
    varied = {index: x for index, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    return operation.jvp(operands, varied)


def _transpose(cotangents: Arrays, *operands: Any, operation: Operation) -> Any:
    return operation.transpose(list(map(ad.instantiate_zeros, cotangents)), *operands)


_KERNEL = Primitive("costa_kernel")
_KERNEL.multiple_results = True
_KERNEL.def_abstract_eval(_abstract)
_KERNEL.def_impl(_eager)
batching.primitive_batchers[_KERNEL] = _batch
ad.primitive_jvps[_KERNEL] = _jvp
ad.primitive_transposes[_KERNEL] = _transpose
for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(_KERNEL, functools.partial(_lower, _platform), platform=_platform)
