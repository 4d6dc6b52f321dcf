"""Bringing a run of format 1 or 2 to today's form, as it is opened. Nothing else knows of those.

Their checkpoints have a field for each model, and their networks saw variances with a floor. Format
1 also trained the CVAEs where nothing read them, and kept the critics' encoder within the policy.
Format 2 has a safety filter's models in place of the planner's. They are checked, and left unread.
"""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from costa_jax.config.schema import Config
from costa_jax.config.settings import override
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.normalizer import LEAST_VARIANCE, Standardizer
from costa_jax.optimize import Trainable
from costa_jax.runs import checkpoints
from costa_jax.runs.folder import FORMAT_VERSION
from costa_jax.simulators.migration import older_range
from costa_jax.simulators.registry import FAMILIES
from costa_jax.train.learners.actor_critic import ActorCriticState
from costa_jax.train.policy_stage import PolicyState
from costa_jax.train.problem import Problem
from costa_jax.train.schedule import Schedule, Window
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.trainer import Trainer
from costa_jax.trees import PyTree
from costa_jax.verdict import Ending

_State1 = namedtuple(
    "_State1", "step key normalizer cvae cost_model context policy offline_contexts"
)
_Policy1 = namedtuple("_Policy1", "model target_critics encoder")
_State2 = namedtuple(
    "_State2",
    "step key normalizer cvae cost_model context policy taught_encoder offline_contexts "
    "steering reward_model",
)
_Steering = namedtuple("_Steering", "model tally")
_Plan = namedtuple("_Plan", "steers rests course")
_Route = namedtuple("_Route", "risk value astray caution pay")
_Tally = namedtuple("_Tally", "visits costly commands")
_Readings = namedtuple("_Readings", "squared_error steps")
UNADAPTED = "unadapted"  # In place of a transfer's choice, which has to be made again.
_DEVIATIONS = 5  # Taken for the observations' range, where only their moments were stored.


def upgrade_manifest(document: dict[str, Any]) -> dict[str, Any]:
    if document["format_version"] == FORMAT_VERSION:
        return document
    settings = document["config"]
    if "risk" not in settings["adapt"] and settings["adapt"]["cutoff"] == 30:  # It meant unset.
        settings = settings | {"adapt": settings["adapt"] | {"cutoff": None}}
    sizes = {name: x for name, x in document["problem"].items() if name != "signals"}
    upgraded = document | {"format_version": FORMAT_VERSION, "config": settings, "problem": sizes}
    if document["format_version"] == 1:
        config = override(Config(settings["env"], settings["preset"]), settings)
        problem = Problem.read(sizes)
        upgraded["schedule"] = _schedule_with_cvae(config, problem, document["rows"])
    return upgraded


def _schedule_with_cvae(config: Config, problem: Problem, rows: int) -> dict[str, Window]:
    trainer = Trainer.of(config, problem, rows, more=["cvae"])
    windows = trainer.schedule.windows
    cvae = Window(config.cvae.start or 0, trainer.stages["cvae"].steps(rows))
    policy = windows["policy"]
    if config.policy.start is None:
        policy = policy._replace(start=max(policy.start, cvae.stop))
    return windows | {"cvae": cvae, "policy": policy}


def is_older(folder: Path, step: int) -> bool:
    """Whether a checkpoint has an older format. A resumed run can hold both kinds."""
    return (folder / str(step)).exists() and "models" not in checkpoints.stored_shapes(folder, step)


def with_planner(
    config: Config, problem: Problem, rows: int, schedule: Schedule
) -> dict[str, Window]:
    """An older run's schedule, and after it the stages that its `problem` now has."""
    windows = Trainer.of(config, problem, rows).schedule.windows
    later = schedule.total_steps - windows["statistics"].start
    return {
        name: x._replace(start=x.start + later) for name, x in windows.items()
    } | schedule.windows


