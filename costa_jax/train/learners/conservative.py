"""CQL's term, which keeps a critic from favouring actions that the data lacks.

Kumar et al., "Conservative Q-Learning for Offline Reinforcement Learning", 2020.
"""

import jax
from jax import Array


def conservative_loss(proposed: Array, logged: Array) -> Array:
    """How far Q of proposed actions [proposal, kind, ...] exceeds Q of the logged ones [...]."""
    return proposed_value(proposed) - logged.mean()


def proposed_value(values: Array, temperature: float = 1.0) -> Array:
    """The soft maximum of values [proposal, kind, ...] over the kinds, and its mean."""
    return temperature * jax.nn.logsumexp(values / temperature, axis=1).mean()
