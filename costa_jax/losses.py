"""The losses of offline training, as pure functions of arrays."""

from costa_jax.nets.cost_distribution import cost_classification_loss
from costa_jax.train.context_losses import (
    contrastive_loss,
    info_nce_loss,
    metric_loss,
    saturation_loss,
)
from costa_jax.train.cvae import cvae_loss
from costa_jax.train.learners.actor_critic import bellman_loss
from costa_jax.train.learners.conservative import conservative_loss
from costa_jax.train.learners.cpq import ood_loss
from costa_jax.train.learners.iql import awr_loss, expectile_loss

__all__ = [
    "awr_loss",
    "bellman_loss",
    "conservative_loss",
    "contrastive_loss",
    "cost_classification_loss",
    "cvae_loss",
    "expectile_loss",
    "info_nce_loss",
    "metric_loss",
    "ood_loss",
    "saturation_loss",
]
