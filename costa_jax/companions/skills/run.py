"""Learning with skills, into a folder, and the policy that results."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from costa_jax.companions.config import ENV_SETTINGS
from costa_jax.companions.skills.config import SkillsConfig
from costa_jax.companions.skills.learner import Learner, SkillState
from costa_jax.companions.skills.ppo import PpoLearner
from costa_jax.companions.skills.sac import SacLearner
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.envs_mjx.episodes import Scores
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.companion import (
    Row,
    Stored,
    evaluation_key,
    find_run,
    finish_run,
    named_environment,
    only,
    read_run,
    write_results,
)
from costa_jax.simulators.host import from_unit_range

_choose = jax.jit(
    lambda learner, agent, obs, key: learner.choose(agent, obs, key), static_argnums=0
)


@jax_defaults()
def train_skills(
    skills: PathLike | None = None, out: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """Learn to choose among skills, or resume the run in `out`.

    Args:
        skills: The file from `extract_skills`. A run keeps its own copy, so resuming needs none.
        out: The run's folder. By default, one under `checkpoints`.
        **settings: The flags of `costa skills train`.

    Returns:
        The policy's evaluation, and its folder as `run`.
    """
    settings = named_environment(settings)
    fresh = SkillsConfig.resolve(settings)
    config, folder = find_run(fresh, settings, out, fresh.env, fresh.actions, fresh.algorithm)
    chosen = None if skills is None else SkillSet.read(local_path(skills))
    if folder.has_begun():
        own = stored_skills(read_run(SkillsConfig, folder.path))
        if chosen not in (None, own):
            raise InputError(f"{folder.path} started with other skills; choose another --out")
        chosen = own
    env = SkillEnv.of(chosen, config)
    learner = make_learner(config, env)

    def advance(state: SkillState) -> tuple[SkillState, Row]:
        until = min((int(state.step) // config.eval_every + 1) * config.eval_every, config.steps)
        state, (scores, sums, episodes, updates) = learner.train(env, state, until)
        row = Scores(*(total / episodes for total in scores)).means(env.inner)
        row |= {name: total / updates for name, total in sums.items() if updates}
        greedy, _ = SkillPolicy(learner, env, state)._play(config.eval_episodes, config.seed, False)
        return state, row | {f"greedy_{name}": x for name, x in greedy.means(env.inner).items()}

    def init() -> SkillState:
        return learner.init(jax.random.PRNGKey(config.seed))

    facts = {"skills": chosen and chosen._asdict(), "obs_shape": env.spec.obs_shape}
    state = finish_run(folder, config, facts, init, advance, config.steps)
    results = SkillPolicy(learner, env, state).evaluate(config.eval_episodes, seed=config.seed)
    return write_results(folder, results)


def make_learner(config: SkillsConfig, env: SkillEnv) -> Learner:
    algorithm = SacLearner if config.algorithm == "sac" else PpoLearner
    return algorithm(config.for_compiling("actions"), env.spec, env.inner.goals)


def stored_skills(stored: Stored[SkillsConfig]) -> SkillSet | None:
    return SkillSet.of(stored.facts["skills"]) if stored.facts["skills"] else None


@dataclass(frozen=True)
class SkillPolicy:
    _learner: Learner
    _env: SkillEnv
    _state: SkillState

    @jax_defaults()
    def act(self, obs: ArrayLike, key: Array | None = None) -> np.ndarray:
        """The actions [step, ...] of the skill for one observation, in the environment's units.

        It is the likeliest skill, or with a key a sample. Apply them in order, and then ask again.
        """
        obs = np.asarray(obs)
        spec = self._env.inner.spec
        if obs.shape != spec.obs_shape:
            raise InputError(f"obs has shape {obs.shape}, but the policy takes {spec.obs_shape}")
        actions, lengths = self._env.expand(
            _choose(self._learner, self._state.agent, obs[None], key)
        )
        skill = np.asarray(actions[0, : lengths[0]])
        return skill if spec.discrete else from_unit_range(skill, spec.bounds)

    @jax_defaults()
    def evaluate(
        self, episodes: int = 100, *, seed: int = 0, sampled: bool = False
    ) -> dict[str, Any]:
        """Means over fresh episodes."""
        return {
            "env": self._env.spec.name,
            "step": int(self._state.step),
            "first_reward_step": int(self._state.first_reward) or None,
            "episodes": episodes,
            **self._play(episodes, seed, sampled)[0].means(self._env.inner),
            "cost_limit": self._env.spec.cost_limit,
        }

    def _play(self, count: int, seed: int, sampled: bool) -> tuple[Scores, Array]:
        key = evaluation_key(seed, count)
        return self._learner.evaluate(self._env, self._state.agent, key, count, sampled)


@jax_defaults()
def load_skill_policy(run: PathLike, **settings: Any) -> SkillPolicy:
    """Restore the last checkpoint of a `train_skills` run.

    Args:
        run: The run's folder.
        **settings: `env`, `task`, `horizon`, `env_options`, `obs_key` and `backend`, for
            evaluation.

    Returns:
        A policy with `evaluate(episodes)`, and `act(obs, key)`, which gives all actions of one
        skill.
    """
    stored = read_run(SkillsConfig, run)
    config = stored.configured(only(settings, ENV_SETTINGS))
    env = SkillEnv.of(stored_skills(stored), config)
    if (seen := env.spec.obs_shape) != (shape := tuple(stored.facts["obs_shape"])):
        raise InputError(f"{config.env} has observations of shape {seen}, but the policy {shape}")
    learner = make_learner(config, env)
    return SkillPolicy(learner, env, stored.restore(lambda: learner.init(jax.random.PRNGKey(0))))
