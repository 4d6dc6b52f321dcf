"""The conservative term, which keeps a critic from favouring actions that the data lacks."""

import jax
from jax import Array


def conservative_gap(proposed: Array, logged: Array) -> Array:
    """How far values of proposals [kind, ...] stand above those of the logged actions.

    As published, the soft maximum is over the kinds of proposal only, with no density correction.
    """
    return jax.nn.logsumexp(proposed, axis=0).mean() - logged.mean()
