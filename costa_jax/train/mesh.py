"""The one device mesh. Seeds are spread over it first, and large batches over the devices left."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

EVERYWHERE = PartitionSpec()
BY_SEED = PartitionSpec("seed")


def make_mesh(seeds: int, most_shares: int) -> Mesh:
    """A mesh for training, on which a seed's batch is split into at most so many shares.

    Seeds never communicate, so they get as many devices as they can. Any devices left over rest,
    unless there are several hosts. Each must take part, so theirs repeat the others' work.
    """
    devices = jax.devices()
    by_seed = math.gcd(seeds, len(devices))
    each = len(devices) // by_seed
    shares = max(x for x in range(1, each + 1) if each % x == 0 and x <= max(most_shares, 1))
    grid = np.reshape(devices, (-1, by_seed, shares))
    return _mesh(grid if jax.process_count() > 1 else grid[:1])


def _mesh(devices: Any) -> Mesh:
    grid = np.array(devices, ndmin=3)
    return Mesh(grid, ("copy", "seed", "row"), axis_types=(AxisType.Auto,) * 3)


def place(tree: Any, mesh: Mesh, spec: PartitionSpec = EVERYWHERE) -> Any:
    """Put arrays of which every host has the same copy on the mesh, without sending them."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, lambda index: x[index]), tree
    )


def place_here(tree: Any, on_one_device: bool = False) -> Any:
    """A copy on each of this host's devices, which `by_device` then shares its work among."""
    if on_one_device:
        return jax.device_put(tree, jax.local_devices()[0])
    return jax.device_put(tree, NamedSharding(_mesh(jax.local_devices()), EVERYWHERE))


def of(array: Array) -> AbstractMesh:
    """In compiled code, the mesh that an argument was placed on. It is empty if there is none."""
    return jax.typeof(array).sharding.mesh


def lay_out(tree: Any, spec: PartitionSpec, like: Array) -> Any:
    """In compiled code, lay arrays out on the same mesh as `like`."""
    if of(like).size <= 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(of(like), spec))


def by_row(axes: int) -> PartitionSpec:
    """Spread the last of so many axes."""
    return PartitionSpec(*[None] * (axes - 1), "row")


def by_device(function: Callable[..., Any], *inputs: Any, like: Array, axis: int = 0) -> Any:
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
