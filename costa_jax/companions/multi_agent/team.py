"""A trained team."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.companions.multi_agent.config import PLACE_SETTINGS, TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.games.view import View
from costa_jax.companions.multi_agent.policy import Memory
from costa_jax.companions.multi_agent.ppo import TeamPpo, TeamState
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.nets.categorical import Categorical
from costa_jax.runs.companion import evaluation_key, only, read_run

_act = jax.jit(TeamPpo.act, static_argnums=0)


class Decision(NamedTuple):
    """[row, agent, ...]"""

    action: Array
    memory: Memory
    probs: Array | None = None
    mean: Array | None = None
    std: Array | None = None
    attention: Array | None = None


@dataclass(frozen=True)
class Team:
    _learner: TeamPpo
    _state: TeamState

    @jax_defaults()
    def act(
        self,
        obs: ArrayLike,
        memory: Memory | None = None,
        *,
        legal: ArrayLike | None = None,
        key: Array | None = None,
    ) -> Decision:
        """One step on observations [row, agent, obs]: greedy, or sampled if there is a key.

        Pass the last decision's `memory`, or none when the episodes start.
        """
        view = self._view(obs, legal, "row")
        memory = memory or self._learner.policy.blank_memory(len(view.obs))
        memory, action, (each, _, attention) = _act(self._learner, self._state, memory, view, key)
        if isinstance(each, Categorical):
            return Decision(action, memory, each.probs, attention=attention)
        return Decision(action, memory, None, each.mean, jnp.exp(each.log_std), attention)

    @jax_defaults()
    def replay(
        self, obs: ArrayLike, actions: ArrayLike, *, legal: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """The joint log-likelihood and mean entropy [episode, time] of whole episodes."""
        view = self._learner.scale(self._state, self._view(obs, legal, "episode", "time"))
        actions = jnp.array(actions)
        first = jnp.zeros(view.obs.shape[:2], bool).at[:, 0].set(True)
        choices = self._learner.policy.replay(self._state.policy.params, view, actions, first)
        return choices.log_prob(actions), choices.entropy()

    @jax_defaults()
    def evaluate(
        self, episodes: int = 100, *, seed: int = 0, sampled: bool = False
    ) -> dict[str, Any]:
        """Means over fresh episodes, and on a grid the attention by distance."""
        learner = self._learner
        env = self._learner.env
        scores, rows = learner.evaluate(
            self._state, evaluation_key(seed, episodes), episodes, sampled
        )
        results = {
            "env": env.spec.name,
            "method": learner.config.method,
            "step": int(self._state.step),
            "episodes": episodes,
            **scores.means(env),
            "cost_limit": env.spec.cost_limit,
        }
        if rows.steps.obs.position is not None:
            attention = learner.attention(self._state, rows)
            if attention is not None:
                results["attention_by_distance"] = _by_distance(attention, rows)
        return results

    def _view(self, obs: ArrayLike, legal: ArrayLike | None, *axes: str) -> View:
        spec = self._learner.env.spec
        view = spec.view(jnp.asarray(obs, float))
        if view.obs.shape[len(axes) :] != (spec.agents, spec.obs_size):
            needed = ", ".join([*axes, str(spec.agents), str(spec.obs_size)])
            raise InputError(f"obs has shape {view.obs.shape}, but must have [{needed}]")
        if legal is None:
            return view
        if np.shape(legal) != view.legal.shape or not np.any(legal, axis=-1).all():
            raise InputError(
                f"legal must have shape {view.legal.shape}, and allow each agent an action"
            )
        return view._replace(legal=jnp.asarray(legal, bool))


@jax_defaults()
def load_team(run: PathLike, **settings: Any) -> Team:
    """Restore a run's last team or, with `lagrangian`, the last that kept the limit.

    Args:
        run: The folder that `train_team` wrote.
        **settings: `env`, `task` and `backend`, which say where it plays.

    Returns:
        A team with `act(obs, memory)`, `replay(obs, actions)` and `evaluate(episodes)`.
    """
    stored = read_run(TeamConfig, run)
    config = stored.configured(only(settings, PLACE_SETTINGS))
    learner = TeamPpo(config.for_compiling(), team_env(config))
    for name in ("agents", "obs_size", "action_size", "discrete"):
        if (size := getattr(learner.env.spec, name)) != stored.facts[name]:
            raise InputError(f"{config.env} has {name} = {size}, but the team {stored.facts[name]}")
    state = stored.restore(lambda: learner.init(jax.random.PRNGKey(0)))
    return Team(learner, state.for_playing())


def _by_distance(attention: Array, rows: Episodes) -> dict[str, float]:
    valid = np.asarray(rows.valid)
    cells = np.asarray(rows.steps.obs.position)[valid]
    weights = np.asarray(attention)[valid]
    distance = np.abs(cells[:, None] - cells[:, :, None]).sum(axis=-1)
    return {str(x): float(weights[distance == x].mean()) for x in np.unique(distance)}
