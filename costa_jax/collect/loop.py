"""Training a collector on each task, and storing the episodes that it saw."""

import dataclasses
import functools
import operator
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.collect.collector import Collector, CollectorState
from costa_jax.collect.keeping import Keeping
from costa_jax.collect.ppo import Ppo
from costa_jax.collect.progress_file import Collected, ProgressFile
from costa_jax.collect.trust_region import Cpo, Trpo
from costa_jax.config.schema import Algo, Config
from costa_jax.datasets.choices import described, one_hot
from costa_jax.datasets.diagnosis import is_useless
from costa_jax.datasets.storage import Log, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Tasks
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.errors import DivergenceError, InputError
from costa_jax.files import PathLike, local_path, locked
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify, progress_bar
from costa_jax.runs.memory import check_collection_fits, release_freed
from costa_jax.signals import deferred_stop
from costa_jax.simulators.logs import dataset_of, read_logs, stored_as
from costa_jax.simulators.migration import marks
from costa_jax.simulators.registry import JobEnv, make_job_env, tasks_of
from costa_jax.simulators.tasks import TaskSet
from costa_jax.simulators.user import UserEnv
from costa_jax.train.mesh import place_here
from costa_jax.version import VERSION

COLLECTORS: dict[Algo, type[Collector]] = {
    "cpo": Cpo,
    "ppo": Ppo,
    "ppo_lagrangian": Ppo,
    "trpo": Trpo,
    "trpo_lagrangian": Trpo,
}
_SAVE_SECONDS = 120
_USELESS = (
    "its collector's safe episodes return hardly more than its first ones did, so they teach "
    "nothing; delete it, and collect with a higher collect.cost_target or more collect.steps"
)
_FEW_TASKS = 6  # More are counted in messages, and not listed.


@jax_defaults()
def collect_datasets(
    config: Config, data: PathLike = "data", *, tasks: Sequence[int] | None = None
) -> dict[int, Path]:
    """Collect a dataset for each task with an on-policy safe learner. It resumes.

    A dataset that exists is checked and kept. A task's data does not depend on which others were
    asked for, or on an interruption.

    Args:
        config: The job's settings, from `make_config`.
        data: The folder of the datasets.
        tasks: The tasks' numbers. By default, all training tasks.

    Returns:
        Each task's file, by the task's number.
    """
    env = make_job_env(config.env, config.backend)
    task_set = tasks_of(config)
    root = local_path(data)
    wanted = task_set.trained if tasks is None else list(map(task_set.check, tasks))
    paths = {task: dataset_of(root, task_set, task) for task in wanted}
    _check_kept(task_set, {task: path for task, path in paths.items() if path.exists()})
    for half in (task_set.training_tasks, task_set.held_out_tasks):
        if _missing(half, paths):
            check_collection_fits(config, len(half) * env.spec.horizon, env.spec.obs_size)
            shared = config.collect.shared and half == task_set.training_tasks
            groups = np.reshape(half, (1, -1) if shared else (-1, 1))
            _write_batch(config, env, task_set, groups, root, paths)
    return paths


def _check_kept(tasks: TaskSet, paths: dict[int, Path]) -> None:
    kept = []
    for task, path in paths.items():
        (log,) = read_logs([path], tasks.family.name, [tasks.parameters(task)])
        kept.append(f"{path}, which is from {log.algo}" if log.algo else str(path))
    if len(kept) > _FEW_TASKS:
        notify(f"Keeping {kept[0]}, and {len(kept) - 1} more; set --data to collect anew.")
        return
    for each in kept:
        notify(f"Keeping {each}; delete it or set --data to collect anew.")


def _missing(tasks: Iterable[int], paths: dict[int, Path]) -> list[int]:
    return [task for task in tasks if task in paths and not paths[task].exists()]


