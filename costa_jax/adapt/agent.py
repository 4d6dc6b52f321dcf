"""The part of a trained state that acts."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from costa_jax.datasets.normalizer import Normalizer
from costa_jax.envs_mjx.environment import Environment
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.nets.actor import Actor
from costa_jax.nets.context_encoder import ContextEncoder
from costa_jax.nets.mlp import Params
from costa_jax.train.trainer import Trainer, TrainState


class Agent(struct.PyTreeNode):
    actor: Actor = struct.field(pytree_node=False)
    encoder: ContextEncoder = struct.field(pytree_node=False)
    actor_params: Params
    encoder_params: Params
    normalizer: Normalizer
    offline_contexts: Array  # [training task, context, size]

    @classmethod
    def of(cls, trainer: Trainer, state: TrainState) -> Self:
        return cls(
            actor=trainer.policy.actor,
            encoder=trainer.context.encoder,
            actor_params=state.policy.model.params["actor"],
            encoder_params=state.context.params["encoder"],
            normalizer=state.normalizer,
            offline_contexts=state.offline_contexts,
        )

    def act(self, obs: Array, context: Array) -> Array:
        return self.actor.apply(self.actor_params, self.normalizer.scale(obs), context)

    def embed(self, episodes: Episodes) -> Array:
        steps = self.normalizer.prepare(episodes.steps)
        return self.encoder.apply(self.encoder_params, steps, episodes.valid)


def play(
    env: Environment,
    agent: Agent,
    tasks: Array,
    contexts: Array,
    keys: Array,
    cost_cutoff: float = jnp.inf,
) -> Episodes:
    """One episode per key [...], with the task and the context that broadcast to it.

    The task goes to the environment alone.
    """
    tasks = jnp.broadcast_to(tasks, keys.shape).ravel()
    size = contexts.shape[-1]
    contexts = jnp.broadcast_to(contexts, (*keys.shape, size)).reshape(-1, size)
    episodes = rollout(
        env, lambda obs, _: agent.act(obs, contexts), tasks, keys.ravel(), cost_cutoff
    )
    return jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), episodes)
