"""The two ends between which our rollouts lie: one robot at a time, and physics alone."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import torch
from mujoco.batch import Batch
from torch import nn

from baselines.torch_nets import Actor
from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.bench.timing import Work
from costa_jax.bench.workloads import start_keys
from costa_jax.envs_mjx.environment import Environment
from costa_jax.envs_mjx.robot import PhysicsState

_GYMNASIUM: dict[str, tuple[str, dict[str, Any]]] = {
    "half_cheetah.xml": ("HalfCheetah-v5", {}),
    "ant.xml": ("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}),
}


def gymnasium_loop(env: Environment, agent: Agent, episodes: int = 8) -> Work:
    """Gymnasium's own environment of the same robot, and our policy's weights in PyTorch."""
    name, options = _GYMNASIUM[str(env.spec.robot.model_file)]
    robot = gymnasium.make(name, max_episode_steps=env.spec.horizon, **options)
    actor = Actor(jax.device_get(agent.actor_params), nn.SiLU)
    # It observes a few numbers less than ours, and the context follows those.
    rest = torch.zeros(actor.trunk[0].in_features - robot.reset()[0].size)
    size = env.spec.robot.action_size

    @torch.no_grad()
    def run() -> int:
        steps = 0
        for seed in range(episodes):
            (obs, _), ended = robot.reset(seed=seed), False
            while not ended:
                features = actor.trunk(torch.cat([torch.as_tensor(obs, dtype=torch.float32), rest]))
                action = actor.mean(features)[:size].tanh().numpy()
                obs, _, terminated, truncated, _ = robot.step(action)
                steps, ended = steps + 1, terminated or truncated
        return steps

    return Work("env steps", run)


def bare_engine(env: Environment, agent: Agent, envs: int) -> Work:
    """The engine alone, replaying the actions that our rollouts take from the same starts."""
    keys, choice = start_keys(envs), Choice(jnp.zeros(agent.offline_contexts.shape[-1]), 0.0)
    episodes = jax.jit(play, static_argnums=0)(env, agent, 0, choice, keys)
    start = jax.jit(env.reset)(keys)
    actions, valid = episodes.steps.action.swapaxes(0, 1), episodes.valid.T
    steps = int(valid.sum())
    if env.backend == "mjx":

        @jax.jit
        def replay(state: PhysicsState, *inputs: jax.Array) -> PhysicsState:
            return jax.lax.scan(lambda s, x: (env.physics.step(s, *x), None), state, inputs)[0]

        return Work(
            "env steps", lambda: jax.block_until_ready(replay(start, actions, valid)) and steps
        )

    batch, controls = (
        Batch(env.model, envs),
        list(zip(*jax.device_get((actions, valid)), strict=True)),
    )

    def run() -> int:
        batch.qpos, batch.qvel, batch.qacc_warmstart = map(np.asarray, start[:3])
        for action, active in controls:
            batch.ctrl = action
            batch.step(active, nstep=env.spec.robot.substeps)
        return steps

    return Work("env steps", run)
