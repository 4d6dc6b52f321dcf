"""A policy that COG or cloning has trained."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from costa_jax.companions.config import ENV_SETTINGS
from costa_jax.companions.demonstrations import Space
from costa_jax.companions.envs import env_of
from costa_jax.companions.film import film
from costa_jax.companions.prior_data import epochs
from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.companions.prior_data.epochs import CogState
from costa_jax.companions.prior_data.learner import Cql
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.episodes import Scores, blank_obs, blank_step
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.online.replay import Buffer
from costa_jax.report.film import film_path
from costa_jax.runs.companion import Stored, evaluation_key, only, read_run
from costa_jax.simulators.host import from_unit_range


@dataclass(frozen=True)
class CogPolicy:
    _config: CogConfig
    _learner: Cql
    _space: Space
    _state: CogState

    @jax_defaults()
    def act(self, obs: ArrayLike, key: Array | None = None) -> np.ndarray:
        """Actions in the environment's units, for an observation or a batch. A key samples."""
        obs = np.asarray(obs)
        shape = self._space.obs_shape
        if obs.shape[-len(shape) :] != shape or (len(shape) == 3 and obs.dtype != np.uint8):
            kind = blank_obs(shape).dtype
            raise InputError(f"obs is {obs.dtype} {obs.shape}, but the policy takes {kind} {shape}")
        action = epochs.act(self._learner, self._state, obs.reshape(-1, *shape), key)
        action = from_unit_range(action, self._space.bounds)
        return action.reshape(*obs.shape[: -len(shape)], -1)

    @jax_defaults()
    def evaluate(
        self, episodes: int = 100, *, seed: int = 0, sampled: bool = False
    ) -> dict[str, Any]:
        """Means over fresh episodes."""
        env = fitting_env(self._config, self._space)
        return {
            "env": env.spec.name,
            "task": self._config.task,
            "epoch": int(self._state.step),
            "episodes": episodes,
            **self._play(episodes, seed, sampled)[0].means(env),
        }

    @jax_defaults()
    def film(self, out: PathLike, *, seed: int = 0, sampled: bool = False) -> None:
        """Write one episode as a GIF or an MP4."""
        key = evaluation_key(seed, 1)
        env = fitting_env(self._config, self._space, renders=True)

        def act(obs: Array, time: int) -> Array:
            noise_key = jax.random.fold_in(key, time) if sampled else None
            return epochs.act(self._learner, self._state, obs, noise_key)

        film(env, act, self._config.task, key, film_path(out))

    def _play(self, count: int, seed: int, sampled: bool) -> tuple[Scores, Episodes]:
        env = fitting_env(self._config, self._space)
        key = evaluation_key(seed, count)
        state = self._state._replace(online=None)
        return epochs.run_episodes(
            self._learner, env, count, state, self._config.task, key, sampled
        )


def fitting_env(config: CogConfig, space: Space, renders: bool = False) -> Env:
    env = env_of(config, renders)
    env.spec.require_continuous()
    space.check(Space.of(env.spec))
    return env


@jax_defaults()
def load_cog(run: PathLike, *, checkpoint_epoch: int | None = None, **settings: Any) -> CogPolicy:
    """Restore the policy of a `train_cog`, `finetune_cog` or `clone_behaviour` run.

    Args:
        run: The run's folder.
        checkpoint_epoch: The epoch to restore. By default, the last.
        **settings: `env`, `task`, `horizon`, `env_options`, `obs_key` and `backend`, for
            evaluation.

    Returns:
        A policy with `act(obs, key)`, `evaluate(episodes)` and `film(out)`.
    """
    stored = read_run(CogConfig, run)
    config = stored.configured(only(settings, ENV_SETTINGS))
    return CogPolicy(config, *reopen(stored, checkpoint_epoch))


def reopen(stored: Stored[CogConfig], epoch: int | None) -> tuple[Cql, Space, CogState]:
    facts = stored.facts
    space = Space("the policy", tuple(facts["obs_shape"]), facts["action_size"], facts["bounds"])
    learner = make_learner(stored.config, space, facts["stage"])

    def init() -> CogState:
        state = epochs.start(learner, jax.random.PRNGKey(0), blank_obs(space.obs_shape)[None])
        return state._replace(online=online_buffer(space, facts["online_rows"]))

    return learner, space, stored.restore(init, epoch)


def make_learner(config: CogConfig, space: Space, stage: Any) -> Cql:
    return Cql(config.for_compiling(*ENV_SETTINGS), space.obs_shape, space.action_size, stage)


def online_buffer(space: Space, rows: int) -> Buffer | None:
    row = blank_step(space.obs_shape, jnp.zeros(space.action_size))
    return Buffer.empty(row, rows) if rows else None
