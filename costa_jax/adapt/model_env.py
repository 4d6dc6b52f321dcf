"""A learned model as an environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.envs_mjx.env import Env, Outcome, Spec
from costa_jax.train.dynamics import DynamicsModel, Member
from costa_jax.trees import where_rows


class Setup(NamedTuple):
    """What an episode is given in place of a task."""

    start: Array
    noisy: Array  # Whether the model's errors on the logs disturb its steps.


class _State(NamedTuple):
    obs: Array
    keys: Array


class ModelEnv(Env):
    """One member's view of one task. A step pays its expected cost."""

    def __init__(self, model: DynamicsModel, member: Member, task: Array, horizon: int) -> None:
        problem = model.problem
        self.spec = Spec(
            "model", horizon, (problem.obs_size,), problem.action_size, cost_limit=problem.limit
        )
        self._model = model
        self._change = member.params.change
        self._outcomes = jax.tree.map(lambda x: x[task], member.params.outcomes)
        self._residuals = member.residuals[task]
        self._task = task

    def reset(self, keys: Array, tasks: Setup) -> _State:
        return _State(tasks.start, keys)

    def observe(self, state: _State) -> Array:
        return state.obs

    def step(
        self, state: _State, action: Array, tasks: Setup, active: Array
    ) -> tuple[_State, Outcome]:
        def draw(key: Array) -> tuple[Array, Array, Array]:
            key, noise_key, end_key = jax.random.split(key, 3)
            return key, jax.random.choice(noise_key, self._residuals), jax.random.logistic(end_key)

        model = self._model
        keys, residuals, threshold = jax.vmap(draw)(state.keys)
        change = model.change(self._change, state.obs, action, jnp.full(len(keys), self._task))
        obs = model.scales.advance(state.obs, change.sample(tasks.noisy[:, None] * residuals))
        predicted = model.outcome(self._outcomes, state.obs, action, obs)
        reward = model.scales.reward.restore(predicted.reward)
        cost = predicted.cost.mean(model.scales.cost.high).reshape(-1, *self.spec.limit.shape)
        ended = active & (predicted.termination_logit > threshold)
        reward, cost = where_rows(active, (reward, cost), (0 * reward, 0 * cost))
        obs = where_rows(active, obs, state.obs)
        return _State(obs, keys), Outcome(reward, cost, ended, jnp.zeros_like(active))
