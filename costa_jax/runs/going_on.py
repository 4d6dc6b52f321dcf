"""A new run that goes on from a trained one, with more episodes or further tasks."""

import dataclasses

import jax
import numpy as np

from costa_jax.config.schema import Config
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.runs.restored import Run
from costa_jax.runs.run_folder import Manifest, RunFolder
from costa_jax.train.problem import Problem
from costa_jax.train.stages import TrainState

_STEPS_SHARE = 0.25  # By default, of each stage's updates.


def config_after(start: Run, config: Config, out: PathLike | None) -> Config:
    if out is None or RunFolder.at(out).path == RunFolder.at(start.path).path:
        raise InputError(f"going on from {start.path} makes a new run; give that another --out")
    start.warn_if_unfinished()
    return dataclasses.replace(config, steps_share=config.steps_share or _STEPS_SHARE)


def obstacle(start: Run, tasks: int) -> str | None:
    """Why its models could not go on to so many tasks, if they could not."""
    was = start.trainer.problem
    if was.tasks == 1 < tasks and start.config.context.encoder != "none":
        return "a run of one task has no encoder for further tasks; start anew"
    if start.config.signals != "none" and not was.planning:
        return f"{start.path} has no planner yet; give it to `costa train` first"
    return None


def problem_after(start: Run, now: Problem) -> Problem:
    """The new logs' problem, in the units and with the inputs that the models already have."""
    was = start.trainer.problem
    if now.tasks < was.tasks or str(now.replace(tasks=was.tasks)) != str(was):
        raise InputError(f"{start.path} has {was}, and cannot go on to {now}")
    if reason := obstacle(start, now.tasks):
        raise InputError(reason)
    payoffs = was.payoffs
    if payoffs and now.payoffs:
        payoffs = dataclasses.replace(payoffs, returns=now.payoffs.returns)
    return was.replace(tasks=now.tasks, payoffs=payoffs)


def check_same_robot(start: Run, manifest: Manifest) -> None:
    if start.layout != manifest.layout:
        raise InputError(f"the logs have other columns than those of {start.path}")
    was, now = start.control_range, manifest.action_range
    if was and now and not np.allclose(was, now):
        raise InputError(
            f"the logs' actions range over {now}, but those of {start.path} over {was}"
        )


def state_after(start: Run, manifest: Manifest, fresh: TrainState) -> TrainState:
    """A `fresh` state with what each stage has learned, and the same scaling of observations."""
    stages, old = manifest.trainer.stages, jax.device_get(start.state)
    models = jax.device_get(fresh.models)
    for name in models.keys() & old.models.keys():
        try:
            models[name] = stages[name].carry_over(old.models[name], models[name])
        except ValueError as error:
            raise InputError(
                f"these settings change the shapes of {name} in {start.path}; leave them out, "
                "or start anew"
            ) from error
    return fresh._replace(models=models, normalizer=old.normalizer)
