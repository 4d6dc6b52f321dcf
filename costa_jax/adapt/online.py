"""Adapting and evaluating a run, each of which gives a results document."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.adapt.attempts import Adaptation
from costa_jax.adapt.figures import Results, add_adaptation, describe_scores
from costa_jax.adapt.rule import Rule, make_rule
from costa_jax.adapt.simulation import (
    Scores,
    adapt_batch,
    episode_keys,
    run_in_batches,
    score_batch,
)
from costa_jax.config.requirements import configure
from costa_jax.config.schema import Backend, Config
from costa_jax.envs_mjx.env import Tasks
from costa_jax.envs_mjx.registry import make_robot_env, tasks_of
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.envs_mjx.tasks import TaskSet
from costa_jax.errors import InputError
from costa_jax.progress import notify
from costa_jax.runs.restored import Run
from costa_jax.train.mesh import place_here
from costa_jax.train.problem import Problem

_FILMED_EPISODES = 8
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
    run's `adapt` settings, as in `trials=8`, and `held_out_tasks=20` draws so many for `ood`. The
    result has the shape of `results.json`.
    """
    bed = _TestBed.open(run, ood, seed, backend, settings)
    bed.announce()
    config = bed.config.adapt
    rule = bed.rule
    adapt_key, score_key, curve_key = bed.keys
    adaptation: Adaptation = run_in_batches(
        "adapt",
        functools.partial(adapt_batch, bed.env, place_here(rule)),
        config.parallel_episodes // rule.attempts_at_once,
        bed.task_set.take(np.array(bed.tasks)[:, None]),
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
    bed.announce()
    stored = np.asarray(bed.agent.offline_contexts)
    count = bed.config.adapt.episodes
    boldness = np.full((1, 1, 1), bed.agent.ladder.boldness_for(bed.cost_limit), np.float32)
    choices = Choice(stored[:, None, np.arange(count) % stored.shape[1]], boldness)
    return {**bed.heading, "tasks": bed.rows(bed.score("evaluate", choices, bed.keys[1], count))}


class Footage(NamedTuple):
    """One adaptation to each task, and episodes after it, with their physics states."""

    task_set: TaskSet
    tasks: list[int]
    cost_limit: float
    attempts: Episodes | None  # [task, attempt, time]; the belief rule's, with beliefs as notes.
    episodes: Episodes  # [task, episode, time]
    contexts: Any  # [task, episode, size]; what the encoder makes of each of those.


def film_adaptation(
    run: Run,
    ood: bool,
    seed: int | None,
    backend: Backend,
    settings: dict[str, Any],
    shown: list[int] | None = None,
) -> Footage:
    """The first trial of `adapt_online`, up to rounding, on all tasks or the `shown` ones."""
    bed = _TestBed.open(run, ood, seed, backend, settings)
    bed = replace(bed, tasks=shown or bed.tasks)
    env = make_robot_env(run.config.env, backend, filmed=True)
    tasks = bed.task_set.take(bed.tasks)
    keys = episode_keys(bed.keys[0], bed.tasks, 1)[:, 0]
    adaptation = adapt_batch(env, bed.rule, tasks, keys)
    final = jax.tree.map(lambda x: x[:, -1:], adaptation.held)
    keys = episode_keys(bed.keys[1], bed.tasks, _FILMED_EPISODES)
    tasks = bed.task_set.take(np.array(bed.tasks)[:, None])
    filmed = adaptation.episodes, *_film(env, bed.agent, tasks, final, keys)
    return Footage(bed.task_set, bed.tasks, bed.cost_limit, *jax.device_get(filmed))


@functools.partial(jax.jit, static_argnums=0)
def _film(
    env: RobotEnv, agent: Agent, tasks: Tasks, choices: Choice, keys: Array
) -> tuple[Episodes, Array]:
    episodes = play(env, agent, tasks, choices, keys)
    return episodes, agent.embed(episodes.steps, episodes.valid)


@dataclass(frozen=True)
class _TestBed:
    """A run's agent, and the tasks that it is tried on."""

    run: Run
    config: Config
    env: RobotEnv
    task_set: TaskSet
    tasks: list[int]

    @classmethod
    def open(
        cls, run: Run, ood: bool, seed: int | None, backend: Backend, settings: dict[str, Any]
    ) -> Self:
        seed = run.config.seed if seed is None else seed
        settings = dict(settings)
        count = settings.pop("held_out_tasks", run.config.held_out_tasks)
        config = configure(run.config, {"seed": seed, "held_out_tasks": count, "adapt": settings})
        if count != run.config.held_out_tasks and not ood:
            raise InputError("--held-out-tasks needs --ood")
        env = make_robot_env(config.env, backend)
        task_set = tasks_of(config, run.drawn_tasks)
        tasks = task_set.held_out_tasks if ood else task_set.training_tasks
        if not tasks:
            raise InputError(
                f"{config.env} has no held-out tasks; leave out --ood, or set --held-out-tasks"
            )
        trained_on = run.trainer.problem
        now = Problem.of(env.family, config.tasks)
        if trained_on != now:
            raise InputError(f"{run.path} was trained on {trained_on}, but {config.env} is {now}")
        return cls(run, config, env, task_set, tasks)

    def announce(self) -> None:
        self.run.warn_if_unfinished()
        count = jax.local_device_count()
        devices = f" ({count} devices)" if count > 1 else ""
        notify(f"Simulating with {self.env.backend} physics on {jax.default_backend()}{devices}.")

    @property
    def agent(self) -> Agent:
        return Agent.of(self.run.trainer, self.run.state, self.config.adapt)

    @property
    def rule(self) -> Rule:
        return make_rule(self.agent, self.config.adapt, self.env.spec.cost_limit)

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
            functools.partial(score_batch, self.env, place_here(self.agent)),
            self.config.adapt.parallel_episodes,
            self.task_set.take(np.reshape(self.tasks, (-1,) + (1,) * (keys.ndim - 1))),
            choices,
            keys=keys,
        )

    def rows(self, scores: Scores) -> list[Results]:
        rows = []
        for index, task in enumerate(self.tasks):
            held_out = task >= len(self.task_set.training)
            row = describe_scores(Scores(*(x[index] for x in scores)), self.cost_limit)
            dataset = None if held_out else self.run.datasets[task]
            rows.append({"task": task, "held_out": held_out, **row, "dataset": dataset})
            if parameters := self.task_set.parameters(task):
                rows[-1]["parameters"] = parameters
        return rows
