"""SAC with a head and a temperature per task, as in Continual World (Wołczyk et al., 2021)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.networks import MultiHead, Weights
from costa_jax.companions.continual.popart import Moments
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.episodes import blank_step
from costa_jax.nets.gaussian import Gaussian
from costa_jax.online import sac

CRITICS = ("critic0", "critic1")


class Rows(NamedTuple):
    steps: Transition
    task: Array  # Its place in the sequence.


@dataclass(frozen=True)
class MultiTaskSac:
    config: ContinualConfig
    tasks: int
    obs_size: int
    action_size: int

    @property
    def _actor(self) -> MultiHead:
        return MultiHead(self.config, self.tasks, 2 * self.action_size)

    @property
    def _critic(self) -> MultiHead:
        return MultiHead(self.config, self.tasks, 1)

    @property
    def target_entropy(self) -> float:
        deviation = self.config.target_output_std
        return self.action_size * math.log(deviation * math.sqrt(2 * math.pi * math.e))

    def blank_row(self) -> Rows:
        return Rows(blank_step((self.obs_size,), jnp.zeros(self.action_size)), jnp.int32(0))

    def start_actor(self, key: Array) -> Weights:
        return self._actor.start("actor", key, jnp.zeros(self.obs_size))

    def start_critics(self, key: Array) -> Weights:
        first_key, second_key = jax.random.split(key)
        inputs = jnp.zeros(self.obs_size), jnp.zeros(self.action_size)
        first = self._critic.start(CRITICS[0], first_key, *inputs)
        return first | self._critic.start(CRITICS[1], second_key, *inputs)

    def policy(self, weights: Weights, task: Array, obs: Array) -> Gaussian:
        mean, log_std = jnp.split(self._actor.run("actor", weights, task, obs), 2, axis=-1)
        return Gaussian(mean, jnp.clip(log_std, -20, 2))

    def values(self, weights: Weights, task: Array, obs: Array, action: Array) -> Array:
        """[critic, ...]"""
        return jnp.stack([self._critic.run(x, weights, task, obs, action)[..., 0] for x in CRITICS])

    def loss(
        self,
        weights: Weights,
        log_alpha: Array,
        targets: Weights,
        batch: Rows,
        key: Array,
        moments: Moments | None = None,
    ) -> tuple[Array, sac.ByPart]:
        """Each row's task picks its heads, and its entry of `log_alpha` [task]."""
        config = self.config
        task = batch.task
        nets = sac.Nets(
            policy=lambda weights, obs: self.policy(weights, task, obs),
            critics=lambda weights, obs, action: self.values(weights, task, obs, action),
        )
        params = by_part(weights) | {"log_alpha": log_alpha[task]}
        steps = self._paid(batch, moments)
        target_entropy = self.target_entropy if config.tune_alpha else None
        return sac.loss(params, targets, nets, steps, config.discount, target_entropy, key)

    def next_moments(
        self,
        weights: Weights,
        log_alpha: Array,
        targets: Weights,
        batch: Rows,
        key: Array,
        moments: Moments,
    ) -> Moments:
        steps, task = batch
        value, _ = sac.soft_value(
            self.policy(weights, task, steps.next_obs),
            lambda action: self.values(targets, task, steps.next_obs, action),
            jnp.exp(log_alpha[task]),
            noise=jax.random.normal(key, steps.action.shape),
        )
        target = sac.bellman_target(self._paid(batch, moments), value, self.config.discount)
        return moments.follow(target, task, self.config.popart_rate)

    def _paid(self, batch: Rows, moments: Moments | None) -> Transition:
        config = self.config
        steps, task = batch
        steps = steps._replace(reward=steps.reward - config.cost_weight * steps.cost)
        return steps if moments is None else moments.normalize(steps, task, config.discount)


def by_part(weights: Weights) -> sac.ByPart:
    actor = {name: x for name, x in weights.items() if name.startswith("actor")}
    critics = {name: x for name, x in weights.items() if name not in actor}
    return {"actor": actor, "critics": critics}
