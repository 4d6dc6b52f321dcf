"""Training a collector on each task, and storing the episodes that it saw."""

import dataclasses
import functools
import operator
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.collect.collector import Collector, CollectorState
from costa_jax.collect.ppo import Ppo
from costa_jax.collect.progress_file import Collected, ProgressFile
from costa_jax.collect.trust_region import Cpo, Trpo
from costa_jax.config.schema import Algo, CollectConfig, Config
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.tasks import read_logs
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.environment import Environment, make_environment
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.errors import DivergenceError
from costa_jax.files import PathLike, local_path, locked
from costa_jax.progress import notify, progress_bar
from costa_jax.signals import deferred_stop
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


def collect_datasets(
    config: Config, data: PathLike = "data", *, tasks: Sequence[int] | None = None
) -> dict[int, Path]:
    """Write a dataset for each task, by default each training task, and return their files.

    A dataset that exists is checked and kept. A task's data does not depend on which others were
    asked for, or on an interruption.
    """
    env = make_environment(config.env, config.backend)
    if tasks is None:
        tasks = env.spec.training_tasks
    paths = {
        env.spec.check_task(task): dataset_path(local_path(data), config.env, task)
        for task in tasks
    }
    for path in paths.values():
        if path.exists():
            algo = read_logs([path], config.env)[0].algo
            source = f", which is from {algo}" if algo else ""
            notify(f"Keeping {path}{source}; delete it or set --data to collect anew.")
    for tasks in (env.spec.training_tasks, env.spec.held_out_tasks):
        if _missing(tasks, paths):
            shared = config.collect.shared and tasks[0] in env.spec.training_tasks
            _write_batch(config, env, [tasks] if shared else [[task] for task in tasks], paths)
    return paths


def _missing(tasks: list[int], paths: dict[int, Path]) -> list[int]:
    return [task for task in tasks if task in paths and not paths[task].exists()]


def _write_batch(
    config: Config, env: Environment, groups: list[list[int]], paths: dict[int, Path]
) -> None:
    """Run a collector on each group of tasks, and write those of their `paths` that are missing."""
    data = next(iter(paths.values())).parents[1]
    waiting = functools.partial(notify, f"Waiting for another process that collects into {data}.")
    provenance = {
        "env": config.env,
        "preset": config.preset,
        "seed": config.seed,
        "backend": env.backend,
        "collect": dataclasses.asdict(config.collect),
        "versions": {"costa-jax": VERSION, "mujoco": mujoco.__version__},
    }
    with ExitStack() as locks:
        files = {}
        for row, tasks in enumerate(groups):
            name = f".{config.env}_{tasks[0]}"
            if _missing(tasks, paths):
                locks.enter_context(locked(data / f"{name}.lock", waiting))
            if _missing(tasks, paths):  # Unless the process that held the lock has written them.
                files[row] = ProgressFile(data / f"{name}.collecting", provenance)
        if files:
            steps = _collect(config, env, groups, files)
            for task in _missing(list(steps), paths):
                write_log(paths[task], Log(steps[task], provenance | {"task": task}))
            for file in files.values():
                file.path.unlink(missing_ok=True)


class _Harvest(NamedTuple):
    """What leaves the device after an iteration."""

    kept: Episodes  # [collector, group, episode]
    failures: Any  # [collector]
    mean_return: Any
    mean_cost: Any


@functools.partial(jax.jit, static_argnums=0)
def _iterate(
    learner: Collector, states: CollectorState, tasks: Array, keys: Array, due: Array, kept: Array
) -> tuple[CollectorState, _Harvest]:
    """Advance the collectors that are `due`, and pick out the episodes numbered in `kept`."""
    after, episodes = learner.iterate(states, tasks, keys, due)
    harvest = _Harvest(
        jax.tree.map(lambda x: x[:, :, kept], episodes),
        episodes.failed.sum(axis=(1, 2)),
        episodes.returns.mean(where=due[:, None, None]),
        episodes.costs.mean(where=due[:, None, None]),
    )
    return after, harvest


def _collect(
    config: Config, env: Environment, groups: list[list[int]], files: dict[int, ProgressFile]
) -> dict[int, Transition]:
    """Train the groups that have `files`, and keep episodes spread evenly over their training.

    The other groups stay in the batch, idle. A program of another shape would round differently.
    """
    learner = COLLECTORS[config.collect.algo](config.collect, env, len(groups[0]))
    tasks = np.array(groups)
    failures = np.zeros(len(groups), int)
    starts = []
    pieces: dict[int, list[Transition]] = {task: [] for row in files for task in groups[row]}
    for row, group in enumerate(groups):
        init_key, key = jax.random.split(jax.random.fold_in(jax.random.key(config.seed), group[0]))
        state = jax.jit(learner.init)(init_key)
        if row in files and (earlier := files[row].load(state, group)):
            state, failures[row] = earlier.state, earlier.failures
            pieces |= {task: [steps] for task, steps in earlier.steps.items()}
        starts.append((state, key))
    state, keys = place_here(jax.tree.map(lambda *x: jnp.stack(x), *starts))

    def joined(tasks: Iterable[int]) -> dict[int, Transition]:
        return {task: jax.tree.map(lambda *x: np.concatenate(x), *pieces[task]) for task in tasks}

    # A collector that was saved further on waits for the others.
    resumed_at = np.full(len(groups), learner.iterations)
    resumed_at[list(files)] = np.array(state.iteration)[list(files)]
    first = int(resumed_at.min())
    saved_at = time.monotonic()
    order, keep = _episodes_to_keep(learner.iterations, config.collect)
    title = f"collect task{'s' * (len(pieces) > 1)} {', '.join(map(str, pieces))}"
    with deferred_stop() as request, progress_bar(title, learner.iterations, first) as update:
        for iteration in range(first, learner.iterations):
            due = resumed_at <= iteration
            state, harvest = _iterate(learner, state, tasks, keys, due, order[iteration])
            harvest = jax.device_get(harvest)
            if any(harvest.failures == learner.group * config.collect.episodes_per_iteration):
                raise DivergenceError(
                    f"{title}: every episode of iteration {iteration} blew up; "
                    "lower collect.learning_rate or collect.max_kl"
                )
            failures += harvest.failures
            for index, task in np.ndenumerate(tasks):
                if task in pieces:
                    rows = harvest.kept.valid[index] & keep[iteration, :, None]
                    pieces[task].append(Transition(*(x[index][rows] for x in harvest.kept.steps)))
            note = f"return {harvest.mean_return:.0f}, cost {harvest.mean_cost:.1f}"
            update(iteration + 1, f"{note} ({env.backend} physics)")
            if (stopping := bool(request)) or time.monotonic() - saved_at > _SAVE_SECONDS:
                for row, file in files.items():
                    own = jax.tree.map(operator.itemgetter(row), state)
                    file.save(Collected(own, failures[row], joined(groups[row])))
                saved_at = time.monotonic()
            if stopping:
                request.stop()
    if failed := failures.sum():
        notify(f"The simulation blew up in {failed} episodes; each ended there with a cost of 1.")
    return joined(pieces)


def _episodes_to_keep(iterations: int, config: CollectConfig) -> tuple[np.ndarray, np.ndarray]:
    """Episodes' numbers [iteration, slot], and which slots are used. One shape compiles once."""
    keep = np.zeros((iterations, config.episodes_per_iteration), bool)
    keep.flat[np.linspace(keep.size - 1, 0, config.kept_episodes).astype(int)] = True
    order = np.argsort(~keep, axis=1, kind="stable")[:, : keep.sum(axis=1).max()]
    return order, np.take_along_axis(keep, order, axis=1)
