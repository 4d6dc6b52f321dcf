"""A policy that has learnt a sequence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.learner import ContinualState, Learner
from costa_jax.companions.continual.multitask import MultiTaskSac
from costa_jax.companions.continual.sequence import Stop, make_sequence, named_entry
from costa_jax.config.settings import check_settings
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.companion import Row, evaluation_key, only, read_run
from costa_jax.simulators.host import from_unit_range


@dataclass(frozen=True)
class ContinualPolicy:
    _config: ContinualConfig
    _facts: Mapping[str, Any]
    _state: ContinualState

    @property
    def tasks(self) -> list[str]:
        return list(self._facts["tasks"])

    @jax_defaults()
    def act(self, obs: ArrayLike, task: int, key: Array | None = None) -> np.ndarray:
        """Actions [..., action] in the environment's units, on the task at that place in `tasks`.

        They are the means, or with a key samples.
        """
        obs = np.asarray(obs, np.float32)
        size = self._facts["obs_size"]
        if task not in range(len(self.tasks)):
            raise InputError(f"the sequence has tasks 0 to {len(self.tasks) - 1}, not {task}")
        if obs.shape[-1:] != (size,):
            raise InputError(f"obs has shape {obs.shape}, but must have [..., {size}]")
        action = make_learner(self._config, self._facts).act(self._state, task, obs, key)
        return from_unit_range(action, self._facts["bounds"][task])

    @jax_defaults()
    def evaluate(
        self, episodes: int = 100, *, seed: int = 0, sampled: bool = False
    ) -> dict[str, Any]:
        """Each task's means over fresh episodes."""
        stops = make_sequence(self._config)
        if [stop.name for stop in stops] != self.tasks:
            raise InputError(f"the policy's tasks are {' '.join(self.tasks)}")
        scores = zip(self.tasks, self._scores(stops, episodes, seed, sampled), strict=True)
        tasks = [{"task": name, **row} for name, row in scores]
        return {"step": int(self._state.step), "episodes": episodes, "tasks": tasks}

    def _scores(self, stops: list[Stop], episodes: int, seed: int, sampled: bool) -> list[Row]:
        learner = make_learner(self._config, self._facts)
        key = evaluation_key(seed, episodes)
        rows = []
        for index, (_, env, task) in enumerate(stops):
            scores = learner.evaluate(env, episodes, sampled, task, self._state, index, key)
            rows.append(scores.means(env))
            if env.spec.cost_limit is not None:
                kept = env.spec.limit.is_kept(np.asarray(scores.costs))
                rows[-1]["safe_fraction"] = float(np.mean(kept & (scores.failed == 0)))
        return rows


@jax_defaults()
def load_continual(run: PathLike, **settings: Any) -> ContinualPolicy:
    """Restore the last checkpoint of a `train_continual` run.

    Args:
        run: The run's folder.
        **settings: `backend`, and `tasks` where those have to be imported.

    Returns:
        A policy with `tasks`, `act(obs, task, key)` and `evaluate(episodes)`.
    """
    stored = read_run(ContinualConfig, run)
    config = stored.configured(named_tasks(only(settings, ("tasks", "backend"))))
    learner = make_learner(config, stored.facts)
    state = stored.restore(lambda: learner.init(jax.random.PRNGKey(0)))
    return ContinualPolicy(config, stored.facts, jax.device_put(state))


def named_tasks(settings: Mapping[str, Any]) -> dict[str, Any]:
    settings = check_settings(settings, ContinualConfig)
    if "tasks" in settings:
        settings["tasks"] = tuple(map(named_entry, settings["tasks"]))
    return settings


def make_learner(config: ContinualConfig, facts: Mapping[str, Any]) -> Learner:
    config = config.for_compiling("tasks", "backend")
    sizes = len(facts["tasks"]), facts["obs_size"], facts["action_size"]
    return Learner(MultiTaskSac(config, *sizes))
