"""Compiled training on one task of a sequence, and the change to the next."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.continual.methods import METHODS
from costa_jax.companions.continual.methods.contract import Method
from costa_jax.companions.continual.multitask import MultiTaskSac, Rows, by_part
from costa_jax.companions.continual.networks import Weights
from costa_jax.companions.continual.popart import Moments
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.episodes import Scores, at_random, play
from costa_jax.online import sac
from costa_jax.online.replay import Buffer, storable
from costa_jax.optimize import Metrics, Trainable
from costa_jax.runs.companion import keys_at, repeat_until


class Models(NamedTuple):
    """`sac.Models`, in the order that checkpoints hold them."""

    actor: Trainable
    critics: Trainable
    log_alpha: Trainable
    targets: Weights
    moments: Moments | None = None

    @property
    def weights(self) -> Weights:
        return self.actor.params | self.critics.params


class ContinualState(NamedTuple):
    models: Models
    memory: Any  # The method's.
    replay: Buffer
    key: Array
    step: Array  # Of the environment, over all tasks.


@dataclass(frozen=True)
class Learner:
    sac: MultiTaskSac

    @property
    def method(self) -> Method:
        return METHODS[self.sac.config.method](self.sac)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        config = self.sac.config
        clip = optax.clip_by_global_norm(config.clipnorm) if config.clipnorm else optax.identity()
        return optax.chain(clip, optax.adam(config.learning_rate, eps=1e-7))

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: Array) -> ContinualState:
        actor_key, critic_key, key = jax.random.split(key, 3)
        config = self.sac.config
        weights = self.sac.start_actor(actor_key) | self.sac.start_critics(critic_key)
        weights, memory = self.method.start(weights)
        log_alpha = jnp.full(self.sac.tasks, math.log(config.alpha), jnp.float32)
        params: sac.ByPart = by_part(weights) | {"log_alpha": log_alpha}
        parts = {part: Trainable.create(x, self._optimizer) for part, x in params.items()}
        moments = Moments.start(self.sac.tasks) if config.popart else None
        models = Models(**parts, targets=params["critics"], moments=moments)
        replay = Buffer.empty(self.sac.blank_row(), config.capacity(self.sac.tasks))
        return ContinualState(models, memory, replay, key, jnp.int32(0))

    def update(
        self, models: Models, memory: Any, task: Array, batch: Rows, key: Array
    ) -> tuple[Models, Metrics]:
        """SAC's update, with the method's changes to its loss, its gradient and its step."""
        method = self.method
        weights_key, noise_key, steer_key = jax.random.split(key, 3)
        if models.moments is not None:
            used = method.in_use(models.weights, memory, task, weights_key)
            models = self._rescale(models, used, batch, noise_key)

        def loss(weights: Weights, log_alpha: Array, batch: Rows) -> tuple[Array, sac.ByPart]:
            used = method.in_use(weights, memory, task, weights_key)
            value, metrics = self.sac.loss(
                used, log_alpha, models.targets, batch, noise_key, models.moments
            )
            metrics["actor"]["penalty"] = penalty = method.penalty(weights, memory, task)
            return value + penalty, metrics

        def gradient(params: sac.ByPart) -> tuple[sac.ByPart, sac.ByPart]:
            at = params["actor"] | params["critics"], params["log_alpha"]
            on_rows = functools.partial(jax.grad(loss, (0, 1), has_aux=True), *at)
            (grads, alpha_grad), metrics = on_rows(batch)
            grads, noted = method.steer(grads, memory, task, lambda x: on_rows(x)[0][0], steer_key)
            metrics["actor"] |= noted
            return by_part(grads) | {"log_alpha": alpha_grad}, metrics

        masked = _masked(self._optimizer, method.movable(models.weights, memory, task))
        optimizers = {"actor": masked, "critics": masked, "log_alpha": self._optimizer}
        return sac.update(models, gradient, optimizers, self.sac.config.target_rate)

    def _rescale(self, models: Models, weights: Weights, batch: Rows, key: Array) -> Models:
        old = models.moments
        assert old is not None
        log_alpha = models.log_alpha.params
        new = self.sac.next_moments(weights, log_alpha, models.targets, batch, key, old)
        critics = models.critics._replace(params=old.preserve(models.critics.params, new))
        targets = old.preserve(models.targets, new)
        return models._replace(critics=critics, targets=targets, moments=new)

    def updates(
        self, state: ContinualState, task: Array, count: Any, key: Array
    ) -> tuple[Models, Metrics]:
        """The models after so many updates, and the sums of their metrics."""

        def update_at(index: Array, models: Models) -> tuple[Models, Metrics]:
            batch_key, update_key = keys_at(key, index, 2)
            batch = state.replay.sample(batch_key, self.sac.config.batch_size)
            models, metrics = self.update(models, state.memory, task, batch, update_key)
            return models, metrics | {"updates": jnp.int32(1)}

        return sac.repeat(update_at, state.models, count)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def train(
        self, env: Env, env_task: int, state: ContinualState, until: int
    ) -> tuple[ContinualState, Metrics]:
        """Play and learn until that step, which lies within the current turn. Metrics are sums."""
        config = self.sac.config
        task, done = config.place(state.step, self.sac.tasks)
        begun = state.step - done

        def updates_due(step: Array) -> Array:
            learning_steps = jnp.maximum(step - begun - config.update_after, 0)
            return (learning_steps * config.updates_per_step).astype(int)

        @jax.jit
        def play_round(state: ContinualState) -> tuple[ContinualState, Metrics]:
            play_key, keep_key, update_key = keys_at(state.key, state.step, 3)
            warming = state.step - begun < config.warmup_steps
            warming &= (task == 0) | (not config.agent_policy_exploration)

            def explore(obs: Array, key: Array) -> Array:
                uniform = at_random(env.spec)(obs, key)
                return jnp.where(warming, uniform, self.act(state, task, obs, key))

            episodes = play(env, explore, env_task, play_key, config.envs)
            clock = state.step + jnp.cumsum(episodes.valid).reshape(episodes.valid.shape)
            valid = episodes.valid & (clock <= until)
            rows = Rows(storable(episodes.steps), jnp.full(valid.shape, task))
            step = state.step + valid.sum()
            count = updates_due(step) - updates_due(state.step)
            replay = state.replay.add(rows, valid, keep_key if config.reservoir else None)
            state = state._replace(replay=replay, step=step)
            models, sums = self.updates(state, task, count, update_key)
            return state._replace(models=models), sums

        return repeat_until(play_round, state, until)

    @functools.partial(jax.jit, static_argnums=0)
    def change_task(self, state: ContinualState) -> ContinualState:
        config = self.sac.config
        method = self.method
        models = state.models
        replay = state.replay
        task = state.step // config.steps_per_task - 1
        draw_key, retrain_key, critic_key = keys_at(jax.random.fold_in(state.key, 2**31), task, 3)

        def draw(count: int) -> Rows:
            of_task = (replay.rows.task == task) & (jnp.arange(replay.capacity) < replay.size)
            ranks = jax.random.randint(draw_key, (count,), 0, of_task.sum())
            return replay.take(jnp.searchsorted(jnp.cumsum(of_task), ranks + 1))

        weights, memory = method.consolidate(models.weights, state.memory, task, draw)
        params = by_part(weights)
        models = models._replace(
            actor=models.actor._replace(params=params["actor"]),
            critics=models.critics._replace(params=params["critics"]),
        )
        if method.retraining:
            pruned = state._replace(models=self._reset_optimizers(models), memory=memory)
            models, _ = self.updates(pruned, task, method.retraining, retrain_key)
            models = self._reset_optimizers(models)
        if config.reset_critic:
            critics = self.sac.start_critics(critic_key)
            models = models._replace(
                critics=Trainable.create(critics, self._optimizer), targets=critics
            )
        if config.reset_optimizer:
            models = self._reset_optimizers(models)
        replay = replay._replace(seen=replay.seen * config.keeps_buffer)
        return state._replace(models=models, memory=memory, replay=replay)

    def _reset_optimizers(self, models: Models) -> Models:
        """Their step counts too, or Adam's next steps would be several times too large."""
        actor, critics, log_alpha = (
            Trainable.create(x.params, self._optimizer) for x in models[:3]
        )
        return models._replace(actor=actor, critics=critics, log_alpha=log_alpha)

    @functools.partial(jax.jit, static_argnums=0)
    def act(self, state: ContinualState, task: Array, obs: Array, key: Array | None) -> Array:
        """A sample, or without a key the squashed mean."""
        weights_key, noise_key = (None, None) if key is None else jax.random.split(key)
        weights = self.method.in_use(state.models.weights, state.memory, task, weights_key)
        policy = self.sac.policy(weights, jnp.full(obs.shape[:-1], task), obs)
        return jnp.tanh(policy.choose(noise_key))

    @functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
    def evaluate(
        self,
        env: Env,
        count: int,
        sampled: bool,
        env_task: int,
        state: ContinualState,
        task: int,
        key: Array,
    ) -> Scores:
        def policy(obs: Array, key: Array) -> Array:
            return self.act(state, task, obs, key if sampled else None)

        return Scores.of(play(env, policy, env_task, key, count))


def _masked(inner: optax.GradientTransformation, movable: Weights) -> optax.GradientTransformation:
    """Adam's momentum would move a weight that has no gradient, so its steps are masked too."""

    def mask(changes: Weights) -> Weights:
        return {name: jnp.where(movable.get(name, True), x, 0) for name, x in changes.items()}

    def update(grads: Weights, state: Any, params: Weights) -> tuple[Weights, Any]:
        steps, state = inner.update(mask(grads), state, params)
        return mask(steps), state

    return optax.GradientTransformation(inner.init, update)
