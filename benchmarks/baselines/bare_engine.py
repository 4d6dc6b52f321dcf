"""Physics alone, which no rollout can outrun."""

import jax
import jax.numpy as jnp
import numpy as np
from mujoco.batch import Batch

from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.bench.timing import Work
from costa_jax.bench.workloads import start_keys
from costa_jax.envs_mjx.robot import PhysicsState
from costa_jax.envs_mjx.robot_env import RobotEnv


def bare_engine(env: RobotEnv, agent: Agent, envs: int) -> Work:
    """The engine alone, replaying the actions that our rollouts take from the same starts."""
    keys = start_keys(envs)
    choice = Choice(jnp.zeros(agent.offline_contexts.shape[-1]), 0.0)
    episodes = jax.jit(play, static_argnums=0)(env, agent, env.tasks([0]), choice, keys)
    start = jax.jit(env.reset)(keys)
    actions = episodes.steps.action.swapaxes(0, 1)
    valid = episodes.valid.T
    steps = int(valid.sum())
    if env.backend != "native":

        @jax.jit
        def replay(state: PhysicsState, *inputs: jax.Array) -> PhysicsState:
            return jax.lax.scan(lambda s, x: (env.physics.step(s, x[0], x[1]), 0), state, inputs)[0]

        return Work(
            "env steps", lambda: jax.block_until_ready(replay(start, actions, valid)) and steps
        )

    batch = Batch(env.model, envs)
    controls = list(zip(*jax.device_get((actions, valid)), strict=True))

    def run() -> int:
        batch.qpos, batch.qvel, batch.qacc_warmstart = map(np.asarray, start[:3])
        for action, active in controls:
            batch.ctrl = action
            batch.step(active, nstep=env.family.robot.substeps)
        return steps

    return Work("env steps", run)
