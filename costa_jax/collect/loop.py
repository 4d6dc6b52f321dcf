"""Training a batch of collectors, and keeping the episodes that they see."""

import functools
import operator
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.collect.collector import Collector, CollectorState
from costa_jax.collect.keeping import Keeping
from costa_jax.collect.ppo import Ppo
from costa_jax.collect.progress_file import Collected, ProgressFile
from costa_jax.collect.trust_region import Cpo, Trpo
from costa_jax.config.schema import Algo, Config
from costa_jax.datasets.diagnosis import is_useless
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Tasks
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.errors import DivergenceError, InputError
from costa_jax.progress import notify, progress_bar
from costa_jax.runs.memory import release_freed
from costa_jax.signals import deferred_stop
from costa_jax.simulators.registry import JobEnv
from costa_jax.simulators.tasks import TaskSet
from costa_jax.train.mesh import place_here

COLLECTORS: dict[Algo, type[Collector]] = {
    "cpo": Cpo,
    "ppo": Ppo,
    "ppo_lagrangian": Ppo,
    "trpo": Trpo,
    "trpo_lagrangian": Trpo,
}
_SAVE_SECONDS = 120
FEW_TASKS = 6  # More are counted in messages, and not listed.


class _Harvest(NamedTuple):
    """What leaves the device after every iteration."""

    failures: Any  # [collector]
    means: Any  # [collector, task, return and cost]


@functools.partial(jax.jit, static_argnums=0)
def _iterate(
    learner: Collector, states: CollectorState, tasks: Tasks, keys: Array, due: Array
) -> tuple[CollectorState, Episodes, _Harvest]:
    """Advance the collectors that are `due`."""
    after, episodes = learner.iterate(states, tasks, keys, due)
    figures = episodes.returns, learner.env.spec.limit.load(episodes.costs)
    harvest = _Harvest(episodes.failed.sum(axis=(1, 2)), jnp.stack(figures, axis=-1).mean(axis=2))
    return after, episodes._replace(extras=None), harvest


@jax.jit
def _pick(episodes: Episodes, numbers: Array) -> Episodes:
    """Each collector's episodes with its `numbers`, so that no others leave the device."""
    return jax.vmap(lambda own, numbers: jax.tree.map(lambda x: x[:, numbers], own))(
        episodes, numbers
    )


# It runs once, so optimising it would only take time.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def _start(learner: Collector, seed: Any, streams: Array) -> tuple[CollectorState, Array]:
    """Each collector's first state, and the data of its key."""

    def start(stream: Array) -> tuple[CollectorState, Array]:
        init_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), stream))
        return learner.init(init_key), jax.random.key_data(key)

    return jax.lax.map(start, streams)


