"""CQL's term, which keeps a critic from favouring actions that the data lacks.

Kumar et al., "Conservative Q-Learning for Offline Reinforcement Learning", 2020.
"""

import jax
from jax import Array


def conservative_loss(proposed: Array, logged: Array) -> Array:
    """CQL's penalty on a critic that favours actions which the data lacks.

    Args:
        proposed: Q [proposal, kind, ...] of sampled actions. A kind is one way to sample them.
        logged: Q [...] of the logged actions.

    Returns:
        The mean log-sum-exp of `proposed` over the kinds, less the mean of `logged`.
    """
    return proposed_value(proposed) - logged.mean()


def proposed_value(values: Array, temperature: float = 1.0) -> Array:
    """The mean over values [proposal, kind, ...] of their log-sum-exp over the kinds."""
    return temperature * jax.nn.logsumexp(values / temperature, axis=1).mean()
