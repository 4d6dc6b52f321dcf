"""What an action leads to and earns, and how likely a crash is soon after it.

A network learns what a linear model leaves, so a nearly linear system is predicted very well.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.nets.mlp import Mlp, Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.dynamics import has_next
from costa_jax.train.planning.stage import Past, PlanningStage, read
from costa_jax.train.planning.statistics import Statistics
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Inputs

_SOON = 8  # Steps.
_HUBER = 0.3  # Contacts and switches are not to be averaged with the steps round them.
_USUAL_CRASH_LOGIT = -6.0


class Prediction(NamedTuple):
    next_obs: Array
    reward: Array
    crash_logit: Array


class _Batch(NamedTuple):
    past: Past
    steps: Transition
    later: Transition  # The step `_SOON` after each, or else its episode's last.


class WorldModel(PlanningStage):
    @property
    def needs(self) -> tuple[str, ...]:
        return ("statistics",)

    @property
    def net(self) -> Mlp:
        return Mlp(self.config.hidden, self.problem.obs_size + 2, nn.swish, 0.1)

    def init(self, key: Array) -> Trainable:
        size = (self.planning.history + 1) * (self.problem.obs_size + self.problem.action_size)
        return Trainable.create(self.net.init(key, jnp.zeros((1, size))), self.optimizer)

    def draw(self, sampler: Sampler, key: Array) -> _Batch:
        data, rows = sampler.data, self.rows(sampler, key, self.config.batch_size)
        steps, later = (
            Transition(*(read(x, at) for x in data.steps)) for at in (rows.at, rows.later(_SOON).at)
        )
        return _Batch(self.past(data.steps, rows), steps, later)

    def update(self, model: Trainable, batch: _Batch, inputs: Inputs) -> tuple[Trainable, Metrics]:
        statistics, steps = inputs.others["statistics"].state, batch.steps
        x = statistics.inputs(batch.past, jnp.clip(steps.action, -1, 1))
        outcome = jnp.column_stack([steps.next_obs - steps.obs, steps.reward])
        left = (statistics.outcome.scale(outcome) - statistics.predict(x)) / statistics.unexplained
        crashes = statistics.crashes(batch.later)

        def loss(params: Params) -> tuple[Array, Metrics]:
            output = self.net.apply(params, x)
            errors = has_next(steps)[:, None] * optax.huber_loss(output[:, :-1], left, delta=_HUBER)
            crash = optax.sigmoid_binary_cross_entropy(output[:, -1] + _USUAL_CRASH_LOGIT, crashes)
            losses = {
                "motion_loss": errors[:, :-1].mean(),
                "reward_loss": errors[:, -1].mean(),
                "crash_loss": crash.mean(),
            }
            return losses["motion_loss"] + (
                losses["reward_loss"] + losses["crash_loss"]
            ) / 4, losses

        return model.descend(loss, self.optimizer)

    def predict(
        self, params: Params, statistics: Statistics, past: Past, action: Array
    ) -> Prediction:
        x = statistics.inputs(past, action)
        output = self.net.apply(params, x)
        scaled = statistics.predict(x) + statistics.unexplained * output[..., :-1]
        outcome = statistics.outcome.restore(scaled)
        next_obs = statistics.stops.hold(past.now + outcome[..., :-1])
        return Prediction(next_obs, outcome[..., -1], output[..., -1] + _USUAL_CRASH_LOGIT)
