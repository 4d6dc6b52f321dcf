"""A trained policy as a pure function."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.datasets.limit import Limit
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.errors import InputError
from costa_jax.train.learners.budget import Budget
from costa_jax.train.learners.learner import Learner
from costa_jax.trees import PyTree


class Policy(struct.PyTreeNode, eq=False):  # So that `jit` can hash it.
    """A pure function that works under `jit`, `vmap` and `grad`, and a pytree of its parameters.

    Attributes:
        learner: The learner whose `act` it calls.
        state: That learner's state, which holds the parameters.
        normalizer: The mean and variance that scale observations.
        limit: The cost limit to keep.
        budget: Appends the remaining cost budget to observations, or is None.
        boldness: The default level.
        origin: An offset [obs] that is subtracted from observations in float64, or empty.
    """

    learner: Learner
    state: PyTree
    normalizer: Standardizer
    limit: Limit
    budget: Budget | None
    boldness: ArrayLike = 0.0
    origin: tuple[float, ...] = struct.field(pytree_node=False, default=())

    def __call__(
        self,
        obs: ArrayLike,
        context: ArrayLike,
        boldness: ArrayLike | None = None,
        spent: ArrayLike = 0.0,
        noise: Array | None = None,
    ) -> Array:
        """Compute actions.

        Args:
            obs: Observations [..., obs], in the logs' units.
            context: Contexts [..., size], such as a row of `run.contexts`.
            boldness: The level [...]. By default, the one that is meant for the run's limit.
            spent: The episode's cost so far. Only `policy.budget_in_state` reads it.
            noise: Gaussian noise [..., action], to explore with.

        Returns:
            Actions [..., action] in [-1, 1]. A discrete one is 1 at its choice, and else -1.
        """
        scaled = self.normalizer.scale(self._from_origin(obs))
        if self.budget is not None:
            scaled = self.budget.append(scaled, self.limit.load(jnp.asarray(spent)))
        boldness = self.boldness if boldness is None else boldness
        action = self.learner.act(self.state, scaled, jnp.asarray(context), boldness, noise)
        return self.learner.problem.playable(action)

    def _from_origin(self, obs: ArrayLike) -> Array:
        if not self.origin:
            return jnp.asarray(obs, jnp.float32)
        obs = obs if isinstance(obs, jax.Array) else np.asarray(obs)
        if obs.dtype != np.float64:
            raise InputError(
                "float32 cannot resolve this run's observations; give them as float64, which "
                "under jit needs jax.enable_x64"
            )
        return jnp.asarray((obs - np.array(self.origin)).astype(np.float32))
