"""Training a collector on each task, and storing the episodes that it saw."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from costa_jax.collect.collector import Collector
from costa_jax.collect.ppo import Ppo
from costa_jax.collect.progress_file import Collected, ProgressFile
from costa_jax.collect.trust_region import Cpo, Trpo
from costa_jax.config.schema import Algo, Config
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.tasks import read_logs
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.environment import Environment, make_environment
from costa_jax.errors import DivergenceError
from costa_jax.files import PathLike, local_path, locked
from costa_jax.progress import notify, progress_bar
from costa_jax.signals import deferred_stop

COLLECTORS: dict[Algo, type[Collector]] = {
    "cpo": Cpo,
    "ppo": Ppo,
    "ppo_lagrangian": Ppo,
    "trpo": Trpo,
    "trpo_lagrangian": Trpo,
}
_SAVE_SECONDS = 120
_iterate = jax.jit(Collector.iterate, static_argnums=0)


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
    for task, path in paths.items():
        if not path.exists():
            shared = config.collect.shared and task in env.spec.training_tasks
            _write_group(config, env, env.spec.training_tasks if shared else [task], paths)
    return paths


def _write_group(
    config: Config, env: Environment, tasks: list[int], paths: dict[int, Path]
) -> None:
    """Run one collector on these tasks, and write those of their `paths` that are missing."""
    data, name = next(iter(paths.values())).parents[1], f".{config.env}_{tasks[0]}"
    waiting = functools.partial(notify, f"Waiting for another process that collects into {data}.")
    provenance = {
        "env": config.env,
        "preset": config.preset,
        "seed": config.seed,
        "backend": env.backend,
        "collect": dataclasses.asdict(config.collect),
        "versions": {name: version(name) for name in ("costa-jax", "mujoco")},
    }
    with locked(data / f"{name}.lock", waiting):
        if missing := [task for task in tasks if task in paths and not paths[task].exists()]:
            progress = ProgressFile(data / f"{name}.collecting", provenance)
            steps = _collect(config, env, tasks, progress)
            for task in missing:
                write_log(paths[task], Log(steps[task], provenance | {"task": task}))
            progress.path.unlink(missing_ok=True)


def _collect(
    config: Config, env: Environment, tasks: list[int], progress: ProgressFile
) -> dict[int, Transition]:
    """Train one collector on these tasks, and keep episodes spread evenly over its training."""
    learner = COLLECTORS[config.collect.algo](config.collect, env, len(tasks))
    init_key, key = jax.random.split(jax.random.fold_in(jax.random.key(config.seed), tasks[0]))
    state = jax.jit(learner.init)(init_key)
    keep = np.zeros((learner.iterations, config.collect.episodes_per_iteration), bool)
    keep.flat[np.linspace(keep.size - 1, 0, config.collect.kept_episodes).astype(int)] = True

    pieces: dict[int, list[Transition]] = {task: [] for task in tasks}
    failures, title = 0, f"collect task{'s' * (len(tasks) > 1)} {', '.join(map(str, tasks))}"
    if earlier := progress.load(state, tasks):
        state, failures = earlier.state, earlier.failures
        pieces = {task: [steps] for task, steps in earlier.steps.items()}

    def joined() -> dict[int, Transition]:
        return {task: jax.tree.map(lambda *x: np.concatenate(x), *pieces[task]) for task in tasks}

    first, saved_at = int(state.iteration), time.monotonic()
    with deferred_stop() as request, progress_bar(title, learner.iterations, first) as update:
        for iteration in range(first, learner.iterations):
            state, episodes = _iterate(learner, state, np.array(tasks), key)
            episodes = jax.device_get(episodes)
            if episodes.failed.all():
                raise DivergenceError(
                    f"{title}: every episode of iteration {iteration} blew up; "
                    "lower collect.learning_rate or collect.max_kl"
                )
            failures += episodes.failed.sum()
            for index, task in enumerate(tasks):
                rows = episodes.valid[index] & keep[iteration, :, None]
                pieces[task].append(Transition(*(x[index][rows] for x in episodes.steps)))
            note = f"return {episodes.returns.mean():.0f}, cost {episodes.costs.mean():.1f}"
            update(iteration + 1, f"{note} ({env.backend} physics)")
            if (stopping := bool(request)) or time.monotonic() - saved_at > _SAVE_SECONDS:
                progress.save(Collected(state, failures, joined()))
                saved_at = time.monotonic()
            if stopping:
                request.stop()
    if failures:
        notify(f"The simulation blew up in {failures} episodes; each ended there with a cost of 1.")
    return joined()
