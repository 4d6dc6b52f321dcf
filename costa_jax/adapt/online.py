"""Adapting and evaluating a run, each of which gives a results document."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Adaptation, Agent, Choice
from costa_jax.adapt.figures import Results, add_adaptation, describe_scores
from costa_jax.adapt.simulation import (
    Scores,
    adapt_batch,
    episode_keys,
    run_in_batches,
    score_batch,
)
from costa_jax.config.requirements import configure
from costa_jax.config.schema import Backend, Config
from costa_jax.envs_mjx.environment import Environment, make_environment
from costa_jax.errors import InputError
from costa_jax.progress import notify
from costa_jax.train.restored import Run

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
    episodes_at_once = config.attempts if config.rule == "paper" else 1
    adaptation: Adaptation = run_in_batches(
        "adapt",
        functools.partial(adapt_batch, bed.env, config, bed.agent),
        config.parallel_episodes // episodes_at_once,
        np.array(bed.tasks)[:, None],
        keys=episode_keys(adapt_key, bed.tasks, config.trials),
    )
    final = jax.tree.map(lambda x: x[:, :, -1:], adaptation.held)
    episodes_each = math.ceil(config.episodes / config.trials)
    rows = bed.rows(bed.score("evaluate", final, score_key, episodes_each))

    curve = None
    if config.curve_episodes:
        held = jax.tree.map(lambda x: x[:, :, :, None], adaptation.held)
        curve = bed.score("adaptation curve", held, curve_key, config.curve_episodes)
    for index, row in enumerate(rows):
        add_adaptation(row, *jax.tree.map(operator.itemgetter(index), (adaptation, curve)))
    return {**bed.heading, "rule": config.rule, "trials": config.trials, "tasks": rows}


def evaluate_run(
    run: Run, *, episodes: int | None = None, seed: int | None = None, backend: Backend = "auto"
) -> Results:
    """Evaluate each training task with its own offline contexts, without adapting."""
    settings = {} if episodes is None else {"episodes": episodes}
    bed = _TestBed.open(run, False, seed, backend, settings)
    stored, count = np.asarray(bed.agent.offline_contexts), bed.config.adapt.episodes
    boldness = np.full((1, 1, 1), bed.agent.ladder.boldness_for(bed.cost_limit), np.float32)
    choices = Choice(stored[:, None, np.arange(count) % stored.shape[1]], boldness)
    return {**bed.heading, "tasks": bed.rows(bed.score("evaluate", choices, bed.keys[1], count))}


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
        config = configure(run.config, {"seed": seed, "adapt": settings})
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
        return Agent.of(self.run.trainer, self.run.state, self.config.adapt)

    @property
    def keys(self) -> Array:
        key = jax.random.fold_in(jax.random.key(self.config.seed), _ONLINE_STREAM)
        return jax.random.split(key, 3)

    @property
    def cost_limit(self) -> float:
        return self.config.adapt.limit(self.env.spec.cost_limit)

    @property
    def heading(self) -> Results:
        return {
            "env": self.config.env,
            "method": self.config.method,
            "learner": self.config.learner,
            "step": self.run.step,
            "seed": self.config.seed,
            "backend": self.env.backend,
            "cost_limit": self.cost_limit,
        }

    def score(self, title: str, choices: Choice, key: Array, episodes: int) -> Scores:
        """Play choices [task, trial, ..., 1 or episode] for scores [task, trial, ..., episode]."""
        keys = episode_keys(key, self.tasks, *choices.context.shape[1:-2], episodes)
        return run_in_batches(
            title,
            functools.partial(score_batch, self.env, self.agent),
            self.config.adapt.parallel_episodes,
            np.reshape(self.tasks, (-1,) + (1,) * (keys.ndim - 1)),
            choices,
            keys=keys,
        )

    def rows(self, scores: Scores) -> list[Results]:
        rows = []
        for index, task in enumerate(self.tasks):
            held_out = self.env.spec.tasks[task].held_out
            row = describe_scores(Scores(*(x[index] for x in scores)), self.cost_limit)
            dataset = None if held_out else self.run.datasets[task]
            rows.append({"task": task, "held_out": held_out, **row, "dataset": dataset})
        return rows
