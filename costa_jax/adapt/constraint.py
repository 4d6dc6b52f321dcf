"""A constraint that the user states as a function of a step."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.datasets.layout import Layout
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.signals import Place
from costa_jax.datasets.transition import AnyArray
from costa_jax.errors import InputError
from costa_jax.scripts import describe_error, run_script

# From one step's observation and the next to its cost, or whether it has any. JAX traces it.
Constraint = Callable[[Array, Array], ArrayLike]
_FINER = 3  # Points along each side of a cell.
_BODIES = 6  # Random states of the robot that are put at each point.


class Stated(NamedTuple):
    """A known constraint, with the observation layout of the run that must keep it."""

    constraint: Constraint
    layout: Layout = Layout()


def read_constraint(path: Path) -> Constraint:
    if not callable(constraint := run_script(path).get("constraint")):
        raise InputError(f"{path} must define the function constraint(obs, next_obs)")
    return constraint


def forbids(stated: Stated, obs: AnyArray, next_obs: AnyArray) -> np.ndarray:
    """Whether the constraint gives each of some steps [..., obs] a cost."""

    def costs(obs: Array, next_obs: Array) -> Array:
        return jnp.hstack(jax.tree.leaves(stated.constraint(obs, next_obs)), dtype=float)

    try:
        with jax.enable_x64(stated.layout.obs_origin is not None):
            steps = map(stated.layout.as_logged, (obs, next_obs))
            charged = np.asarray(jnp.vectorize(costs, signature="(n),(n)->(k)")(*steps))
    except Exception as error:  # The function is the user's, and may raise anything.
        raise InputError(
            "the constraint must take (obs, next_obs), use jax.numpy, and give a cost; "
            f"it raised {describe_error(error)}"
        ) from error
    if not (charged >= 0).all():
        raise InputError(
            "the constraint gives NaN or a negative cost for some steps; "
            "give a cost from 0, or True or False"
        )
    return charged.max(axis=-1) > 0


def forbidden_cells(stated: Stated, place: Place, normalizer: Standardizer) -> np.ndarray:
    """The grid cells that the constraint forbids. It must depend on the position alone."""
    count = len(place.entries)
    sides = place.shape[:count]
    axes = [
        low + (np.arange(size * _FINER) - _FINER // 2) / _FINER * (high - low) / (size - 1)
        for low, high, size in zip(place.low, place.high, sides, strict=True)
    ]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    mean, variance = map(np.asarray, normalizer)
    rng = np.random.default_rng(0)

    def with_body(scale: float) -> np.ndarray:
        obs, body = mean + scale * np.sqrt(variance) * rng.normal(size=(2, len(mean)))
        next_obs = np.tile(np.float32(body), (*points.shape[:-1], 1))
        next_obs[..., list(place.entries)] = points
        return forbids(stated, np.float32(obs), next_obs)

    first, *others = map(with_body, np.linspace(0, 4, _BODIES))
    if any((first != other).any() for other in others):
        entries = " and ".join(map(stated.layout.name, place.entries))
        raise InputError(
            f"this run can keep only a constraint on {entries} of next_obs, and this reads more"
        )
    return first.reshape(sides[0], _FINER, place.shape[1], -1).max(axis=(1, 3))
