"""The models by which adaptation steers round a new constraint. They train beside the policy.

For a place, a *follower* clones the logs' actions given the velocity that came of them, as in
goal-conditioned supervised learning. For a gauge, a model predicts the next reading, as in Dalal
et al., "Safe Exploration in Continuous Action Spaces" (2018).
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import Config, PolicyConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import is_costly
from costa_jax.datasets.signals import REACH, Gauge, Place
from costa_jax.datasets.transition import Transition
from costa_jax.nets.mlp import Mlp, Params
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Inputs, Stage

_LEARNING_RATE = 4e-3
_SMALL = (32, 32)
_LEAST_WINDOW = 8  # Steps. Over fewer, a velocity tells what the robot does, not what it will do.
_COMMANDS = 4 * REACH + 1  # Along each axis.
_KEPT_STEPS = 2048


class SteeringState(NamedTuple):
    model: Trainable
    tally: Any  # What the batches have shown besides, summed over the updates.


class Tally(NamedTuple):
    """Counts of logged steps."""

    visits: Array  # [task, *map]
    costly: Array  # [task, *map]
    commands: Array  # [command]; by the nearest to the velocity that followed.


class Readings(NamedTuple):
    squared_error: Array  # Of late.
    steps: Array  # [step, 2, obs]; logged obs and next obs, to try a stated constraint on.


class Demonstrations(NamedTuple):
    """Logged steps [task, batch], with what came of them."""

    steps: Transition  # Scaled.
    position: Array  # After the step.
    velocity: Array  # In the step.
    command: Array  # The velocity over the steps that followed.
    upright: Array  # They ended in no fall.


class Steering(Stage):
    """What the two kinds share. They take the policy's widths and steps, and half its batch."""

    config: PolicyConfig

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Stage | None:
        signals = problem.signals
        if signals and signals.place:
            return Follower(config.policy, problem)
        return GaugeModel(config.policy, problem) if signals and signals.gauge else None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        rate = optax.cosine_decay_schedule(_LEARNING_RATE, 1)  # It takes no traced length.
        return Adam(lambda count: rate(count / self.config.steps))

    def _rows(self, task: Dataset, key: Array) -> tuple[Array, Array]:
        """Rows, and the last of each one's episode. Better episodes show better gaits."""
        episodes = task.episodes
        weights = episodes.length * (0.3 + episodes.rank)
        chosen, rows = task.episode_rows(key, weights, self.config.batch_size // 2, 1)
        return rows[:, 0], (episodes.start + episodes.length - 1)[chosen]


class GaugeModel(Steering):
    @property
    def gauge(self) -> Gauge:
        assert self.problem.signals and self.problem.signals.gauge
        return self.problem.signals.gauge

    @property
    def net(self) -> Mlp:
        return Mlp(self.config.hidden, 1, nn.swish)

    def init(self, key: Array) -> SteeringState:
        blank = self.problem.blank_steps()
        params = self.net.init(key, blank.obs, blank.action)
        tally = Readings(jnp.float32(1), jnp.zeros((_KEPT_STEPS, 2, self.problem.obs_size)))
        return SteeringState(Trainable.create(params, self.optimizer), tally)

    def draw(self, sampler: Sampler, key: Array) -> tuple[Transition, Array, Array]:
        """Scaled steps, their readings, and a few steps for the tally."""
        steps = sampler.unscaled(sampler.rows(key, self._rows)[0])
        fresh = jax.lax.collapse(jnp.stack([steps.obs, steps.next_obs], axis=2)[:, :4], 0, 2)
        return sampler.normalizer.prepare(steps), self.gauge.read(steps.obs, steps.next_obs), fresh

    def update(
        self, state: SteeringState, drawn: tuple[Transition, Array, Array], inputs: Inputs
    ) -> tuple[SteeringState, Metrics]:
        steps, readings, fresh = drawn
        kept = jnp.concatenate([fresh, state.tally.steps])[:_KEPT_STEPS]

        def loss(params: Params) -> tuple[Array, Metrics]:
            error = jnp.mean((self.predict(params, steps.obs, steps.action) - readings) ** 2)
            return error, {"loss": error}

        model, metrics = state.model.descend(loss, self.optimizer)
        error = 0.98 * state.tally.squared_error + 0.02 * metrics["loss"]
        return SteeringState(model, Readings(error, kept)), metrics

    def predict(self, params: Params, obs: Array, action: Array) -> Array:
        """The step's reading, from a scaled observation."""
        middle = float(np.median(self.gauge.bounds))
        return middle + self.net.apply(params, obs, action)[..., 0]


class Follower(Steering):
    """Velocities and commands are [..., 2], and 1 is `REACH` cells a leg."""

    @property
    def place(self) -> Place:
        assert self.problem.signals and self.problem.signals.place
        return self.problem.signals.place

    @property
    def window(self) -> int:
        """The steps over which a command is the mean velocity."""
        return max(round(self.place.leg), _LEAST_WINDOW)

    @property
    def commands(self) -> np.ndarray:
        speeds = [np.linspace(-1, 1, _COMMANDS) if x > 1 else [0] for x in self.place.shape]
        return np.stack(np.meshgrid(*speeds, indexing="ij"), -1).reshape(-1, 2).astype(np.float32)

    @property
    def _nets(self) -> dict[str, Mlp]:
        return {
            "follower": Mlp(self.config.hidden, self.problem.action_size),
            "drift": Mlp(_SMALL, 2),
            "field": Mlp(_SMALL, 2, nn.tanh),
        }

    def init(self, key: Array) -> SteeringState:
        obs = self.problem.blank_steps().obs
        pair = jnp.zeros((1, 2))
        inputs = {"follower": (obs, pair), "drift": (obs,), "field": (pair,)}
        keys = dict(zip(inputs, prng.split(key, len(inputs)), strict=True))
        params = {name: net.init(keys[name], *inputs[name]) for name, net in self._nets.items()}
        maps = (self.problem.tasks, *self.place.shape)
        tally = Tally(jnp.zeros(maps), jnp.zeros(maps), jnp.zeros(len(self.commands)))
        return SteeringState(Trainable.create(params, self.optimizer), tally)

    def draw(self, sampler: Sampler, key: Array) -> Demonstrations:
        rows, last = sampler.rows(key, self._rows)
        later = jnp.minimum(rows + self.window - 1, last)
        steps = sampler.unscaled(rows)
        ahead = sampler.unscaled(later)
        return Demonstrations(
            sampler.normalizer.prepare(steps),
            position=self.place.locate(steps.next_obs),
            velocity=self.velocity(steps.obs, steps.next_obs),
            command=self.velocity(steps.obs, ahead.next_obs) / (later + 1 - rows)[..., None],
            upright=~ahead.terminated,  # What leads to a fall is not to be imitated.
        )

    def update(
        self, state: SteeringState, drawn: Demonstrations, inputs: Inputs
    ) -> tuple[SteeringState, Metrics]:
        model, metrics = state.model.descend(lambda x: self.loss(x, drawn), self.optimizer)
        return SteeringState(model, self._count(state.tally, drawn)), metrics

    def loss(self, params: Params, drawn: Demonstrations) -> tuple[Array, Metrics]:
        """Squared errors of the action, the drift and the reward."""
        steps, position, velocity, command, upright = drawn
        work = jnp.sum(self.field(params, position) * velocity, axis=-1)
        residual = steps.reward / self.place.reward_scale - work
        errors = {
            "follower_loss": self.follow(params, steps.obs, command) - steps.action,
            "drift_loss": self.drift(params, steps.obs) - command,
            "field_loss": (residual - residual.mean())[..., None],  # Pay for living is no matter.
        }
        losses = {name: jnp.mean(upright[..., None] * x**2) for name, x in errors.items()}
        return sum(losses.values()), losses  # type: ignore[return-value]

    def follow(self, params: Params, obs: Array, command: Array) -> Array:
        """The action, from a scaled observation."""
        return jnp.tanh(self._nets["follower"].apply(params["follower"], self._blind(obs), command))

    def drift(self, params: Params, obs: Array) -> Array:
        """The velocity that usually follows a scaled observation."""
        return self._nets["drift"].apply(params["drift"], self._blind(obs))

    def field(self, params: Params, position: Array) -> Array:
        """A step's reward, in its deviations, is this [..., 2] times the velocity."""
        from_middle = position / np.array(self.place.shape) - 0.5
        return self._nets["field"].apply(params["field"], 8 * from_middle)

    def _blind(self, obs: Array) -> Array:
        """Without its place, a follower cannot go where the logs went instead of as told."""
        return obs * ~np.isin(np.arange(self.problem.obs_size), self.place.telling)

    def velocity(self, obs: Array, later_obs: Array) -> Array:
        return (self.place.locate(later_obs) - self.place.locate(obs)) * (self.place.leg / REACH)

    def _count(self, tally: Tally, drawn: Demonstrations) -> Tally:
        steps, position, _, command, upright = drawn
        x, y = jnp.moveaxis(jnp.round(position).astype(int), -1, 0)
        cell = jnp.arange(self.problem.tasks)[:, None], x, y
        costly = is_costly(steps)
        half = _COMMANDS // 2
        i, j = jnp.moveaxis(jnp.round(jnp.clip(command, -1, 1) * half).astype(int) + half, -1, 0)
        nearest = i * _COMMANDS + j if self.place.shape[1] > 1 else i
        return Tally(
            tally.visits.at[cell].add(1.0 * ~steps.terminated),
            tally.costly.at[cell].add(1.0 * (costly & ~steps.terminated)),
            tally.commands.at[nearest].add(1.0 * upright),
        )
