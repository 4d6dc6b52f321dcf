"""A run restored from its folder."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from costa_jax.config.schema import Config
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.layout import Layout
from costa_jax.datasets.limit import Limit
from costa_jax.envs_mjx.tasks import Drawn
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs import checkpoints
from costa_jax.runs.run_folder import ActionRange, Manifest, RunFolder
from costa_jax.train.stages import TrainState
from costa_jax.train.trainer import Trainer

_UNKNOWN = Extent.from_summaries([], None)


@dataclass(frozen=True, eq=False)
class Run:
    """A trained run. Its `path`, `config` and `step` are public."""

    path: Path
    config: Config = field(repr=False)
    trainer: Trainer = field(repr=False)
    state: TrainState = field(repr=False)
    datasets: list[dict[str, Any]] = field(repr=False)
    drawn_tasks: Drawn | None = field(default=None, repr=False)
    action_range: ActionRange | None = field(default=None, repr=False)
    extent: Extent = field(default=_UNKNOWN, repr=False)
    layout: Layout = field(default=Layout(), repr=False)
    stored_normalizer: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, folder: RunFolder, manifest: Manifest, stored: Any) -> Self:
        state = jax.device_put(manifest.unpack(stored))
        facts = manifest.datasets, manifest.drawn_tasks, manifest.action_range
        normalizer = state.normalizer if manifest.config.standardize else None
        extent = manifest.extent or Extent.from_summaries(manifest.datasets, normalizer)
        more = extent, manifest.layout, stored.normalizer
        return cls(folder.path, manifest.config, manifest.trainer, state, *facts, *more)

    def with_config(self, config: Config) -> Self:
        """The same parameters, under a config that would have trained them too."""
        return replace(self, config=config)

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def limit(self) -> Limit:
        """The one to keep, under this config."""
        return self.trainer.problem.limit.changed(self.config.adapt)

    @property
    def fingerprint(self) -> str:
        """Of the parts that act, as they are stored. Saved adapters and transfers hold it."""
        state = self.state
        normalizer = self.stored_normalizer or state.normalizer
        return digest((state.policy, state.offline_contexts, normalizer, state.steering))

    def warn_if_unfinished(self) -> None:
        if self.step < (total := self.trainer.schedule.total_steps):
            notify(f"Warning: {self.path} is trained only to step {self.step} of {total}.")


def digest(parts: Any) -> str:
    summed = hashlib.sha256()
    for leaf in jax.tree.leaves(parts):
        summed.update(np.asarray(leaf).tobytes())
    return summed.hexdigest()[:16]


@jax_defaults()
def load_run(path: PathLike) -> Run:
    """Restore the last checkpoint of a run folder. It needs no datasets and writes nothing."""
    folder = RunFolder.at(path)
    manifest = folder.read_manifest()
    step = checkpoints.latest_step(folder.checkpoints)
    if step is None:
        raise InputError(f"{folder.path} has no checkpoint yet; finish it with `costa train`")
    return Run.of(folder, manifest, folder.restore(manifest, step))
