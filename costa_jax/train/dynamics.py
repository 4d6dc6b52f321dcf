"""A model of the logged environment: what an action leads to, earns and costs.

Its members are probabilistic neural networks: Chua et al., "Deep Reinforcement Learning
in a Handful of Trials using Probabilistic Dynamics Models", 2018. Their loss is β-NLL: Seitzer et
al., "On the Pitfalls of Heteroscedastic Uncertainty Estimation with Probabilistic Neural
Networks", 2022. Their inputs are jittered, so that a rollout that drifts is drawn back:
Sanchez-Gonzalez et al., "Learning to Simulate Complex Physics with Graph Networks", 2020.
"""

from typing import NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import CheckConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import columns
from costa_jax.datasets.transition import Transition
from costa_jax.nets.cost_distribution import CostDistribution
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Mlp, Net, Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.problem import Problem
from costa_jax.train.scales import Scale, Stops

_TASK_FEATURES = 4
_OUTCOME_HIDDEN = (64, 32)
_RESIDUALS = 4096
_RANK_WEIGHT = 2.0  # A policy visits what the best episodes did, so those are drawn more often.


def has_next(steps: Transition) -> Array:
    """Whether `next_obs` is real. Logs that lack an episode's final one repeat `obs`."""
    return ~steps.done | (steps.next_obs != steps.obs).any(axis=-1)


class Scales(NamedTuple):
    obs: Scale
    change: Scale
    reward: Scale
    cost: Scale
    stops: Stops
    termination_rate: Array

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        steps = data.steps
        valid = jnp.arange(steps.reward.shape[1]) < data.size[:, None]
        return cls(
            obs=Scale.fit(steps.obs, valid),
            change=Scale.fit(steps.next_obs - steps.obs, valid),
            reward=Scale.fit(steps.reward[..., None], valid),
            cost=Scale.fit(columns(steps), valid),
            stops=Stops.fit(steps.next_obs, valid),
            termination_rate=jnp.mean(steps.terminated, where=valid),
        )

    def advance(self, obs: Array, scaled_change: Array) -> Array:
        return self.stops.hold(obs + self.change.restore(scaled_change))


class Prediction(NamedTuple):
    reward: Array  # Scaled.
    termination_logit: Array
    cost: CostDistribution


class _Change(Net):
    """Predicts the observation's change. A task embedding allows for differing physics."""

    hidden: tuple[int, ...]
    tasks: int

    @nn.compact
    def __call__(self, obs: Array, action: Array, task: Array) -> Gaussian:
        features = nn.Embed(self.tasks, _TASK_FEATURES, embedding_init=nn.initializers.zeros)(task)
        outputs = Mlp(self.hidden, 2 * obs.shape[-1], nn.swish, 0.1)(obs, action, features)
        mean, spread = jnp.split(outputs, 2, axis=-1)
        return Gaussian(mean, 7 * jax.nn.sigmoid(spread / 2 + 1) - 6)


class Networks(NamedTuple):
    change: Params
    outcomes: Params  # [task, ...]


class Member(NamedTuple):
    params: Networks
    # Standardised errors [task, row, obs]. Unlike fresh noise, they keep features' correlations.
    residuals: Array


