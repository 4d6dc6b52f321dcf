"""The part of a trained state that acts."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.nets.actor import Actor
from costa_jax.nets.context_encoder import ContextEncoder
from costa_jax.nets.mlp import Params
from costa_jax.train.budget import Budget
from costa_jax.train.cost_model import CostModelStage
from costa_jax.train.ladder import Ladder
from costa_jax.train.trainer import Trainer, TrainState

_NOISE_STREAM = 2**31  # Keeps the noise apart from the keys that the start state splits off.


class Choice(NamedTuple):
    """What adaptation decides about the policy."""

    context: Any  # [..., size]
    boldness: Any  # [...]


class Agent(struct.PyTreeNode):
    actor: Actor = struct.field(pytree_node=False)
    encoder: ContextEncoder = struct.field(pytree_node=False)
    cost_model: CostModelStage = struct.field(pytree_node=False)
    ladder: Ladder = struct.field(pytree_node=False)
    budget: Budget | None = struct.field(pytree_node=False)
    noise_scale: float = struct.field(pytree_node=False)
    actor_params: Params
    encoder_params: Params
    cost_model_params: Params  # [training task, ...]
    normalizer: Normalizer
    offline_contexts: Array  # [training task, context, size]

    @classmethod
    def of(cls, trainer: Trainer, state: TrainState, config: AdaptConfig | None = None) -> Self:
        """`config` places the ladder and the limit, in place of the run's own settings."""
        config, actor = config or trainer.config.adapt, trainer.policy.actor
        budget = trainer.policy.budget
        return cls(
            actor=actor,
            encoder=trainer.context.encoder,
            cost_model=trainer.cost_model,
            ladder=trainer.policy.ladder.shifted(config.boldness, config.least_boldness),
            budget=budget and budget._replace(limit=config.limit(budget.limit)),
            noise_scale=1.0 if actor.learns_std else config.exploration_std,
            actor_params=state.policy.model.params["actor"],
            encoder_params=state.encoder_params,
            cost_model_params=state.cost_model.best_params,
            normalizer=state.normalizer,
            offline_contexts=state.offline_contexts,
        )

    def act(
        self, obs: Array, choice: Choice, spent: ArrayLike = 0.0, noise: Array | None = None
    ) -> Array:
        """`spent` is the episode's cost so far. Without standard normal `noise`, it is the mean."""
        obs = self.normalizer.scale(obs)
        if self.budget is not None:
            obs = self.budget.append(obs, spent)
        noise = None if noise is None else self.noise_scale * noise
        return self.actor.apply(self.actor_params, obs, *choice, noise)

    def embed(self, steps: Transition, valid: Array | None = None) -> Array:
        return self.encoder.apply(self.encoder_params, self.normalizer.prepare(steps), valid)

    def cost_probabilities(self, steps: Transition) -> Array:
        """The probability [training task, ...] that each step costs, by each task's model."""
        predict = jax.vmap(self.cost_model.probability, in_axes=(0, None))
        return predict(self.cost_model_params, self.normalizer.prepare(steps))


def play(
    env: Env,
    agent: Agent,
    tasks: Tasks,
    choice: Choice,
    keys: Array,
    cost_cutoff: float = jnp.inf,
    explore: bool = False,
) -> Episodes:
    """One episode per key [...], with the task and the choice that broadcast to it.

    Tasks have as many leading axes as the keys. They go to the environment alone.
    """

    def per_key(leaf: Array) -> Array:
        own = leaf.shape[keys.ndim :]
        return jnp.broadcast_to(leaf, keys.shape + own).reshape(keys.size, *own)

    tasks = jax.tree.map(per_key, tasks)
    boldness = jnp.broadcast_to(choice.boldness, keys.shape).ravel()
    size = choice.context.shape[-1]
    flat = Choice(jnp.broadcast_to(choice.context, (*keys.shape, size)).reshape(-1, size), boldness)

    def draw_noise(key: Array, time: Array) -> Array:
        key = jax.random.fold_in(jax.random.fold_in(key, _NOISE_STREAM), time)
        return jax.random.normal(key, (env.spec.action_size,))

    def act(obs: Array, time: Array, spent: Array) -> Array:
        noise = jax.vmap(draw_noise, (0, None))(keys.ravel(), time) if explore else None
        return agent.act(obs, flat, spent, noise)

    episodes = rollout(env, act, tasks, keys.ravel(), cost_cutoff)
    return jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), episodes)


class Adaptation(NamedTuple):
    """What a rule did. Arrays are [adaptation, attempt]; unused attempts hold zeros."""

    held: Choice  # After each attempt.
    returns: Any
    costs: Any
    ran: Any
    failed: Any
    found_safe: Any  # [adaptation]
    episodes: Any = None  # The belief rule's, in an environment that is `filmed`.
