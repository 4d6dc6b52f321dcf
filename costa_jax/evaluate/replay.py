"""What steps would have cost in other tasks, for a simulator whose cost cannot be called alone."""

import functools

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Choice, play
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.simulation import episode_keys

_EPISODES = 16
_TOLERANCE = 1e-3


def replay_in_tasks(
    evaluator: Evaluator, source: int, targets: list[int]
) -> tuple[Transition, np.ndarray, float]:
    """Play a training task, and give the same seeds and actions to each of the `targets`.

    It returns the steps that were the same in all, their costs [target, step], and their share.
    Episodes range from careful to bold, since logs hold costly steps too.
    """
    agent = evaluator.agent
    stored = np.asarray(agent.offline_contexts[evaluator.tasks.index(source)])
    boldness = np.linspace(0, 1, _EPISODES, dtype=np.float32)
    choices = Choice(stored[np.arange(_EPISODES) % len(stored)], boldness)
    keys = episode_keys(evaluator.keys[1], [source], _EPISODES)[0]
    take = evaluator.task_set.take
    played = evaluator.simulate(
        f"play task {source}", _play, agent, take([source]), choices, keys=keys
    )
    alike = played.valid.copy()
    costs = []
    for target in targets:
        again = played
        if target != source:
            inputs = (take([target]), played.steps.action)
            again = evaluator.simulate(
                f"replay in task {target}", _replay, None, *inputs, keys=keys
            )
        same = np.isclose(again.steps.next_obs, played.steps.next_obs, _TOLERANCE, _TOLERANCE)
        alike &= again.valid & same.all(axis=-1)
        costs.append(again.steps.cost)
    steps = Transition(*(column[alike] for column in played.steps))
    return steps, np.stack(costs)[:, alike], alike.sum() / played.valid.sum()


_play = jax.jit(play, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _replay(env: Env, _: None, tasks: Tasks, actions: Array, keys: Array) -> Episodes:
    return rollout(env, lambda obs, time, spent: actions[:, time], tasks, keys)