def restore_older(
    folder: Path, step: int, config: Config, stages: Stages
) -> tuple[TrainState, str]:
    """The state, with any stages that it lacks as they start, and the fingerprint that it had."""
    shapes = checkpoints.stored_shapes(folder, step)
    is_first = "taught_encoder" not in shapes
    names = {*stages.by_name.keys() & shapes.keys(), *["cvae", "cost_model"] * is_first}
    blank = jax.eval_shape(Stages.init, Stages.of(config, stages["policy"].problem, names))
    policy = blank.models["policy"]
    fields = dict.fromkeys(_State2._fields) | blank._asdict() | blank.models
    if is_first:
        fields["policy"] = _Policy1._make([*policy.learner, policy.encoder])
    else:
        steering = _in_order(shapes.get("steering"))
        fields |= {"policy": policy.learner, "taught_encoder": policy.encoder, "steering": steering}
    form: Any = _State1 if is_first else _State2
    stored = checkpoints.restore(folder, step, form._make(fields[x] for x in form._fields))

    models = {name: getattr(stored, name) for name in stages.by_name.keys() & names}
    if stages.by_name.keys() - names:
        models = (
            jax.device_get(jax.jit(Stages.init)(stages, np.uint32(config.seed)).models) | models
        )
    if is_first:
        models["policy"] = PolicyState(ActorCriticState(*stored.policy[:2]), stored.policy.encoder)
    else:
        models["policy"] = PolicyState(stored.policy, stored.taught_encoder)
    floored = np.maximum(stored.normalizer.variance, np.float32(LEAST_VARIANCE))
    normalizer = stored.normalizer._replace(variance=floored)
    state = TrainState(stored.step, stored.key, normalizer, models, stored.offline_contexts)
    acting = models["policy"].learner, stored.offline_contexts, stored.normalizer
    return state, checkpoints.fingerprint((*acting, getattr(stored, "steering", None)))


def restore_transfer(folder: Path, step: int, shapes: PyTree) -> PyTree:
    """A transfer's state. Its choice may have no plan, or one of format 2's safety filter."""
    stored = checkpoints.stored_shapes(folder, step).get("choice")
    plan = stored and stored.get("plan")
    if not stored or (plan and "course" not in plan):
        return checkpoints.restore(folder, step, shapes if stored else shapes._replace(choice=None))
    choice = shapes.choice._replace(plan=_in_order(plan))
    state = checkpoints.restore(folder, step, shapes._replace(choice=choice))
    if plan and state.choice.plan.rests:  # Its action was 0, as that of no choice is.
        return state._replace(choice=None)
    if plan and state.choice.plan.steers:  # Its residual corrects a filter that is gone.
        return state._replace(choice=UNADAPTED)
    return state._replace(choice=state.choice._replace(plan=None))


def _in_order(stored: PyTree) -> PyTree:
    """Stored dictionaries as the tuples that they were, since a checksum goes by their order."""
    if not isinstance(stored, dict):
        return stored
    parts = {name: _in_order(x) for name, x in stored.items()}
    forms: tuple[Any, ...] = _Steering, Trainable, _Tally, _Readings, _Plan, _Route
    return next((form(**parts) for form in forms if set(form._fields) == parts.keys()), parts)


def action_range(env: str, problem: Problem) -> list[list[float]] | None:
    """What the actions -1 and 1 were, in a run that stored no range."""
    if env not in FAMILIES or FAMILIES[env].action_size != problem.action_size:
        return None
    return older_range(FAMILIES[env]).tolist()


def guess_extent(datasets: Sequence[Mapping[str, Any]], normalizer: Standardizer | None) -> Extent:
    """Estimate the logs' extent from their summaries, for a run that stored none."""
    obs_range = None
    if normalizer is not None:
        spread = _DEVIATIONS * np.sqrt(normalizer.variance)
        obs_range = (np.asarray(normalizer.mean) + np.outer([-1, 1], spread)).tolist()
    lengths = [x["transitions"] // x["episodes"] for x in datasets] or [1]
    best = max((x["safe_best_return"] or 0 for x in datasets), default=0)
    return Extent(
        obs_range, Ending(min(lengths), max(lengths), 0.0), [0, best] if best > 0 else None
    )
