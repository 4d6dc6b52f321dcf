"""The conservative term, which keeps a critic from favouring actions that the data lacks."""

import jax
from jax import Array


def proposed_value(values: Array) -> Array:
    """Of values [proposal, kind, ...]. The term is this, less the logged actions' mean value.

    As published, the soft maximum is over the kinds of proposal only, with no density correction.
    """
    return jax.nn.logsumexp(values, axis=1).mean()