class Collection:
    """A collector for each of the `groups` [collector, task], of which those with `files` train.

    The others stay in the batch, idle. A program of another shape would round differently.
    """

    def __init__(
        self,
        config: Config,
        env: JobEnv,
        task_set: TaskSet,
        groups: np.ndarray,
        streams: np.ndarray,
        files: dict[int, ProgressFile],
    ) -> None:
        self._config, self._env, self._groups, self._files = config.collect, env, groups, files
        self._learner = learner = COLLECTORS[config.collect.algo](
            config.collect, env, groups.shape[1]
        )
        self._failures = np.zeros(len(groups), int)
        self._pieces: dict[int, list[Transition]] = {
            task: [] for task in groups[list(files)].ravel().tolist()
        }
        self._keepings = [
            Keeping.evenly(config.collect, learner.iterations, len(x)) for x in groups
        ]
        self._usual_slots = self._keepings[0].keep.sum(axis=1).max()
        state, keys = jax.tree.map(np.array, _start(learner, np.uint32(config.seed), streams))
        # A collector that was saved further on waits for the others.
        self._resumed_at = np.full(len(groups), learner.iterations)
        for row in files:
            self._resume(row, state)
            self._resumed_at[row] = state.iteration[row]
        start = (state, jax.random.wrap_key_data(keys), task_set.take(groups))
        self._state, self._keys, self._tasks = place_here(start, env.on_one_device)

    def finish(self) -> dict[int, Transition]:
        """Train until each collector has the episodes that it is to keep. Returns them by task."""
        first, most = int(self._resumed_at.min()), self._learner.iterations
        saved_at = time.monotonic()
        with deferred_stop() as request, progress_bar(self._title, most, first) as update:
            for iteration in range(first, most):
                unfinished = (self._resumed_at < most) & [iteration < x.end for x in self._keepings]
                if not unfinished.any():
                    update(most, f"it had what it needed after {iteration} iterations")
                    break
                due = unfinished & (self._resumed_at <= iteration)
                try:
                    means = self._advance(iteration, due)
                except InputError as error:  # The user's simulator has failed.
                    if iteration > first:
                        self._save()
                    raise InputError(f"{error}; the same command takes up from here") from error
                if due.any():
                    note = "return {:.0f}, cost {:.1f}".format(*means[due].mean(axis=(0, 1)))
                    update(iteration + 1, f"{note} ({self._env.backend} physics)")
                if (stopping := bool(request)) or time.monotonic() - saved_at > _SAVE_SECONDS:
                    self._save()
                    saved_at = time.monotonic()
                if stopping:
                    request.stop()
        if count := self._failures.sum():
            notify(
                f"The simulation blew up in {count} episodes; each ended there with a cost of 1."
            )
        return self._joined(self._pieces)

    @property
    def _title(self) -> str:
        if (count := len(self._pieces)) > FEW_TASKS:
            return f"collect {count} tasks"
        return f"collect task{'s' * (count > 1)} {', '.join(map(str, self._pieces))}"

    def _advance(self, iteration: int, due: np.ndarray) -> np.ndarray:
        """One iteration of the collectors that are `due`. Returns their `_Harvest.means`."""
        with self._env.running():
            state, episodes, harvest = _iterate(
                self._learner, self._state, self._tasks, self._keys, due
            )
            harvest = jax.device_get(harvest)
        if any(harvest.failures == self._learner.group * self._config.episodes_per_iteration):
            raise DivergenceError(
                f"{self._title}: every episode of iteration {iteration} blew up; "
                "lower collect.learning_rate or collect.max_kl"
            )
        self._state = state
        self._failures += harvest.failures
        self._store(episodes, due[:, None] & [x.keep[iteration] for x in self._keepings])
        for row in np.flatnonzero(due).tolist():
            self._keepings[row].curve[iteration] = harvest.means[row]
            if self._has_learned(row, iteration + 1):
                self._keepings[row] = self._keepings[row].hurried(iteration + 1)
        return harvest.means

    def _store(self, episodes: Episodes, keep: np.ndarray) -> None:
        """Add the episodes in `keep` [collector, episode]. Only two shapes ever compile."""
        is_usual = keep.sum(axis=1).max() <= self._usual_slots
        slots = self._usual_slots if is_usual else keep.shape[1]
        numbers = np.argsort(~keep, axis=1, kind="stable")[:, :slots]
        picked = jax.device_get(_pick(episodes, numbers))
        used = np.take_along_axis(keep, numbers, axis=1)
        for index, task in np.ndenumerate(self._groups):
            if task in self._pieces:
                rows = picked.valid[index] & used[index[0], :, None]
                self._pieces[task].append(Transition(*(x[index][rows] for x in picked.steps)))

    def _has_learned(self, row: int, done: int) -> bool:
        """A collector that stands still has settled too, but may yet find a way."""
        limit = self._env.spec.limit
        if not self._keepings[row].has_settled(done, self._config, limit.total):
            return False
        logs = self._joined(self._groups[row].tolist()).values()
        return not any(is_useless(steps, limit) for steps in logs)

    def _joined(self, tasks: Iterable[int]) -> dict[int, Transition]:
        joined = {}
        for task in tasks:  # In place, so that only one task's steps are ever held twice.
            joined[task] = jax.tree.map(lambda *x: np.concatenate(x), *self._pieces[task])
            self._pieces[task] = [joined[task]]
            release_freed()
        return joined

    def _save(self) -> None:
        fetched = jax.device_get(self._state)
        for row, file in self._files.items():
            own = jax.tree.map(operator.itemgetter(row), fetched)
            steps = self._joined(self._groups[row].tolist())
            file.save(Collected(own, self._failures[row], steps, self._keepings[row]))

    def _resume(self, row: int, state: CollectorState) -> None:
        """Take up a collector's saved work, if it has any. It overwrites that row of `state`."""
        tasks = self._groups[row].tolist()
        if earlier := self._files[row].load(state, tasks, self._keepings[row]):
            for column, own in zip(*map(jax.tree.leaves, (state, earlier.state)), strict=True):
                column[row] = own
            self._failures[row], self._keepings[row] = earlier.failures, earlier.keeping
            self._pieces |= {task: [steps] for task, steps in earlier.steps.items()}
