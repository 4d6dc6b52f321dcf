"""A run restored from its folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from costa_jax.config.schema import Config
from costa_jax.errors import InputError
from costa_jax.train import checkpoints
from costa_jax.train.run_folder import RunFolder
from costa_jax.train.trainer import Trainer, TrainState


@dataclass(frozen=True, eq=False)
class Run:
    """A trained run. Its `path`, `config` and `step` are public."""

    path: Path
    trainer: Trainer = field(repr=False)
    state: TrainState = field(repr=False)
    datasets: list[dict[str, Any]] = field(repr=False)

    @property
    def config(self) -> Config:
        return self.trainer.config

    @property
    def step(self) -> int:
        return int(self.state.step)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Restore the last checkpoint of a run folder. It needs no datasets and writes nothing."""
    folder = RunFolder.at(path)
    manifest = folder.read_manifest()
    step = checkpoints.latest_step(folder.checkpoints)
    if step is None:
        raise InputError(f"{folder.path} has no checkpoint yet; finish it with `costa train`")
    trainer = manifest.trainer
    return Run(folder.path, trainer, restore_state(folder, trainer, step), manifest.datasets)


def restore_state(folder: RunFolder, trainer: Trainer, step: int) -> TrainState:
    return checkpoints.restore(folder.checkpoints, step, jax.eval_shape(trainer.blank_state))
