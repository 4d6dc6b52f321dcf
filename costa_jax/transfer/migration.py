"""Opening a transfer of format 1, which added a residual from PPO to what adaptation had kept."""

import dataclasses
from collections import namedtuple
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.collect.collector import CollectorState
from costa_jax.collect.ppo import Ppo
from costa_jax.config.schema import CollectConfig
from costa_jax.envs_mjx.env import Env, Spec
from costa_jax.errors import InputError
from costa_jax.runs.companion import Stored
from costa_jax.runs.migration import UNADAPTED, restore_transfer
from costa_jax.runs.restored import Run
from costa_jax.transfer.config import TransferConfig
from costa_jax.trees import PyTree

_Candidate = namedtuple("_Candidate", "step learner passed merit")
_State = namedtuple("_State", "step kept choice learner adaptation_cost learning_cost")


class Corrected(struct.PyTreeNode):
    """It steps as an `Agent` does."""

    agent: Agent
    learner: CollectorState
    weights: Any  # Of the agent's action, and of the residual.
    config: CollectConfig = struct.field(pytree_node=False)

    @property
    def offline_contexts(self) -> Array:
        return self.agent.offline_contexts

    def blank_memory(self, choice: Choice) -> PyTree:
        return self.agent.blank_memory(choice)

    def step(self, memory: PyTree, obs: Array, *inputs: Any) -> tuple[PyTree, Array]:
        memory, action = self.agent.step(memory, obs, *inputs)
        residual = _ppo(self.agent, self.config).policy(self.learner, obs[None]).mean[0]
        return memory, jnp.clip(self.weights[0] * action + self.weights[1] * residual, -1, 1)


def is_residual(stored: Stored[TransferConfig]) -> bool:
    return stored.format_version == 1


def restore_residual(
    stored: Stored[TransferConfig], run: Run, blank: Choice
) -> tuple[Corrected, Choice | None, dict[str, Any]]:
    """Its agent, its choice unless that has to be made again, and what its results say of it."""
    agent = Agent.of(run.trainer, run.state, run.config.adapt)
    config = dataclasses.replace(run.config.collect, algo="ppo_lagrangian")

    def shapes() -> _State:
        learner, step, zero = (
            _ppo(agent, config).init(jax.random.key(0)),
            np.int32(0),
            np.float32(0),
        )
        return _State(step, _Candidate(step, learner, False, zero), blank, learner, zero, zero)

    state = stored.restore(shapes, read=restore_transfer)
    is_lost = state.choice is UNADAPTED
    if is_lost:
        _check_can_adapt(stored.folder.path, run)
    kept_step = 0 if is_lost else int(state.kept.step)
    weights = np.array([state.choice is not None, kept_step > 0], np.float32)
    history: dict[str, float] = {"step": int(state.step), "kept_step": kept_step}
    history |= {x: float(getattr(state, x)) for x in ("adaptation_cost", "learning_cost")}
    choice = None if is_lost else state.choice or blank
    return Corrected(agent, state.kept.learner, weights, config), choice, history


def _check_can_adapt(folder: Path, run: Run) -> None:
    if not run.trainer.problem.planning:
        raise InputError(
            f"{folder} began from the safety filter, which the planner has replaced; "
            f"give {run.path} to `costa train`, which adds that"
        )


def _ppo(agent: Agent, config: CollectConfig) -> Ppo:
    """It can act, but not learn."""
    env = Env()
    env.spec = Spec("transfer", 1, (agent.problem.obs_size,), agent.action_size)
    return Ppo(config, env)
