"""The episodes that a transfer records. Each is ended before it breaks the limit."""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax import prng
from costa_jax.adapt.agent import Agent, Choice, as_played, planning_only_in
from costa_jax.adapt.scores import Scores
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes, recurrent_rollout
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.levels import Level, choose
from costa_jax.evaluate.played_levels import play_levels
from costa_jax.evaluate.simulation import WANTED
from costa_jax.evaluate.tested import Tested, adapt_and_test
from costa_jax.trees import PyTree

_BATCH = 64  # One size, so that a policy compiles once.
_TRIAL = 16  # Episodes that a level plays at a time.


@dataclass(frozen=True)
class Practice:
    """It plays an evaluator's one task."""

    steps: list[Transition] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)  # Of each episode.

    def adapt(self, evaluator: Evaluator, trials: int) -> Tested:
        """Adaptations [trial] and their tests, as in `costa adapt`."""
        tested = adapt_and_test(evaluator, trials, lambda _, *x: self.play(evaluator, *x))
        adaptation = tested.adaptation
        if adaptation.episodes is not None:
            self._record(adaptation.episodes)
        self.costs.extend(adaptation.costs[adaptation.ran])
        return jax.tree.map(lambda x: x[0], tested)

    def best_level(self, evaluator: Evaluator, context: np.ndarray, key: Array) -> Level:
        """The level of a context that `costa export` would choose."""
        boldness = evaluator.agent.ladder.boldness

        def play(level: int, turn: int) -> Scores:
            keys = prng.split(prng.fold_in(prng.fold_in(key, level), turn), (1, 1, _TRIAL))
            choice = Choice(context[None, None, None], np.full((1, 1, 1), boldness[level], "f"))
            return self.play(evaluator, choice, keys)

        criterion = evaluator.criterion.among(len(boldness))
        levels = play_levels(boldness, play, evaluator.limit, criterion, evaluator.ending)
        return levels[choose(levels)]

    def play(self, evaluator: Evaluator, choices: Choice, keys: Array, noise: float = 0) -> Scores:
        """An episode that had to be ended counts as failed, since it was about to violate."""
        task = evaluator.task_set.take(np.full((1,) * keys.ndim, evaluator.tasks))
        scales = np.full((1,) * keys.ndim, noise, np.float32)
        inputs = evaluator.agent, task, as_played(choices), scales, WANTED
        episodes, scores = evaluator.simulate(
            "", _play_guarded, *inputs, keys=keys, batched_like=_BATCH
        )
        self._record(episodes)
        self.costs.extend(np.ravel(evaluator.limit.load(scores.costs)))
        return scores

    def _record(self, episodes: Episodes) -> None:
        self.steps.append(Transition(*(x[episodes.valid] for x in episodes.steps)))


def _noise(agent: Agent, key: Array, obs: Array, time: Array) -> Array:
    """White noise, which shows the critics what each action does, and a random feedback.

    The feedback lasts for the episode, so that some episodes have a truly better gait.
    """
    white_key, feedback_key = prng.split(key)
    feedback = prng.normal(feedback_key, (agent.action_size, len(obs))) / np.sqrt(len(obs))
    white = prng.normal(prng.fold_in(white_key, time), (agent.action_size,))
    return white + feedback @ jnp.clip(agent.normalizer.scale(obs), -3, 3)


@functools.partial(jax.jit, static_argnums=0)
def _play_guarded(
    env: Env,
    agent: Agent,
    tasks: Tasks,
    choices: Choice,
    noise_scales: Array,
    wanted: Array,
    keys: Array,
) -> tuple[Episodes, Scores]:
    def decide(notes: PyTree, obs: Array, time: Array, spent: Array) -> tuple[PyTree, Array, None]:
        noise = jax.vmap(_noise, (None, 0, 0, None))(agent, keys, obs, time)
        memory, action = agent.step(notes[0], obs, planning_only_in(wanted, choices), time, spent)
        action = agent.problem.playable(jnp.clip(action + noise_scales[:, None] * noise, -1, 1))
        return (memory, spent, notes[2]), action, None

    def watch(notes: PyTree, step: Transition) -> tuple[PyTree, Array]:
        """It ends an episode once another such step would break the limit."""
        memory, spent, _ = notes
        ends = ~agent.limit.is_kept(spent + 2 * step.cost)
        return (memory, spent, ends), ends

    notes = agent.blank_memory(choices), jnp.zeros((len(keys), *agent.limit.shape)), ~wanted
    episodes, (*_, ended) = recurrent_rollout(env, decide, tasks, keys, wanted, watch, notes)
    scores = Scores.of(episodes)._replace(failed=episodes.failed | ended)
    return Episodes(*episodes[:3]), scores
