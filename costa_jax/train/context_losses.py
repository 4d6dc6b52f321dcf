"""The losses that shape the space of contexts. Embeddings are [task, context, size].

The metric loss is FOCAL's (Li, Yang and Luo, 2021), the contrastive loss is COSTA's, and InfoNCE is
as in CORRO (Yuan and Lu, 2022).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def metric_loss(contexts: Array) -> Array:
    """FOCAL's loss: draw one task's contexts together, and push different tasks' apart.

    Args:
        contexts: Embeddings [task, context, size].

    Returns:
        The mean distance within tasks plus the mean inverse distance between tasks.
    """
    distance, same_task = _pairs(contexts, contexts)
    once = np.triu(np.ones_like(same_task), k=1)
    return _mean(_near(distance), once & same_task) + _mean(_far(distance), once & ~same_task)


def contrastive_loss(anchors: Array, positives: Array, negatives: Array) -> Array:
    """COSTA's loss: make a context follow the costs, and not the states that were visited.

    Args:
        anchors: Embeddings [task, context, size] of each task's logged transitions.
        positives: Embeddings of the same shape, of another task's states with this task's costs.
        negatives: Embeddings of the same shape, of the anchors' states with another task's costs.

    Returns:
        A scalar that falls as anchors approach their positives and leave their negatives.
    """
    to_positive, same_task = _pairs(anchors, positives)
    to_negative, _ = _pairs(anchors, negatives)
    among_positives, _ = _pairs(positives, positives)
    pull = (_mean(_near(to_positive), same_task) + _mean(_near(among_positives), same_task)) / 2
    push = jnp.where(same_task, _far(to_negative), 1 / jnp.sqrt(among_positives + 1e-5)).mean()
    return pull + push


def saturation_loss(contexts: Array) -> Array:
    """Keep contexts away from ±1, where their tanh passes no gradient.

    The metric loss alone saturates them on whatever tells the tasks apart first, which is the
    states. The contrastive loss could not undo that.

    Args:
        contexts: Embeddings [..., size], after their tanh.

    Returns:
        Their mean square before the tanh.
    """
    return jnp.mean(jnp.arctanh(0.999999 * contexts) ** 2)


def info_nce_loss(codes: Array, temperature: float) -> Array:
    """CORRO's loss: each transition must pick out one of its own task's from the other tasks'.

    Args:
        codes: Embeddings [task, context, transition, size] of single transitions.
        temperature: The divisor of their dot products.

    Returns:
        The mean InfoNCE loss.
    """
    others = jnp.roll(codes, 1, axis=1)
    positive = jnp.sum(codes * others, axis=-1) / temperature
    logits = jnp.einsum("tcis,ucjs->tciuj", codes, others) / temperature
    other_task = ~np.eye(len(codes), dtype=bool)[:, None, None, :, None]
    negatives = jax.nn.logsumexp(logits, axis=(-2, -1), where=other_task)
    return jax.nn.softplus(negatives - positive).mean()


def _pairs(left: Array, right: Array) -> tuple[Array, np.ndarray]:
    """The mean squared difference of every pair, and whether the pair shares a task."""
    tasks, contexts, size = left.shape
    task = np.repeat(np.arange(tasks), contexts)
    difference = left.reshape(-1, 1, size) - right.reshape(1, -1, size)
    return jnp.mean(difference**2, axis=-1), task[:, None] == task


def _near(distance: Array) -> Array:
    return jnp.sqrt(distance + 1e-3)


def _far(distance: Array) -> Array:
    return 1 / (jnp.sqrt(distance + 1e-7) + 0.1)


def _mean(values: Array, chosen: np.ndarray) -> Array:
    return jnp.sum(values, where=chosen) / max(chosen.sum(), 1)
