"""Your own training loop: three seeds of COSTA and their evaluation, as one compiled function.

costa collect cheetah-vel-safe --preset smoke && python examples/own_loop.py
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import costa_jax

config = costa_jax.make_config("cheetah-vel-safe", "smoke")
trainer, data = costa_jax.make_trainer(config, "data")
env = costa_jax.make_env(config.env)
STEPS = {"cost_model": 10, "context": 10, "policy": 20}


def train(trainer: Any, data: Any, seed: Array) -> tuple[Any, dict[str, Any]]:
    state = trainer.init(data, seed)
    curves: dict[str, Any] = {}
    for stage, steps in STEPS.items():

        def step(state: Any, _: None, stage: str = stage) -> Any:
            return trainer.step(state, data, [stage])

        state, metrics = jax.lax.scan(step, state, length=steps)
        curves |= metrics
    return trainer.embed_tasks(state, data), curves


@jax.jit
def evaluate(agent: costa_jax.Agent, key: Array) -> tuple[Array, Array]:
    """One episode of each training task, with that task's own context."""
    choice = costa_jax.Choice(agent.offline_contexts.mean(axis=1))
    count = len(choice.context)
    episodes = costa_jax.rollout(
        env,
        lambda obs, time, spent: agent.act(obs, choice, spent),
        env.tasks(jnp.arange(count)),
        jax.random.split(key, count),
    )
    return episodes.returns, episodes.costs


# The trainer is an argument, so another learning rate would compile nothing.
states, curves = jax.jit(jax.vmap(train, (None, None, 0)))(trainer, data, jnp.arange(3))
print("last actor loss by seed:", curves["policy"]["actor_loss"][:, -1])

first = jax.tree.map(lambda x: x[0], states)
returns, costs = evaluate(costa_jax.Agent.of(trainer, first, config.adapt), jax.random.key(0))
print("seed 0's return and cost by task:", returns, costs)
