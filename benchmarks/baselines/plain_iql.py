"""IQL with no cost and no context, at its published sizes: d3rlpy's, and one from our parts."""

import contextlib
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.lax import stop_gradient

from costa_jax.bench.timing import Work
from costa_jax.datasets.transition import Transition
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Ensemble, Mlp, Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.learners.actor_critic import bellman_loss
from costa_jax.train.learners.iql import expectile_loss

HIDDEN = (256, 256)
BATCH = 256
_UPDATES = 200


def d3rlpy_iql(logs: Transition) -> Work:
    """Its defaults, which have those sizes. An update draws its batch, as its `fit` does."""
    with contextlib.redirect_stdout(sys.stderr):
        import d3rlpy

        data = d3rlpy.dataset.MDPDataset(
            logs.obs, logs.action, logs.reward, logs.terminated, logs.truncated
        )
        learner = d3rlpy.algos.IQLConfig(batch_size=BATCH).create()
        learner.build_with_dataset(data)

    def run() -> int:
        return len([learner.update(data.sample_transition_batch(BATCH)) for _ in range(_UPDATES)])

    return Work("updates", run)


def our_iql(logs: Transition) -> Work:
    """The same networks, losses and settings."""
    action_size = logs.action.shape[1]
    actor, critics, value = Mlp(HIDDEN, action_size), Ensemble(HIDDEN, 2), Mlp(HIDDEN, 1)
    optimizer = optax.adam(3e-4)

    def loss(params: Params, targets: Params, steps: Transition) -> tuple[Array, Metrics]:
        future = value.apply(stop_gradient(params["value"]), steps.next_obs)[:, 0]
        estimates = critics.apply(params["critics"], steps.obs, steps.action)
        target = critics.apply(targets, steps.obs, steps.action).min(axis=0)
        advantage = target - value.apply(params["value"], steps.obs)[:, 0]
        weights = jnp.minimum(jnp.exp(3 * stop_gradient(advantage)), 100)
        policy = Gaussian(jnp.tanh(actor.apply(params["actor"], steps.obs)), params["log_std"])
        total = (
            2 * bellman_loss(estimates, steps.reward, future, steps.terminated, 0.99)
            + expectile_loss(advantage, 0.7)
            - jnp.mean(weights * policy.log_prob(steps.action))
        )
        return total, {"loss": total}

    @jax.jit
    def train(state: Any, logs: Transition, key: Array) -> Any:
        def update(state: Any, rows: Array) -> tuple[Any, Metrics]:
            model, targets = state
            steps = jax.tree.map(lambda x: x[rows], logs)
            model, metrics = model.descend(lambda x: loss(x, targets, steps), optimizer)
            targets = optax.incremental_update(model.params["critics"], targets, 0.005)
            return (model, targets), metrics

        rows = jax.random.randint(key, (_UPDATES, BATCH), 0, len(logs.obs))
        return jax.lax.scan(update, state, rows)

    keys = jax.random.split(jax.random.key(0), 3)
    params = {
        "actor": actor.init(keys[0], logs.obs[0]),
        "critics": critics.init(keys[1], logs.obs[0], logs.action[0]),
        "value": value.init(keys[2], logs.obs[0]),
        "log_std": jnp.zeros(action_size),
    }
    state = Trainable.create(params, optimizer), params["critics"]
    placed = jax.device_put(logs)
    rng = np.random.default_rng(0)

    def run() -> int:
        nonlocal state
        state, metrics = train(state, placed, jax.random.key(rng.integers(2**31)))
        return int(np.isfinite(metrics["loss"]).sum())

    return Work("updates", run)