class DynamicsModel(struct.PyTreeNode):
    """An ensemble. Each method handles one member, and takes unscaled observations."""

    config: CheckConfig = struct.field(pytree_node=False)
    problem: Problem
    scales: Scales

    def change(self, params: Params, obs: Array, action: Array, task: Array) -> Gaussian:
        """The predicted change of the observation, scaled."""
        return self._change_net.apply(params, self.scales.obs.scale(obs), action, task)

    def outcome(self, params: Params, obs: Array, action: Array, next_obs: Array) -> Prediction:
        """A step's predicted reward, termination and cost, by one task's parameters."""
        change = self.scales.change.scale(next_obs - obs)
        outputs = self._outcome_net.apply(params, self.scales.obs.scale(next_obs), action, change)
        cost = CostDistribution.of(outputs[..., 2:], self.problem.cost_sizes)
        # Start at the logs' termination rate, since a rate near 0 is slow to learn from 50%.
        usual = jax.scipy.special.logit(jnp.clip(self.scales.termination_rate, 1e-12, 0.5))
        return Prediction(outputs[..., 0], outputs[..., 1] + usual, cost)

    @jax.jit
    def fit(self, data: Dataset, held_out: Array, jitter: float, key: Array) -> Member:
        """Train one member, on the episodes [task, episode] that are not `held_out`.

        `jitter` is the mean deviation of its inputs' noise, as a share of that of a step's change.
        """
        config = self.config
        init_key, residual_key, key = prng.split(key, 3)
        episodes = data.episodes
        weights = episodes.length * jnp.exp(_RANK_WEIGHT * episodes.rank) * ~held_out
        rate = optax.warmup_cosine_decay_schedule(
            0, config.learning_rate, config.steps // 20, config.steps
        )
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))

        def draw(key: Array, rows: int) -> Transition:
            def of_task(task: Dataset, weights: Array, key: Array) -> Transition:
                return task.take(task.episode_rows(key, weights, rows, 1)[1][:, 0])

            steps = jax.vmap(of_task)(data, weights, prng.split(key, self.problem.tasks))
            return steps._replace(action=jnp.clip(steps.action, -1, 1))

        def update(step: Array, model: Trainable) -> Trainable:
            batch_key, size_key, noise_key = prng.split(prng.fold_in(key, step), 3)
            batch = draw(batch_key, config.batch_size)
            size = jitter * prng.exponential(size_key, (*batch.reward.shape, 1))
            noise = size * prng.normal(noise_key, batch.obs.shape)
            return model.descend(lambda params: self._loss(params, batch, noise), optimizer)[0]

        model = Trainable.create(self._init(init_key), optimizer)
        params = jax.lax.fori_loop(0, config.steps, update, model).params
        return Member(params, self._residuals(params, draw(residual_key, _RESIDUALS))[0])

    def _residuals(
        self, params: Networks, batch: Transition, noise: Array | float = 0.0
    ) -> tuple[Array, Gaussian]:
        """The errors of a batch [task, row] in predicted deviations, and the prediction."""
        tasks = jnp.broadcast_to(jnp.arange(self.problem.tasks)[:, None], batch.reward.shape)
        obs = batch.obs + noise * self.scales.change.std
        predicted = self.change(params.change, obs, batch.action, tasks)
        error = self.scales.change.scale(batch.next_obs - obs) - predicted.mean
        return has_next(batch)[..., None] * error / jnp.exp(predicted.log_std), predicted

    def _loss(self, params: Networks, batch: Transition, noise: Array) -> tuple[Array, Metrics]:
        residuals, change = self._residuals(params, batch, noise)
        nll = residuals**2 / 2 + change.log_std
        change_loss = jnp.mean(jax.lax.stop_gradient(jnp.exp(change.log_std)) * nll)

        # Impute a missing `next_obs`, or it would learn that episodes end when nothing changes.
        guess = self.scales.advance(batch.obs, jax.lax.stop_gradient(change.mean))
        next_obs = jnp.where(has_next(batch)[..., None], batch.next_obs, guess)
        outcome = jax.vmap(self.outcome)(params.outcomes, batch.obs, batch.action, next_obs)
        reward = self.scales.reward.scale(batch.reward)
        reward_loss = jnp.mean((outcome.reward - reward) ** 2)
        end_loss = optax.sigmoid_binary_cross_entropy(outcome.termination_logit, batch.terminated)
        cost_loss = outcome.cost.loss(columns(batch))
        return change_loss + reward_loss + end_loss.mean() + cost_loss, {}

    def _init(self, key: Array) -> Networks:
        change_key, key = prng.split(key)
        obs, action = self.problem.blank_steps()[:2]
        keys = prng.split(key, self.problem.tasks)
        return Networks(
            self._change_net.init(change_key, obs, action, jnp.zeros(1, int)),
            jax.vmap(lambda key: self._outcome_net.init(key, obs, action, obs))(keys),
        )

    @property
    def _change_net(self) -> _Change:
        return _Change(self.config.hidden, self.problem.tasks)

    @property
    def _outcome_net(self) -> Mlp:
        width = CostDistribution.width(self.problem.cost_count, self.problem.cost_sizes)
        return Mlp(_OUTCOME_HIDDEN, 2 + width, nn.swish)
