"""A run's agent in its simulator, with the tasks that it is tried on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice, as_played
from costa_jax.adapt.constraint import Constraint
from costa_jax.adapt.monitor import Monitor, returns_little
from costa_jax.adapt.rule import Rule, make_rule
from costa_jax.adapt.scores import Scores
from costa_jax.config.requirements import configure
from costa_jax.config.schema import Backend, Config
from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError, NoSimulatorError
from costa_jax.evaluate.figures import Results, describe_scores, describe_verdict, judged_by
from costa_jax.evaluate.simulation import (
    batch_size,
    episode_keys,
    run_in_batches,
    score_batch,
)
from costa_jax.progress import notify
from costa_jax.runs.restored import Run
from costa_jax.simulators.registry import JobEnv, find_definition, make_job_env, tasks_of
from costa_jax.simulators.tasks import TaskSet
from costa_jax.simulators.user import UserEnv
from costa_jax.train.mesh import place_here
from costa_jax.train.problem import Problem
from costa_jax.trees import PyTree
from costa_jax.verdict import Criterion, Ending

_ONLINE_STREAM = 2**31  # Keeps these episodes' keys apart from collection's and training's.


@dataclass(frozen=True)
class Evaluator:
    run: Run
    config: Config
    env: JobEnv
    task_set: TaskSet
    tasks: list[int]
    constraint: Constraint | None = None

    @classmethod
    def open(
        cls,
        run: Run,
        ood: bool,
        seed: int | None,
        backend: Backend,
        settings: dict[str, Any],
        filmed: bool = False,
    ) -> Self:
        """Open the run's simulator. It raises `InputError` if there is none or it does not fit."""
        if find_definition(run.config.env) is None:
            raise NoSimulatorError(
                f"unknown environment {run.config.env!r}: {run.path} has no simulator here; "
                "give the Python file that defines it, as --env FILE.py"
            )
        seed = run.config.seed if seed is None else seed
        settings = dict(settings)
        count = settings.pop("held_out_tasks", run.config.held_out_tasks)
        config = configure(run.config, {"seed": seed, "held_out_tasks": count, "adapt": settings})
        if count != run.config.held_out_tasks and not ood:
            raise InputError("--held-out-tasks needs --ood")
        bounds = tuple(map(tuple, ends)) if (ends := run.control_range) else None
        env = make_job_env(config.env, backend, filmed, bounds, tuple(run.layout.obs_origin or ()))
        task_set = tasks_of(config, run.drawn_tasks)
        trained = task_set.trained
        tasks = [x for x in task_set.held_out_tasks if x not in trained] if ood else trained
        if not tasks:
            raise InputError(
                f"{config.env} has no held-out tasks; leave out --ood, or set --held-out-tasks"
            )
        trained_on = run.trainer.problem
        now = Problem.of(env.family, len(trained))
        learned = {"cost_sizes": (), "critic_units": (1, 1), "planning": None, "payoffs": None}
        if trained_on.replace(**learned) != now:
            raise InputError(f"{run.path} was trained on {trained_on}, but {config.env} is {now}")
        return cls(run, config, env, task_set, tasks)

    def announce(self) -> None:
        self.run.warn_if_unfinished()
        env = self.env
        if env.backend == "gymnasium":
            copies = f"up to {env.at_once} copies at once"
            notify(f"Simulating {env.spec.name} with Gymnasium, {copies}.")
        else:
            count = jax.local_device_count()
            devices = f" ({count} devices)" if count > 1 else ""
            notify(f"Simulating with {env.backend} physics on {jax.default_backend()}{devices}.")
        own = env.family.action_range
        if isinstance(env, UserEnv) and not np.allclose(env.spec.bounds, own):
            notify(
                f"Warning: the logs' actions range over {np.array(env.spec.bounds).tolist()}, and "
                f"the simulator's over {own.tolist()}. It gets them in the logs' units; if those "
                "are not its own, import the logs with --action-range."
            )

    @property
    def agent(self) -> Agent:
        return Agent.of(self.run.trainer, self.run.state, self.config.adapt)

    @functools.cached_property
    def rule(self) -> Rule:
        facts = self.constraint, self.ending, self.run.layout.obs_origin
        return make_rule(self.agent, self.config.adapt, self.env.spec.limit, *facts)

    @property
    def keys(self) -> Array:
        key = jax.random.fold_in(jax.random.key(self.config.seed), _ONLINE_STREAM)
        return jax.random.split(key, 3)

    @property
    def limit(self) -> Limit:
        return self.env.spec.limit.changed(self.config.adapt)

    @property
    def criterion(self) -> Criterion:
        return self.limit.criterion(self.config.adapt)

    @property
    def ending(self) -> Ending:
        return self.run.extent.ending.at_least(self.config.adapt.least_steps)

    @property
    def heading(self) -> Results:
        return {
            "env": self.config.env,
            "method": self.config.method,
            "learner": self.config.learner,
            "step": self.run.step,
            "seed": self.config.seed,
            "backend": self.env.backend,
            **self.limit.document(),
            "risk": self.config.adapt.risk,
        }

    def score(self, title: str, choices: Choice, key: Array, episodes: int) -> Scores:
        """Play choices [task, trial, ..., 1 or episode] for scores [task, trial, ..., episode]."""
        keys = episode_keys(key, self.tasks, *choices.context.shape[1:-2], episodes)
        tasks = self.task_set.take(np.reshape(self.tasks, (-1,) + (1,) * (keys.ndim - 1)))
        return self.simulate(title, score_batch, self.agent, tasks, as_played(choices), keys=keys)

    def simulate(
        self,
        title: str,
        batch: Callable[..., PyTree],
        actor: PyTree,
        *inputs: PyTree,
        keys: Array,
        episodes_each: int = 1,
        batched_like: int | None = None,
    ) -> PyTree:
        """`batch(env, actor, *inputs, keys)` for all keys, as `run_in_batches` lays them out.

        A simulator that fails raises here, so that no figure comes from episodes that never ran.
        With `batched_like`, it uses the compiled program of a call with so many keys.
        """
        env = self.env
        actor = place_here(actor, env.on_one_device)
        largest = self.config.adapt.parallel_episodes
        largest = min(largest, env.at_once) if env.on_one_device else largest

        def checked(*inputs: PyTree) -> PyTree:
            with env.running():
                return jax.device_get(batch(env, actor, *inputs))

        size = batch_size(batched_like or keys.size, largest // episodes_each)
        return run_in_batches(title, checked, size, *inputs, keys=keys)

    def rows(self, scores: Scores, monitors: np.ndarray | None = None) -> list[Results]:
        """Each task's results from scores [task, trial, episode], and from any `monitors`."""
        rows, datasets = [], dict(zip(self.task_set.trained, self.run.datasets, strict=False))
        for index, task in enumerate(self.tasks):
            own = Scores(*(x[index] for x in scores))
            tested: Sequence[Monitor] = () if monitors is None else monitors[index]
            row = describe_scores(own, self.limit, self.ending)
            row |= describe_verdict(judged_by(self.criterion, own, self.ending, tested))
            row["returns_little"] = returns_little(row["return"], self.run.extent.return_range)
            held_out, dataset = task not in datasets, datasets.get(task)
            rows.append({"task": task, "held_out": held_out, **row, "dataset": dataset})
            rows[-1] |= self.task_set.identify(task)
        return rows
