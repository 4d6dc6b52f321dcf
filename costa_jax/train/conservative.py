"""The conservative term, which keeps a critic from favouring actions that the data lacks."""

import jax
from jax import Array


def proposed_value(values: Array, temperature: float = 1.0) -> Array:
    """Of values [proposal, kind, ...]. The term is this, less the logged actions' mean value.

    The soft maximum is over the kinds only, and the mean over the rest.
    """
    return temperature * jax.nn.logsumexp(values / temperature, axis=1).mean()
