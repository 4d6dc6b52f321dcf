"""From logged actions to skills: select steps, cluster them into symbols, and merge those."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from costa_jax.companions.demonstrations import in_unit_range
from costa_jax.companions.skills.config import ExtractConfig
from costa_jax.companions.skills.merging import GAP
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.companions.skills.vocabulary import find_skills
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.exchange import Paths, find_all_datasets, read_dataset
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.storage import Log
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.simulators.registry import FAMILIES

_MOST_CHOICES = 10_000
_MONOTONOUS_SHARE = 2 / 3


class Steps(NamedTuple):
    """All that extraction keeps of a log."""

    action: np.ndarray
    done: np.ndarray
    change: np.ndarray  # Of the observation.

    def of_episodes(self, chosen: np.ndarray) -> "Steps":
        rows = chosen[np.cumsum(self.done) - self.done]
        return Steps(*(column[rows] for column in self))


@jax_defaults()
def extract_skills(
    data: Paths, out: PathLike = "skills.json", *, allow_pickle: bool = False, **settings: Any
) -> dict[str, Any]:
    """Find skills, which are recurring sequences of actions, in some datasets.

    Args:
        data: The datasets.
        out: The JSON file to write.
        allow_pickle: Read pickled datasets, which can run any code.
        **settings: The flags of `costa skills extract`.

    Returns:
        The contents of that file.
    """
    config = ExtractConfig.resolve(settings)
    paths = find_all_datasets(data)
    if not paths:
        raise InputError("give at least one dataset")
    parts = [_read(path, config, allow_pickle) for path in paths]
    for path, part in zip(paths, parts, strict=True):
        if (size := part.action.shape[1]) != (first := parts[0].action.shape[1]):
            raise InputError(f"{path} has actions of size {size}, but {paths[0]} has {first}")
    steps = Steps(*map(np.concatenate, zip(*parts, strict=True)))
    del parts
    if not len(steps.done):
        raise InputError("no episode is within the cost limit; raise --cost-limit")
    steps = subsample(steps, config)
    used = {"episodes": int(steps.done.sum()), "steps": len(steps.done)}
    notes = {"settings": dataclasses.asdict(config), **used}
    skills = make_skills(steps, config)
    if not config.filter_idle:
        _warn_if_monotonous(skills)
    return skills.write(local_path(out), notes)


def make_skills(steps: Steps, config: ExtractConfig) -> SkillSet:
    centres, symbols = (_number if config.discrete else _cluster)(steps.action, config)
    skills = find_skills(spell(symbols, steps, config), config)
    return SkillSet(tuple(map(tuple, centres.tolist())), tuple(skills), config.discrete)


def subsample(steps: Steps, config: ExtractConfig) -> Steps:
    """Shuffled episodes, until they hold more than the fraction of all steps."""
    lengths = np.diff(np.flatnonzero(steps.done), prepend=-1)
    order = np.random.default_rng(config.seed).permutation(len(lengths))
    before = np.cumsum(lengths[order]) - lengths[order]
    return steps.of_episodes(
        (before <= config.trajectory_fraction * lengths.sum())[order.argsort()]
    )


def spell(symbols: np.ndarray, steps: Steps, config: ExtractConfig) -> np.ndarray:
    """The symbols, with a gap after each episode and in place of each idle step."""
    if config.filter_idle:
        symbols = np.where(steps.change < config.idle_threshold * steps.change.mean(), GAP, symbols)
    return np.insert(symbols, np.flatnonzero(steps.done) + 1, GAP)


def _warn_if_monotonous(skills: SkillSet) -> None:
    """Standing still is the most frequent string in many logs, and its skills go nowhere."""
    counts = np.bincount(np.concatenate(skills.skills))
    if (share := counts.max() / counts.sum()) > _MONOTONOUS_SHARE:
        notify(
            f"One symbol fills {share:.0%} of the skills. "
            "If the robot often stands still in the data, use --filter-idle."
        )


def _read(path: Path, config: ExtractConfig, allow_pickle: bool) -> Steps:
    reading = {"takes_pictures": True, "obs_key": config.obs_key, "discrete": config.discrete}
    expected = Expected(labels=("cost",) * config.safe_only)._replace(**reading)  # type: ignore[arg-type]
    log = read_dataset(path, expected, allow_pickle=allow_pickle)
    action = log.steps.action
    if not config.discrete:
        given = config.action_range != ExtractConfig.action_range
        bounds = config.action_range if given else log.provenance.get("declared_actions", (-1, 1))
        action = in_unit_range(path, log, bounds, "set --action-range, or --discrete")
    steps = Steps(action, log.steps.done, _changes(log.steps, config))
    if config.safe_only:
        limit = _cost_limit(path, log, config)
        return steps.of_episodes(limit.is_kept(EpisodeTable.of(log.steps).costs))
    return steps


def _changes(steps: Transition, config: ExtractConfig) -> np.ndarray:
    if not config.filter_idle:
        return np.zeros(len(steps.obs), bool)
    change = np.subtract(steps.next_obs, steps.obs, dtype=np.float32)
    if config.normalize_observations:
        change /= steps.obs.std(axis=0) + 1e-8
    return np.linalg.norm(change.reshape(len(change), -1), axis=1)


def _cost_limit(path: Path, log: Log, config: ExtractConfig) -> Limit:
    """`cost_limit` holds for each of several costs."""
    if config.cost_limit is not None:
        return Limit.of(dict.fromkeys(log.cost_names, config.cost_limit) or config.cost_limit)
    family = FAMILIES.get(log.provenance.get("env", ""))
    if family is None or Limit.of(family.cost_limit).names != log.cost_names:
        raise InputError(f"{path} is not of a known environment; set --cost-limit")
    return Limit.of(family.cost_limit)


def _cluster(actions: np.ndarray, config: ExtractConfig) -> tuple[np.ndarray, np.ndarray]:
    """Centres, and each action's nearest."""
    count = config.clusters or 2 * actions.shape[1]
    scale = actions.std(axis=0) + 1e-8 if config.normalize_actions else np.float32(1)
    rows = np.random.default_rng(config.seed).permutation(len(actions))[: config.cluster_rows]
    sample = actions[rows] / scale
    if (distinct := len(np.unique(sample, axis=0))) < count:
        raise InputError(
            f"the data has only {distinct} distinct actions, too few for {count} clusters; "
            "give more data, or lower --clusters"
        )
    model = KMeans(count, n_init=10, max_iter=1000, random_state=config.seed).fit(sample)
    return np.clip(model.cluster_centers_ * scale, -1, 1), model.predict(actions / scale)


def _number(actions: np.ndarray, config: ExtractConfig) -> tuple[np.ndarray, np.ndarray]:
    if actions.shape[1] != 1 or not np.isin(actions, np.arange(_MOST_CHOICES)).all():
        raise InputError(f"discrete actions must each be one whole number below {_MOST_CHOICES}")
    symbols = actions[:, 0].astype(int)
    return np.arange(symbols.max() + 1)[:, None], symbols
