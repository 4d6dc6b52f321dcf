"""A learned model as an environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax import prng
from costa_jax.envs_mjx.env import Env, Outcome, Spec
from costa_jax.train.dynamics import DynamicsModel, Member, Prediction
from costa_jax.trees import where_rows
from costa_jax.verdict import ERROR


class Setup(NamedTuple):
    """An episode's start and mode, which `ModelEnv` takes in place of a task."""

    start: Array
    noisy: Array  # Whether the model's errors on the logs disturb its steps.


class _State(NamedTuple):
    obs: Array
    keys: Array


class ModelEnv(Env):
    """One ensemble member as an environment for one task. Costs and terminations are sampled.

    A predicted probability of a cost may only reflect doubt about where a sharp bound lies. So the
    `extras` are two versions of the costs [row, cost]: without unlikely ones, and with all possible
    ones.
    """

    def __init__(self, model: DynamicsModel, member: Member, task: Array, horizon: int) -> None:
        problem = model.problem
        self.spec = Spec(
            "model", horizon, (problem.obs_size,), problem.action_size, cost_limit=problem.limit
        )
        self.scales = model.scales
        self._model = model
        self._change = member.params.change
        self._outcomes = jax.tree.map(lambda x: x[task], member.params.outcomes)
        self._residuals = member.residuals[task]
        self._task = task

    def predict(
        self, obs: Array, action: Array, residuals: Array | float = 0.0
    ) -> tuple[Array, Prediction]:
        """The next observations, `residuals` deviations from their mean, and the outcomes."""
        change = self._model.change(self._change, obs, action, jnp.full(len(obs), self._task))
        next_obs = self.scales.advance(obs, change.sample(jnp.asarray(residuals)))
        return next_obs, self._model.outcome(self._outcomes, obs, action, next_obs)

    def reset(self, keys: Array, tasks: Setup) -> _State:
        return _State(tasks.start, keys)

    def observe(self, state: _State) -> Array:
        return state.obs

    def step(
        self, state: _State, action: Array, tasks: Setup, active: Array
    ) -> tuple[_State, Outcome]:
        def draw(key: Array) -> tuple[Array, Array, Array, Array]:
            key, noise_key, luck_key, size_key = prng.split(key, 4)
            residuals = prng.choice(noise_key, self._residuals)
            luck = jax.scipy.special.logit(prng.uniform(luck_key, minval=1e-9))
            return key, residuals, luck, prng.normal(size_key, (1,))

        keys, residuals, luck, size_noise = jax.vmap(draw)(state.keys)
        obs, predicted = self.predict(state.obs, action, tasks.noisy[:, None] * residuals)
        reward = jnp.where(active, self.scales.reward.restore(predicted.reward), 0)
        logit, log_size = predicted.cost
        size = self.scales.cost.high if log_size is None else jnp.exp(log_size.sample(size_noise))
        # One draw decides both, since a crash is a cost and an end at once.
        costs = jnp.where(active[:, None] & (logit > luck[:, None]), size, 0)
        possible = active[:, None] & (predicted.cost.probability > ERROR)
        extras = jnp.where(logit > 0, costs, 0), jnp.where(possible, size, costs)
        cost = costs.reshape(-1, *self.spec.limit.shape)
        ended = active & (predicted.termination_logit > luck)
        obs = where_rows(active, obs, state.obs)
        return _State(obs, keys), Outcome(
            reward, cost, ended, jnp.zeros_like(active), extras=extras
        )
