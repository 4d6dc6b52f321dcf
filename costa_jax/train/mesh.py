"""The one device mesh. Seeds are spread over it first, and batches over the devices left."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

EVERYWHERE = PartitionSpec()
BY_SEED = PartitionSpec("seed")


def make_mesh(seeds: int = 1) -> Mesh:
    """A mesh of every host's devices. Seeds never communicate, so they get as many as they can."""
    devices = np.reshape(jax.devices(), (math.gcd(seeds, jax.device_count()), -1))
    return Mesh(devices, ("seed", "row"), axis_types=(AxisType.Auto,) * 2)


def place(tree: Any, mesh: Mesh, spec: PartitionSpec = EVERYWHERE) -> Any:
    """Put arrays of which every host has the same copy on the mesh, without sending them."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, lambda index: x[index]), tree
    )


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
