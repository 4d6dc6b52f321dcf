"""A clone of all the logs that is told what the next steps should bring.

It learns in hindsight, as in Ghosh et al., "Learning to Reach Goals via Iterated Supervised
Learning" (2021). A *command* is what it is told.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.nets.mlp import Mlp, Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.planning.stage import Past, PlanningStage, read
from costa_jax.train.planning.statistics import SKILL_STEPS, Followed, Statistics, StatisticsStage
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Inputs


class _Batch(NamedTuple):
    past: Past
    action: Array
    followed: Followed
    ends: Array  # Whether the episode terminated within the skill.


class Skills(PlanningStage):
    @property
    def needs(self) -> tuple[str, ...]:
        return ("statistics",)

    @property
    def net(self) -> Mlp:
        return Mlp(self.config.hidden, self.problem.action_size, nn.swish, 0.1)

    def init(self, key: Array) -> Trainable:
        statistics = StatisticsStage(self.config, self.problem).init(key)
        inputs = _inputs(statistics, self.blank_past(), statistics.courses[0, 0])
        return Trainable.create(self.net.init(key, inputs[None]), self.optimizer)

    def draw(self, sampler: Sampler, key: Array) -> _Batch:
        data, rows = sampler.data, self.rows(sampler, key, self.config.batch_size)
        action = jnp.clip(read(data.steps.action, rows.at), -1, 1)
        ends = read(data.steps.terminated, rows.later(SKILL_STEPS).at)
        return _Batch(self.past(data.steps, rows), action, Followed.of(data, rows), ends)

    def update(self, model: Trainable, batch: _Batch, inputs: Inputs) -> tuple[Trainable, Metrics]:
        statistics = inputs.others["statistics"].state
        x = _inputs(statistics, batch.past, batch.followed.scaled(statistics) @ statistics.picks)
        imitated = statistics.ends_well | ~batch.ends  # What leads to a fall is not.

        def loss(params: Params) -> tuple[Array, Metrics]:
            errors = optax.huber_loss(
                self.net.apply(params, x), statistics.action.scale(batch.action)
            )
            error = jnp.mean(imitated[:, None] * errors)
            return error, {"loss": error}

        return model.descend(loss, self.optimizer)

    def act(self, params: Params, statistics: Statistics, past: Past, command: Array) -> Array:
        return statistics.action.restore(self.net.apply(params, _inputs(statistics, past, command)))


def _inputs(statistics: Statistics, past: Past, command: Array) -> Array:
    """Without its place, a clone cannot go where the logs went in place of where it is told."""
    shown = statistics.obs.scale(past.now) * ~statistics.wanders
    return jnp.concatenate([shown, statistics.earlier(past), command], axis=-1)
