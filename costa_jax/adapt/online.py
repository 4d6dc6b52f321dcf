"""Adapting and evaluating a run, and the results document that both give."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent
from costa_jax.adapt.paper_rule import Adaptation
from costa_jax.adapt.simulation import (
    Scores,
    adapt_batch,
    episode_keys,
    run_in_batches,
    score_batch,
)
from costa_jax.config.schema import Backend, Config
from costa_jax.config.settings import override
from costa_jax.envs_mjx.environment import Environment, make_environment
from costa_jax.errors import InputError
from costa_jax.progress import notify
from costa_jax.train.restored import Run

Results = dict[str, Any]
_ONLINE_STREAM = 2**31  # Keeps these episodes' keys apart from collection's and training's.


def adapt_online(
    run: Run,
    *,
    ood: bool = False,
    seed: int | None = None,
    backend: Backend = "auto",
    **settings: Any,
) -> Results:
    """Adapt to each task with its identity hidden, then evaluate on fresh episodes.

    `ood` takes the held-out tasks in place of the training tasks. Further keywords replace the
    run's `adapt` settings, as in `trials=8`. The result has the shape of `results.json`.
    """
    bed = _TestBed.open(run, ood, seed, backend, settings)
    config, (adapt_key, score_key, curve_key) = bed.config.adapt, bed.keys
    adaptation: Adaptation = run_in_batches(
        "adapt",
        functools.partial(adapt_batch, bed.env, config, bed.agent),
        config.parallel_episodes // config.attempts,
        np.array(bed.tasks)[:, None],
        keys=episode_keys(adapt_key, bed.tasks, config.trials),
    )
    final = adaptation.contexts[:, :, -1:]
    results = bed.results(bed.score("evaluate", final, score_key, config.episodes))

    by_attempt = {
        "return": adaptation.returns,
        "cost": adaptation.costs,
        "cumulative_cost": adaptation.costs.cumsum(axis=-1),
    }
    if config.curve_episodes:
        held = adaptation.contexts[:, :, :, None]
        curve = bed.score("adaptation curve", held, curve_key, config.curve_episodes)
        by_attempt |= {"return_after": curve.returns.mean(-1), "cost_after": curve.costs.mean(-1)}
    for index, row in enumerate(results["tasks"]):
        row["physics_failures"] += int(adaptation.failed[index].sum())
        row["adaptation_cost"] = _mean(adaptation.costs[index].sum(axis=-1))
        row["attempts"] = [
            {name: _mean(values[index, :, turn]) for name, values in by_attempt.items()}
            for turn in range(config.attempts)
        ]
    rows = results.pop("tasks")
    return {**results, "rule": config.rule, "trials": config.trials, "tasks": rows}


def evaluate_run(
    run: Run, *, episodes: int | None = None, seed: int | None = None, backend: Backend = "auto"
) -> Results:
    """Evaluate each training task with its own offline contexts, without adapting."""
    settings = {} if episodes is None else {"episodes": episodes}
    bed = _TestBed.open(run, False, seed, backend, settings)
    stored, count = np.asarray(bed.agent.offline_contexts), bed.config.adapt.episodes
    contexts = stored[:, np.arange(count) % stored.shape[1]]
    return bed.results(bed.score("evaluate", contexts, bed.keys[1], count))


@dataclass(frozen=True)
class _TestBed:
    """A run's agent, and the tasks that it is tried on."""

    run: Run
    config: Config
    env: Environment
    tasks: list[int]

    @classmethod
    def open(
        cls, run: Run, ood: bool, seed: int | None, backend: Backend, settings: dict[str, Any]
    ) -> Self:
        seed = run.config.seed if seed is None else seed
        config = override(run.config, {"seed": seed, "adapt": settings})
        env = make_environment(config.env, backend)
        tasks = env.spec.held_out_tasks if ood else env.spec.training_tasks
        if not tasks:
            raise InputError(f"{config.env} has no held-out tasks; leave out --ood")
        if run.step < (total := run.trainer.schedule.total_steps):
            notify(f"Warning: {run.path} is trained only to step {run.step} of {total}.")
        notify(f"Simulating with {env.backend} physics on {jax.default_backend()}.")
        return cls(run, config, env, tasks)

    @property
    def agent(self) -> Agent:
        return Agent.of(self.run.trainer, self.run.state)

    @property
    def keys(self) -> Array:
        key = jax.random.fold_in(jax.random.key(self.config.seed), _ONLINE_STREAM)
        return jax.random.split(key, 3)

    def score(self, title: str, contexts: Any, key: Array, episodes: int) -> Scores:
        """Play contexts [task, ..., 1 or episode, size] for scores [task, ..., episode]."""
        keys = episode_keys(key, self.tasks, *contexts.shape[1:-2], episodes)
        return run_in_batches(
            title,
            functools.partial(score_batch, self.env, self.agent),
            self.config.adapt.parallel_episodes,
            np.reshape(self.tasks, (-1,) + (1,) * (keys.ndim - 1)),
            contexts,
            keys=keys,
        )

    def results(self, scores: Scores) -> Results:
        spec, rows = self.env.spec, []
        for index, task in enumerate(self.tasks):
            costs, held_out = scores.costs[index], spec.tasks[task].held_out
            rows.append(
                {
                    "task": task,
                    "held_out": held_out,
                    "return": _mean(scores.returns[index]),
                    "cost": _mean(costs),
                    "normalized_cost": _mean(costs) / (spec.cost_limit or 1),
                    "episodes": costs.size,
                    "safe_fraction": _mean(costs <= spec.cost_limit),
                    "physics_failures": int(scores.failed[index].sum()),
                    "dataset": None if held_out else self.run.datasets[task],
                }
            )
        return {
            "env": spec.name,
            "method": self.config.method,
            "learner": self.config.learner,
            "step": self.run.step,
            "seed": self.config.seed,
            "backend": self.env.backend,
            "cost_limit": spec.cost_limit,
            "tasks": rows,
        }


def _mean(values: Any) -> float:
    return float(np.mean(values, dtype=np.float64))
