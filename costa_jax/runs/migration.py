"""Bringing a run of format 1 or 2 to today's form, as it is opened. Nothing else knows of those.

Their checkpoints have a field for each model, and their networks saw variances with a floor. Format
1 also trained the CVAEs where nothing read them, and kept the critics' encoder within the policy.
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
from costa_jax.runs import checkpoints
from costa_jax.runs.folder import FORMAT_VERSION
from costa_jax.train.learners.actor_critic import ActorCriticState
from costa_jax.train.policy_stage import PolicyState
from costa_jax.train.problem import Problem
from costa_jax.train.schedule import Window
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.trainer import Trainer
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
_DEVIATIONS = 5  # Taken for the observations' range, where only their moments were stored.


def upgrade_manifest(document: dict[str, Any]) -> dict[str, Any]:
    if document["format_version"] == FORMAT_VERSION:
        return document
    settings = document["config"]
    if "risk" not in settings["adapt"] and settings["adapt"]["cutoff"] == 30:  # It meant unset.
        settings = settings | {"adapt": settings["adapt"] | {"cutoff": None}}
    upgraded = document | {"format_version": FORMAT_VERSION, "config": settings}
    if document["format_version"] == 1:
        config = override(Config(settings["env"], settings["preset"]), settings)
        problem = Problem.read(document["problem"])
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
    return (folder / str(step)).exists() and "models" not in checkpoints.parts(folder, step)


def restore_older(
    folder: Path, step: int, config: Config, stages: Stages
) -> tuple[TrainState, Standardizer]:
    """The state, and its normaliser as it was stored."""
    is_first = "taught_encoder" not in checkpoints.parts(folder, step)
    names = {*stages.by_name, *["cvae", "cost_model"] * is_first}
    blank = jax.eval_shape(Stages.init, Stages.of(config, stages["policy"].problem, names))
    policy = blank.models["policy"]
    fields = dict.fromkeys(_State2._fields) | blank._asdict() | blank.models
    if is_first:
        fields["policy"] = _Policy1._make([*policy.learner, policy.encoder])
    else:
        fields |= {"policy": policy.learner, "taught_encoder": policy.encoder}
    form: Any = _State1 if is_first else _State2
    stored = checkpoints.restore(folder, step, form._make(fields[x] for x in form._fields))

    models = {name: getattr(stored, name) for name in stages.by_name}
    if is_first:
        models["policy"] = PolicyState(ActorCriticState(*stored.policy[:2]), stored.policy.encoder)
    else:
        models["policy"] = PolicyState(stored.policy, stored.taught_encoder)
    floored = np.maximum(stored.normalizer.variance, np.float32(LEAST_VARIANCE))
    normalizer = stored.normalizer._replace(variance=floored)
    state = TrainState(stored.step, stored.key, normalizer, models, stored.offline_contexts)
    return state, stored.normalizer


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
