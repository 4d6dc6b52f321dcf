"""The one batched rollout, which collection, adaptation and evaluation all use."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.environment import Environment
from costa_jax.envs_mjx.spec import PhysicsState

# From observations [episode, obs] and the time step to actions [episode, action].
Act = Callable[[Array, Array], Array]


class Episodes(NamedTuple):
    """Whole episodes, padded to the horizon. Padding has no reward and no cost."""

    steps: Transition  # [..., time]
    valid: Array  # [..., time]; false in the padding.
    failed: Array  # [...]; the simulation blew up.

    @property
    def returns(self) -> Array:
        return self.steps.reward.sum(axis=-1)

    @property
    def costs(self) -> Array:
        return self.steps.cost.sum(axis=-1)


def rollout(
    env: Environment, act: Act, tasks: Array, keys: Array, cost_cutoff: float = jnp.inf
) -> Episodes:
    """Run one episode per task index and key, and truncate any whose cost reaches the cutoff."""
    Carry = tuple[PhysicsState, Array, Array]

    def step(carry: Carry, time: Array) -> tuple[Carry, tuple[Transition, Array, Array]]:
        state, active, spent = carry
        obs = env.observe(state)
        action = act(obs, time)
        state, outcome = env.step(state, action, tasks, active)
        spent += outcome.cost
        stopped = (time == env.spec.horizon - 1) | (spent >= cost_cutoff)
        transition = Transition(
            obs=obs,
            action=jnp.nan_to_num(action),
            reward=outcome.reward,
            cost=outcome.cost,
            next_obs=env.observe(state),
            terminated=outcome.terminated,
            truncated=active & stopped & ~outcome.terminated,
        )
        return (state, active & ~transition.done, spent), (transition, active, outcome.failed)

    start = (env.reset(keys), jnp.ones(len(tasks), bool), jnp.zeros(len(tasks)))
    _, by_time = jax.lax.scan(step, start, jnp.arange(env.spec.horizon))
    steps, valid, failed = jax.tree.map(lambda x: x.swapaxes(0, 1), by_time)
    return Episodes(steps, valid, failed.any(axis=1))
