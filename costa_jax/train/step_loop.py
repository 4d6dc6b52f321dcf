"""A loop of updates that launches few kernels. Small networks wait on launches, not arithmetic."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from costa_jax.trees import PyTree

_MOST_STEPS_AHEAD = 50
_MOST_NUMBERS_AHEAD = 2**24
_CACHED_NUMBERS = 2**20  # On a CPU, a larger block would leave the cache before its turn.


def loop_steps(
    first: Array,
    stop: Array,
    draw: Callable[[Array], PyTree],
    update: Callable[[Array, PyTree, PyTree], PyTree],
    carry: PyTree,
) -> PyTree:
    """`carry = update(step, carry, draw(step))`, for each step from `first` up to `stop`.

    A block of steps is drawn at once, which takes as many kernels as one step would.
    """
    ahead = steps_ahead(jax.eval_shape(draw, first))
    packed, unpack = _pack(carry)

    def take_block(block: Array, packed: PyTree) -> PyTree:
        start = block * ahead
        drawn = jax.vmap(draw)(start + jnp.arange(ahead))

        def take_step(index: Array, packed: PyTree) -> PyTree:
            own = jax.tree.map(lambda x: x.at[index].get(wrap_negative_indices=False), drawn)
            return _pack(update(start + index, unpack(packed), own))[0]

        low, high = (jnp.clip(x - start, 0, ahead) for x in (first, stop))
        return jax.lax.fori_loop(low, high, take_step, packed)

    # Blocks begin at fixed steps, so that rounding does not depend on where a run resumed.
    blocks = jnp.where(first < stop, -(-stop // ahead), 0)
    return unpack(jax.lax.fori_loop(first // ahead, blocks, take_block, packed))


def steps_ahead(drawn: PyTree) -> int:
    """The length of a block, from the shapes of one step's draw."""
    numbers = sum(math.prod(x.shape) for x in jax.tree.leaves(drawn))
    most = _CACHED_NUMBERS if jax.default_backend() == "cpu" else _MOST_NUMBERS_AHEAD
    return int(np.clip(most // max(numbers, 1), 1, _MOST_STEPS_AHEAD))


def _pack(tree: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """On a GPU, scalars and optimisers' states become one vector of each type.

    XLA then updates all arrays of a shape in one kernel, because they read the same vector.
    Parameters stay apart, or each would have to be copied out for its multiplication.
    """
    if jax.default_backend() != "gpu":
        return tree, lambda tree: tree
    leaves, structure = jax.tree.flatten_with_path(tree)
    groups: dict[str, dict[int, Array]] = {}
    apart = {}
    for index, (path, leaf) in enumerate(leaves):
        if leaf.ndim == 0 or jax.tree_util.GetAttrKey("optimizer_state") in path:
            groups.setdefault(leaf.dtype.name, {})[index] = leaf
        else:
            apart[index] = leaf
    ravelled = [ravel_pytree(groups[name]) for name in sorted(groups)]

    def unpack(packed: PyTree) -> PyTree:
        vectors, found = packed
        for vector, (_, unravel) in zip(vectors, ravelled, strict=True):
            found = found | unravel(vector)
        return jax.tree.unflatten(structure, [found[index] for index in range(len(leaves))])

    return ([vector for vector, _ in ravelled], apart), unpack
