"""Proximal policy optimisation (Schulman et al., 2017), for any policy and value function."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable, piecewise, scan_epochs


class Samples(NamedTuple):
    """Steps [row, ...] that the policy took before the update. A row may be a whole episode."""

    obs: Any
    action: Array
    log_prob: Array
    advantage: Array
    value_target: Array


class Terms(NamedTuple):
    """What the networks now make of each sample."""

    log_prob: Array
    entropy: Array
    value_loss: Array


def clipped_surrogate(ratio: Array, advantage: Array, clip: float) -> Array:
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


@dataclass(frozen=True)
class Ppo:
    """A `model` is one `Trainable` or a tree of them, and `optimizer` is a tree of that shape."""

    evaluate: Callable[[Params, Samples], Terms]
    optimizer: Any
    epochs: int
    minibatches: int
    clip: float = 0.2
    entropy_weight: float = 0.0
    value_weight: float = 1.0
    standardize: bool = False  # The advantages, within each minibatch.
    transform_entropy: Callable[[Array], Array] = jnp.asarray
    row_by_row: bool = False  # Long rows then stay in a CPU's cache.

    def loss(self, params: Params, weighted: tuple[Samples, Array]) -> tuple[Array, Metrics]:
        """The mean of c₁ · value loss - min(rA, clip(r) A) - c₂ · entropy, under the weights."""
        batch, weight = weighted
        log_prob, entropy, value_loss = self.evaluate(params, batch)
        log_ratio = jnp.where(weight, log_prob - batch.log_prob, 0)
        ratio = jnp.exp(log_ratio)
        terms = {
            "policy_loss": -clipped_surrogate(ratio, batch.advantage, self.clip),
            "value_loss": value_loss,
            "entropy_bonus": self.entropy_weight * self.transform_entropy(entropy),
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,
        }
        mean = {name: jnp.mean(weight * x) for name, x in terms.items()}
        loss = self.value_weight * mean["value_loss"] + mean["policy_loss"] - mean["entropy_bonus"]
        return loss, mean

    def step(self, model: Any, batch: Samples, valid: Array) -> tuple[Any, dict[str, Any]]:
        """One gradient step on the valid samples. Each `Trainable` has a `gradient_norm`."""
        if self.standardize:
            centred = batch.advantage - batch.advantage.mean(where=valid)
            batch = batch._replace(advantage=centred / (centred.std(where=valid) + 1e-8))
        weight = valid * valid.size / jnp.maximum(valid.sum(), 1)
        loss = functools.partial(piecewise, self.loss) if self.row_by_row else self.loss
        params = _map_trainables(lambda x: x.params, model)
        grads, metrics = jax.grad(loss, has_aux=True)(params, (batch, weight))
        norms = _map_trainables(lambda _, x: optax.tree.norm(x), model, grads)
        model = _map_trainables(Trainable.step, model, grads, self.optimizer)
        return model, metrics | {"gradient_norm": norms}

    def update(
        self, model: Any, samples: Samples, valid: Array, key: Array
    ) -> tuple[Any, dict[str, Any]]:
        """Epochs of steps on shuffled rows. The metrics are [step]."""

        def step(model: Any, batch: tuple[Samples, Array]) -> tuple[Any, dict[str, Any]]:
            return self.step(model, *batch)

        return scan_epochs(step, model, (samples, valid), key, self.epochs, self.minibatches)


def _map_trainables(function: Callable[..., Any], model: Any, *others: Any) -> Any:
    return jax.tree.map(function, model, *others, is_leaf=lambda x: isinstance(x, Trainable))
