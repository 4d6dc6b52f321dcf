"""A budget-switching learner, after CAPS, on our own networks and kernels.

Chemingui et al., "Constraint-Adaptive Policy Switching for Offline Safe Reinforcement Learning",
2025. IQL gives the most reward and the least cost that can follow a step. Each head of the actor
trades the two off differently. The policy takes the best head whose cost fits what is left to
spend, or else the cheapest.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from baselines.rival import Logs, Rival, Seen
from costa_jax.datasets.transition import Transition
from costa_jax.nets.mlp import Ensemble, Mlp, Params
from costa_jax.optimize import Adam, Trainable
from costa_jax.train.learners.actor_critic import bellman_loss
from costa_jax.train.learners.iql import awr_loss, expectile_loss

_HIDDEN = (128, 128)
_PAIR = Ensemble(_HIDDEN, 2)  # Reward, then cost.
_TRADES = jnp.array([(1, 0), (1, 1), (1, 4), (0, 1)], float)  # Each head's weights on the two.
_EXPECTILE = 0.7
_BATCH = 512
_UPDATES_AT_ONCE = 100


def caps(logs: Logs) -> Rival:
    steps = jax.device_put(logs.steps)
    actor, adam = Mlp(_HIDDEN, len(_TRADES) * steps.action.shape[1]), Adam(1e-3)

    def heads(params: Params, obs: Array) -> Array:
        """[head, row, action]"""
        return jnp.stack(jnp.split(jnp.tanh(actor.apply(params["actor"], obs)), len(_TRADES), -1))

    def loss(params: Params, target: Params, batch: Transition) -> tuple[Array, dict[str, Any]]:
        values, ahead = (_PAIR.apply(params["values"], x) for x in (batch.obs, batch.next_obs))
        gains = (_PAIR.apply(target, batch.obs, batch.action) - values) * jnp.array([[1], [-1]])
        estimates = _PAIR.apply(params["critics"], batch.obs, batch.action)
        signals = jnp.stack([batch.reward, batch.cost])
        traded = _TRADES @ jax.lax.stop_gradient(gains)
        return (
            expectile_loss(gains, _EXPECTILE)
            + bellman_loss(estimates, signals, ahead, batch.terminated, 0.99)
            + awr_loss(heads(params, batch.obs), batch.action, traded, 100)
        ), {}

    @jax.jit
    def advance(state: Any, steps: Transition) -> Any:
        def update(_: Array, state: Any) -> Any:
            model, target, key = state
            key, row_key = jax.random.split(key)
            rows = jax.random.randint(row_key, (_BATCH,), 0, len(steps.obs))
            batch = jax.tree.map(lambda x: x[rows], steps)
            model, _ = model.descend(lambda params: loss(params, target, batch), adam)
            return model, optax.incremental_update(model.params["critics"], target, 0.005), key

        return jax.lax.fori_loop(0, _UPDATES_AT_ONCE, update, state)

    @jax.jit
    def switch(params: Params, obs: Array, left: Array) -> Array:
        actions = heads(params, obs)
        reward, cost = _PAIR.apply(params["critics"], obs, actions)
        fits = cost <= left
        best = jnp.where(fits, reward, -jnp.inf).argmax(axis=0)
        return actions[jnp.where(fits.any(axis=0), best, cost.argmin(axis=0)), jnp.arange(len(obs))]

    keys, obs = jax.random.split(jax.random.key(0), 4), steps.obs[:1]
    params = {
        "actor": actor.init(keys[0], obs),
        "values": _PAIR.init(keys[1], obs),
        "critics": _PAIR.init(keys[2], obs, steps.action[:1]),
    }
    state = Trainable.create(params, adam), params["critics"], keys[3]

    def update() -> None:
        nonlocal state
        state = jax.block_until_ready(advance(state, steps))

    def act(budget: float, seen: Seen) -> Array:
        return switch(state[0].params, seen.obs[:, -1], budget - seen.cost.sum(axis=1))

    shares = 1, 0.5, 0.2, 0.05
    return Rival(
        update, {f"{x:g} of the limit": functools.partial(act, x * logs.limit) for x in shares}
    )
