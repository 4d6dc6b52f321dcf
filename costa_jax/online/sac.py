"""Soft actor-critic (Haarnoja et al., 2018), and its discrete form (Christodoulou, 2019).

The learner's *parts* are the `actor`, the `critics` and the temperature's `log_alpha`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from costa_jax import prng
from costa_jax.datasets.transition import Transition
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable

PARTS = ("actor", "critics", "log_alpha")
ByPart = dict[str, Any]
# From each part's parameters to each part's gradient, and each part's metrics.
Gradient = Callable[[ByPart], tuple[ByPart, ByPart]]
AnyModels = TypeVar("AnyModels", bound=Any)  # A named tuple with the fields of `Models`.


class Models(NamedTuple):
    actor: Trainable
    critics: Trainable
    targets: Params
    log_alpha: Trainable


class Nets(NamedTuple):
    """A Gaussian policy is squashed by tanh."""

    policy: Callable[[Params, Array], Categorical | Gaussian]
    # Q [critic, row] of (params, obs, action). For None, [critic, row, action] of every action.
    critics: Callable[[Params, Array, Any], Array]


def soft_value(
    policy: Categorical | Gaussian, q: Callable[[Any], Array], alpha: Array, noise: Any
) -> tuple[Array, Array]:
    """V = E[minᵢ Qᵢ(a)] + alpha · H, and the entropy H, both [row].

    Over discrete actions they are exact. Otherwise they are of one action, drawn with `noise`.
    """
    if isinstance(policy, Categorical):
        value = jnp.sum(policy.probs * q(None).min(axis=0), axis=-1)
        entropy = policy.entropy()
    else:
        action, log_prob = policy.squashed_sample(noise)
        value = q(action).min(axis=0)
        entropy = -log_prob
    return value + alpha * entropy, entropy


def bellman_target(batch: Transition, next_value: Array, discount: float) -> Array:
    """y = r + discount · V(s'), where only a terminal state has no value."""
    return stop_gradient(batch.reward + discount * jnp.where(batch.terminated, 0, next_value))


def critic_loss(q: Array, target: Array) -> Array:
    """½ Σᵢ E[(Qᵢ - y)²], of values [critic, row]."""
    return 0.5 * jnp.sum(jnp.mean((q - target) ** 2, axis=-1))


def temperature_loss(log_alpha: Array, entropy: Array, target_entropy: float | None) -> Array:
    """The temperature falls while the entropy is above its target. Without one, it stays."""
    if target_entropy is None:
        return jnp.zeros(())
    return jnp.mean(log_alpha * stop_gradient(entropy - target_entropy))


def loss(
    params: ByPart,
    targets: Params,
    nets: Nets,
    batch: Transition,
    discount: float,
    target_entropy: float | None,
    key: Array | None = None,
) -> tuple[Array, ByPart]:
    """The sum of three losses, of which each part feels one.

    `log_alpha` may be [row]. Continuous actions need a key.
    """
    fixed = stop_gradient(params)
    alpha = jnp.exp(fixed["log_alpha"])
    noise = (None, None) if key is None else prng.normal(key, (2, *batch.action.shape))

    def value_at(obs: Array, actor: Params, critics: Params, noise: Any) -> tuple[Array, Array]:
        policy = nets.policy(actor, obs)
        return soft_value(policy, lambda action: nets.critics(critics, obs, action), alpha, noise)

    next_value, _ = value_at(batch.next_obs, fixed["actor"], targets, noise[0])
    target = bellman_target(batch, next_value, discount)
    of_critics = critic_loss(nets.critics(params["critics"], batch.obs, batch.action), target)

    value, entropy = value_at(batch.obs, params["actor"], fixed["critics"], noise[1])
    of_actor = -value.mean()
    of_temperature = temperature_loss(params["log_alpha"], entropy, target_entropy)
    return of_critics + of_actor + of_temperature, {
        "critics": {"critic_loss": of_critics},
        "actor": {"actor_loss": of_actor, "entropy": entropy.mean()},
        "log_alpha": {"alpha": alpha.mean()},
    }


def update(
    models: AnyModels,
    gradient: Gradient,
    optimizers: Mapping[str, optax.GradientTransformation],
    target_rate: float,
    order: Sequence[Sequence[str]] = (PARTS,),
) -> tuple[AnyModels, Metrics]:
    """Step each part, and let the target critics follow.

    The parts of one group in `order` take their gradients at the same parameters, after the
    groups before it have stepped. Compiling drops the gradients that a group does not use.
    """
    gradient = jax.jit(gradient, inline=True)  # So that the groups share one trace.
    metrics: Metrics = {}
    for group in order:
        grads, measured = gradient({part: getattr(models, part).params for part in optimizers})
        for part in group:
            stepped = getattr(models, part).step(grads[part], optimizers[part])
            models = models._replace(**{part: stepped})
            metrics |= measured.get(part, {})
    targets = optax.incremental_update(models.critics.params, models.targets, target_rate)
    return models._replace(targets=targets), metrics


def repeat(
    update_at: Callable[[Array, AnyModels], tuple[AnyModels, Metrics]],
    models: AnyModels,
    count: Array | int,
) -> tuple[AnyModels, Metrics]:
    """Call `update_at(index, models)` so many times, perhaps none, and sum its metrics."""
    once = jax.jit(update_at)  # So that `eval_shape` and the loop share one trace.

    def add(index: Array, carry: tuple[AnyModels, Metrics]) -> tuple[AnyModels, Metrics]:
        models, sums = carry
        models, metrics = once(index, models)
        return models, optax.tree.add(sums, metrics)

    nothing = optax.tree.zeros_like(once.eval_shape(jnp.int32(0), models)[1])
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), add, (models, nothing))
