"""The one device mesh. Seeds are spread over it first, and large batches over the devices left."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from costa_jax.trees import PyTree

EVERYWHERE = PartitionSpec()
BY_SEED = PartitionSpec("seed")
_AXES = "copy", "seed", "row"
BY_LOGGED_ROW = PartitionSpec(None, _AXES)  # Of logs [task, row] that are dealt among all devices.


def make_mesh(seeds: int, most_shares: int, every_device: bool = False) -> Mesh:
    """A mesh for training, which splits one seed's batch among at most `most_shares` devices.

    Seeds never communicate, so they get as many devices as they can. Spare devices stay idle on one
    host. With several hosts or `every_device`, all take part, and spare ones repeat the work.
    """
    devices = jax.devices()
    by_seed = math.gcd(seeds, len(devices))
    each = len(devices) // by_seed
    shares = max(x for x in range(1, each + 1) if each % x == 0 and x <= max(most_shares, 1))
    grid = np.reshape(devices, (-1, by_seed, shares))
    return _mesh(grid if every_device or jax.process_count() > 1 else grid[:1])


def _mesh(devices: Any) -> Mesh:
    grid = np.array(devices, ndmin=3)
    return Mesh(grid, _AXES, axis_types=(AxisType.Auto,) * 3)


def place(tree: PyTree, mesh: Mesh, spec: PartitionSpec = EVERYWHERE) -> PyTree:
    """Put arrays on the mesh without sending them. Every host has a copy, or else its own rows."""

    def placed(x: Any) -> Array:
        if is_dealt(x):
            own = [shard.data for shard in x.addressable_shards]
            sharding = NamedSharding(mesh, BY_LOGGED_ROW)
            return jax.make_array_from_single_device_arrays(x.shape, sharding, own)
        whole = x.addressable_data(0) if isinstance(x, Array) else x
        return jax.make_array_from_callback(
            x.shape, NamedSharding(mesh, spec), lambda at: whole[at]
        )

    return jax.tree.map(placed, tree)


def is_dealt(array: Any) -> bool:
    return isinstance(array, Array) and not array.is_fully_replicated


def place_here(tree: PyTree, on_one_device: bool = False) -> PyTree:
    """A copy on each of this host's devices, which `by_device` then shares its work among."""
    if on_one_device:
        return jax.device_put(tree, jax.local_devices()[0])
    return jax.device_put(tree, NamedSharding(_mesh(jax.local_devices()), EVERYWHERE))


def of(array: Array) -> AbstractMesh:
    """In compiled code, the mesh that an argument was placed on. It is empty if there is none."""
    return jax.typeof(array).sharding.mesh


def lay_out(tree: PyTree, spec: PartitionSpec, like: Array) -> PyTree:
    """In compiled code, lay arrays out on the same mesh as `like`."""
    if of(like).size <= 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(of(like), spec))


def by_row(axes: int) -> PartitionSpec:
    """A partition of the last of `axes` axes over the mesh's `row` axis."""
    return PartitionSpec(*[None] * (axes - 1), "row")


def by_device(
    function: Callable[..., PyTree], *inputs: PyTree, like: Array, axis: int = 0
) -> PyTree:
    """In compiled code, `function(*inputs)`, with each device of `like` taking a share of `axis`.

    Devices exchange nothing meanwhile, so each leaves a loop as soon as its own rows are done.
    """
    devices = of(like).size
    if devices <= 1:
        return function(*inputs)
    rows = jax.tree.leaves(inputs)[0].shape[axis]
    before = (slice(None),) * axis
    padded = np.arange(math.ceil(rows / devices) * devices) % rows
    spec = by_row(axis + 1)
    shared = jax.shard_map(function, mesh=of(like), in_specs=spec, out_specs=spec, check_vma=False)
    outputs = shared(*jax.tree.map(lambda x: x[*before, padded], inputs))
    return jax.tree.map(lambda x: x[*before, :rows], outputs)
