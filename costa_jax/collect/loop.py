"""Training a collector on each task, and storing the episodes that it saw."""

import dataclasses
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from costa_jax.collect.collector import Collector
from costa_jax.collect.ppo import Ppo
from costa_jax.collect.trust_region import Cpo, Trpo
from costa_jax.config.schema import Algo, Config
from costa_jax.datasets.storage import Log, dataset_path, read_log, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.environment import Environment, make_environment
from costa_jax.errors import DivergenceError
from costa_jax.files import local_path, make_folder
from costa_jax.progress import notify, progress_bar

COLLECTORS: dict[Algo, type[Collector]] = {
    "cpo": Cpo,
    "ppo": Ppo,
    "ppo_lagrangian": Ppo,
    "trpo": Trpo,
    "trpo_lagrangian": Trpo,
}
_iterate = jax.jit(Collector.iterate, static_argnums=0)


def collect_datasets(
    config: Config, data: str | os.PathLike[str] = "data", *, tasks: Sequence[int] | None = None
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
    kept = {path: read_log(path, env.spec).algo for path in paths.values() if path.exists()}
    make_folder(local_path(data))
    logs: dict[int, Transition] = {}
    for task, path in paths.items():
        if path in kept:
            source = f", which is from {kept[path]}" if kept[path] else ""
            notify(f"Keeping {path}{source}; delete it or set --data to collect anew.")
            continue
        if task not in logs:
            shared = config.collect.shared and task in env.spec.training_tasks
            logs = _collect(config, env, env.spec.training_tasks if shared else [task])
        provenance = {
            "env": config.env,
            "task": task,
            "preset": config.preset,
            "seed": config.seed,
            "backend": env.backend,
            "collect": dataclasses.asdict(config.collect),
            "versions": {name: version(name) for name in ("costa-jax", "mujoco")},
        }
        write_log(path, Log(logs[task], provenance))
    return paths


def _collect(config: Config, env: Environment, tasks: list[int]) -> dict[int, Transition]:
    """Train one collector on these tasks, and keep episodes spread evenly over its training."""
    learner = COLLECTORS[config.collect.algo](config.collect, env, len(tasks))
    init_key, key = jax.random.split(jax.random.fold_in(jax.random.key(config.seed), tasks[0]))
    state = jax.jit(learner.init)(init_key)
    keep = np.zeros((learner.iterations, config.collect.episodes_per_iteration), bool)
    keep.flat[np.linspace(keep.size - 1, 0, config.collect.kept_episodes).astype(int)] = True

    pieces: dict[int, list[Transition]] = {task: [] for task in tasks}
    failures, title = 0, f"collect task{'s' * (len(tasks) > 1)} {', '.join(map(str, tasks))}"
    with progress_bar(title, learner.iterations) as update:
        for iteration, chosen in enumerate(keep):
            state, episodes = _iterate(learner, state, np.array(tasks), key)
            episodes = jax.device_get(episodes)
            if episodes.failed.all():
                raise DivergenceError(
                    f"{title}: every episode of iteration {iteration} blew up; "
                    "lower collect.learning_rate or collect.max_kl"
                )
            failures += episodes.failed.sum()
            for index, task in enumerate(tasks):
                rows = episodes.valid[index] & chosen[:, None]
                pieces[task].append(Transition(*(x[index][rows] for x in episodes.steps)))
            note = f"return {episodes.returns.mean():.0f}, cost {episodes.costs.mean():.1f}"
            update(iteration + 1, f"{note} ({env.backend} physics)")
    if failures:
        notify(f"The simulation blew up in {failures} episodes; each ended there with a cost of 1.")
    return {
        task: Transition(*map(np.concatenate, zip(*pieces[task], strict=True))) for task in tasks
    }
