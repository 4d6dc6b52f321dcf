"""Brax's own MJX environments, stepped by our policy."""

import copy
import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.bench.timing import Work
from costa_jax.bench.workloads import start_keys
from costa_jax.envs_mjx.family import Family

_NAMES = {"half_cheetah.xml": "halfcheetah", "ant.xml": "ant"}


def brax_rollouts(family: Family, agent: Agent, envs: int, our_model: bool) -> Work:
    """Brax's robot as it comes, or our model with MuJoCo Playground's solver settings."""
    import brax.envs
    from brax.io import mjcf

    with warnings.catch_warnings(action="ignore"):  # That Brax's pipelines are not maintained.
        robot = brax.envs.get_environment(_NAMES[str(family.robot.model_file)], backend="mjx")
        if our_model:
            model = copy.copy(family.robot.model)
            model.opt.iterations = 4
            model.opt.ls_iterations = 8
            robot.sys = mjcf.load_model(model)
    choice = Choice(jnp.zeros(agent.offline_contexts.shape[-1]), 0.0)

    def episode(agent: Agent, key: Array) -> Array:
        def step(state: Any, _: None) -> tuple[Any, Array]:
            obs = jnp.pad(state.obs, (0, family.obs_size - len(state.obs)))
            action = agent.act(obs, choice)
            with jax.default_matmul_precision("highest"):
                state = robot.step(state, action)
            return state, state.reward

        return jax.lax.scan(step, robot.reset(key), length=family.horizon)[1]

    inputs = (agent, start_keys(envs))
    return Work.compile(
        "env steps",
        lambda: jax.jit(jax.vmap(episode, (None, 0))).lower(*inputs),
        lambda rewards: jax.block_until_ready(rewards(*inputs)).size,
    )
