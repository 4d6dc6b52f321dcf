"""Trained policies, since a robot that runs has other contacts than one that lies on the floor."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from commands import timed_command
from records import ROOT, WORK

from costa_jax import load_run, make_config, register_environment
from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.bench import workloads
from costa_jax.config.schema import Preset
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.simulators.registry import make_robot_env

GO1 = str(ROOT / "examples/go1.py")
_JOB = WORK / "job-cpu-auto-seed0"  # Where `whole_job.py` leaves its runs.


class Gait(NamedTuple):
    """A policy that is told that it is in the first task, at its careful end."""

    name: str
    agent: Agent

    @classmethod
    def of(cls, env: str, preset: Preset) -> "Gait":
        """Trained under the `cpu` preset. Under any other, to save time, it is untrained."""
        name = register_environment(env) if env.endswith(".py") else env
        if preset != "cpu":
            config = make_config(name, preset, {"collect.kept_episodes": 8})
            return cls(name, workloads.untrained_agent(config, workloads.random_data(config)))
        folder = _JOB / Path(env).stem
        if not (folder / "results.json").exists():
            timed_command("run", env, "--preset", preset, "--data", _JOB / "data", "--out", folder)
        run = load_run(folder)
        return cls(name, Agent.of(run.trainer, run.state, run.config.adapt))

    @property
    def choice(self) -> Choice:
        return Choice(self.agent.offline_contexts[0, 0], jnp.float32(0))

    def episodes(self, count: int) -> Episodes:
        """On the C engine, with their states."""
        env = make_robot_env(self.name, "native", filmed=True)
        inputs = self.agent, env.tasks([0]), self.choice, workloads.start_keys(count)
        return jax.device_get(jax.jit(play, static_argnums=0)(env, *inputs))

    def input_map(self) -> np.ndarray:
        """The affine map [nq + nv + 1, input] from qpos and qvel to the actor's inputs.

        A peer observes the same motion in another order, and must be given the same gait.
        """
        episodes = self.episodes(8)
        motion = np.dstack([episodes.states.qpos, episodes.states.qvel])[episodes.valid]
        obs = self.agent.normalizer.scale(episodes.steps.next_obs[episodes.valid])
        inputs = np.hstack([obs, np.tile(self.choice.context, (len(obs), 1))])
        return np.linalg.lstsq(np.c_[motion, np.ones(len(obs))], inputs)[0].astype(np.float32)