def _write_batch(
    config: Config,
    env: JobEnv,
    tasks: TaskSet,
    groups: np.ndarray,
    data: Path,
    paths: dict[int, Path],
) -> None:
    """Run a collector on each group [collector, task], and write the `paths` that are missing."""
    folder, first_number = stored_as(data, tasks, groups[0, 0])
    numbers = groups - groups[0, 0] + first_number
    waiting = functools.partial(notify, f"Waiting for another process that collects into {folder}.")
    provenance = {
        "env": config.env,
        "preset": config.preset,
        "seed": config.seed,
        "backend": env.backend,
        "collect": dataclasses.asdict(config.collect),
        "versions": {"costa-jax": VERSION, "mujoco": mujoco.__version__},
    }
    if names := env.spec.limit.names:
        provenance["cost_names"] = names
    if isinstance(env, UserEnv):
        provenance["action_range"] = env.family.action_range.tolist()
        if choices := env.family.action_choices:
            provenance |= described(choices)
        if window := env.spec.limit.window:
            provenance["cost_window"] = window
    else:
        provenance |= marks(env.family)

    def record(task: int) -> dict[str, Any]:
        drawn_by = {"task_seed": config.task_seed} if tasks.parameters(task) else {}
        return drawn_by | tasks.identify(task)

    with ExitStack() as locks:
        # A draw has one lock, since a process may not open a file for each of a thousand tasks.
        drawn = folder != data
        if drawn:
            locks.enter_context(locked(folder / ".lock", waiting))
        files = {}
        for row, group in enumerate(groups.tolist()):
            name = f".{config.env}_{numbers[row, 0]}"
            if _missing(group, paths) and not drawn:
                locks.enter_context(locked(folder / f"{name}.lock", waiting))
            if _missing(group, paths):  # Unless the process that held the lock has written them.
                settings = provenance | record(group[0])
                if isinstance(env, UserEnv):
                    settings["keywords"] = [env.family.keywords[task] for task in group]
                files[row] = ProgressFile(folder / f"{name}.collecting", settings)
        if files:
            steps = _collect(config, env, tasks, groups, numbers[:, 0], files)
            for task in _missing(steps, paths):
                own = {"task": stored_as(data, tasks, task)[1], **record(task)}
                if config.preset != "smoke" and is_useless(steps[task], env.spec.limit):
                    own["warnings"] = [_USELESS]
                    notify(f"Warning: {paths[task]}: {_USELESS}.")
                if env.family.action_choices:
                    steps[task] = steps[task]._replace(action=one_hot(steps[task].action))
                write_log(paths[task], Log(steps[task], provenance | own))
            for file in files.values():
                file.path.unlink(missing_ok=True)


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


