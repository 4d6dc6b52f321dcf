"""A constraint that the user states as a function of a step."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.errors import InputError
from costa_jax.scripts import describe_error, run_script

# From (obs, next_obs) or (obs, action, next_obs) to a step's cost, or whether it has any. All are
# in the logs' units, and JAX traces it.
Constraint = Callable[..., ArrayLike]


def read_constraint(path: Path) -> Constraint:
    if not callable(constraint := run_script(path).get("constraint")):
        raise InputError(f"{path} must define the function constraint(obs, action, next_obs)")
    return constraint


@dataclass(frozen=True)
class Stated:
    constraint: Constraint
    origin: tuple[float, ...]  # [obs]; what the run subtracts from observations.

    def forbids(self, quantities: Array) -> Array:
        """Whether it gives each of some steps [row, quantity] a cost, or NaN."""
        return ~jnp.all(self._costs(quantities) <= 0, axis=-1)

    def check(self, quantities: Array) -> None:
        """Try it on logged steps."""
        try:
            costs = np.asarray(self._costs(quantities))
        except Exception as error:  # The function is the user's, and may raise anything.
            raise InputError(
                "the constraint must take (obs, action, next_obs) or (obs, next_obs), use "
                f"jax.numpy, and give a cost; it raised {describe_error(error)}"
            ) from error
        if not (costs >= 0).all():
            raise InputError(
                "the constraint gives NaN or a negative cost for some steps; "
                "give a cost from 0, or True or False"
            )

    def _costs(self, quantities: Array) -> Array:
        size, is_far = len(self.origin), any(self.origin)
        parameters = inspect.signature(self.constraint).parameters.values()
        takes_action = (
            sum(x.default is x.empty and x.kind < x.VAR_POSITIONAL for x in parameters) == 3
        )

        def costs(values: Array, changes: Array) -> Array:
            next_obs = values[:size] + np.array(self.origin)
            step = next_obs - changes[:size], *[values[size:]] * takes_action, next_obs
            return jnp.hstack(jax.tree.leaves(self.constraint(*step)), dtype=np.float32)

        with jax.enable_x64(is_far):
            wide = quantities.astype(np.float64 if is_far else np.float32)
            return jax.vmap(costs)(*jnp.split(wide, 2, axis=-1))