def _collect(
    config: Config,
    env: JobEnv,
    task_set: TaskSet,
    groups: np.ndarray,
    streams: np.ndarray,
    files: dict[int, ProgressFile],
) -> dict[int, Transition]:
    """Train the groups that have `files`, until each has the episodes that it is to keep.

    The other groups stay in the batch, idle. A program of another shape would round differently.
    """
    learner = COLLECTORS[config.collect.algo](config.collect, env, groups.shape[1])
    members = groups.tolist()
    failures = np.zeros(len(groups), int)
    pieces: dict[int, list[Transition]] = {task: [] for row in files for task in members[row]}
    state, keys = jax.tree.map(np.array, _start(learner, np.uint32(config.seed), streams))
    keepings = [Keeping.evenly(config.collect, learner.iterations, len(x)) for x in members]
    usual_slots = keepings[0].keep.sum(axis=1).max()
    for row, file in files.items():
        if earlier := file.load(state, members[row], keepings[row]):
            for column, own in zip(*map(jax.tree.leaves, (state, earlier.state)), strict=True):
                column[row] = own
            failures[row], keepings[row] = earlier.failures, earlier.keeping
            pieces |= {task: [steps] for task, steps in earlier.steps.items()}
    start = (state, jax.random.wrap_key_data(keys), task_set.take(groups))
    state, keys, tasks = place_here(start, env.on_one_device)

    def joined(tasks: Collection[int]) -> dict[int, Transition]:
        for task in tasks:  # In place, so that only one task's steps are ever held twice.
            pieces[task] = [jax.tree.map(lambda *x: np.concatenate(x), *pieces[task])]
            release_freed()
        return {task: pieces[task][0] for task in tasks}

    def save(state: CollectorState) -> None:
        fetched = jax.device_get(state)
        for row, file in files.items():
            own = jax.tree.map(operator.itemgetter(row), fetched)
            file.save(Collected(own, failures[row], joined(members[row]), keepings[row]))

    def store(episodes: Episodes, keep: np.ndarray) -> None:
        """Add the episodes in `keep` [collector, episode]. Only two shapes ever compile."""
        slots = usual_slots if keep.sum(axis=1).max() <= usual_slots else keep.shape[1]
        numbers = np.argsort(~keep, axis=1, kind="stable")[:, :slots]
        picked = jax.device_get(_pick(episodes, numbers))
        used = np.take_along_axis(keep, numbers, axis=1)
        for index, task in np.ndenumerate(groups):
            if task in pieces:
                rows = picked.valid[index] & used[index[0], :, None]
                pieces[task].append(Transition(*(x[index][rows] for x in picked.steps)))

    def has_learned(row: int, done: int) -> bool:
        """A collector that stands still has settled too, but may yet find a way."""
        if not keepings[row].has_settled(done, config.collect, env.spec.limit.total):
            return False
        return not any(is_useless(x, env.spec.limit) for x in joined(members[row]).values())

    # A collector that was saved further on waits for the others.
    resumed_at = np.full(len(groups), learner.iterations)
    resumed_at[list(files)] = np.array(state.iteration)[list(files)]
    first = int(resumed_at.min())
    saved_at = time.monotonic()
    title = f"collect task{'s' * (len(pieces) > 1)} {', '.join(map(str, pieces))}"
    if len(pieces) > _FEW_TASKS:
        title = f"collect {len(pieces)} tasks"
    with deferred_stop() as request, progress_bar(title, learner.iterations, first) as update:
        for iteration in range(first, learner.iterations):
            unfinished = (resumed_at < learner.iterations) & [iteration < x.end for x in keepings]
            if not unfinished.any():
                update(learner.iterations, f"it had what it needed after {iteration} iterations")
                break
            due = unfinished & (resumed_at <= iteration)
            try:
                with env.running():
                    after, episodes, harvest = _iterate(learner, state, tasks, keys, due)
                    harvest = jax.device_get(harvest)
            except InputError as error:  # The user's simulator has failed.
                if iteration > first:
                    save(state)
                raise InputError(f"{error}; the same command takes up from here") from error
            state = after
            if any(harvest.failures == learner.group * config.collect.episodes_per_iteration):
                raise DivergenceError(
                    f"{title}: every episode of iteration {iteration} blew up; "
                    "lower collect.learning_rate or collect.max_kl"
                )
            failures += harvest.failures
            store(episodes, due[:, None] & [x.keep[iteration] for x in keepings])
            for row in np.flatnonzero(due).tolist():
                keepings[row].curve[iteration] = harvest.means[row]
                if has_learned(row, iteration + 1):
                    keepings[row] = keepings[row].hurried(iteration + 1)
            if due.any():
                note = "return {:.0f}, cost {:.1f}".format(*harvest.means[due].mean(axis=(0, 1)))
                update(iteration + 1, f"{note} ({env.backend} physics)")
            if (stopping := bool(request)) or time.monotonic() - saved_at > _SAVE_SECONDS:
                save(state)
                saved_at = time.monotonic()
            if stopping:
                request.stop()
    if failed := failures.sum():
        notify(f"The simulation blew up in {failed} episodes; each ended there with a cost of 1.")
    return joined(pieces)
