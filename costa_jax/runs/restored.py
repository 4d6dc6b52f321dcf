"""A run restored from its folder."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax

from costa_jax.config.schema import Config
from costa_jax.constraints.wording import Wording
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.layout import Layout
from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs import checkpoints, migration
from costa_jax.runs.run_folder import ActionRange, Manifest, RunFolder
from costa_jax.simulators.tasks import Drawn
from costa_jax.train.policy import Policy
from costa_jax.train.policy_stage import budget_of
from costa_jax.train.stages import TrainState
from costa_jax.train.trainer import Trainer
from costa_jax.verdict import ANY_ENDING

_UNKNOWN = Extent(None, ANY_ENDING, None)


@dataclass(frozen=True, eq=False)
class Run:
    """A trained run, from `load_run` or `train_offline`.

    Attributes:
        path: Its folder.
        config: Its settings.
    """

    path: Path
    config: Config = field(repr=False)
    trainer: Trainer = field(repr=False)
    state: TrainState = field(repr=False)
    datasets: list[dict[str, Any]] = field(repr=False)
    drawn_tasks: Drawn | None = field(default=None, repr=False)
    action_range: ActionRange | None = field(default=None, repr=False)
    extent: Extent = field(default=_UNKNOWN, repr=False)
    layout: Layout = field(default=Layout(), repr=False)
    older_fingerprint: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, folder: RunFolder, manifest: Manifest, state: TrainState) -> Self:
        """The run with this `state`, from its `folder` and that folder's `manifest`."""
        config, trainer = manifest.config, manifest.trainer
        normalizer = state.normalizer if config.standardize else None
        extent = manifest.extent or migration.guess_extent(manifest.datasets, normalizer)
        facts = manifest.datasets, manifest.drawn_tasks, manifest.action_range, extent
        state = jax.device_put(state)
        return cls(
            folder.path, config, trainer, state, *facts, manifest.layout, manifest.fingerprint
        )

    def with_config(self, config: Config) -> Self:
        """The same parameters under another `config`, which must train in the same way."""
        return replace(self, config=config)

    @property
    def step(self) -> int:
        """The number of training steps that it has taken."""
        return int(self.state.step)

    @property
    def limit(self) -> Limit:
        """The cost limit to keep, under this config."""
        return self.trainer.problem.limit.changed(self.config.adapt)

    @property
    def policy(self) -> Policy:
        """The pure function `policy(obs, context, boldness, spent)`, which gives actions."""
        learner, limit, adapt = self.trainer.learner, self.limit, self.config.adapt
        budget = budget_of(learner)
        ladder = learner.ladder.shifted(adapt.boldness, adapt.least_boldness)
        return Policy(
            learner,
            self.state.models["policy"].learner,
            self.state.normalizer,
            limit,
            budget and budget._replace(limit=limit.total),
            ladder.boldness_for(limit.total),
            tuple(self.layout.obs_origin or ()),
        )

    @property
    def contexts(self) -> jax.Array:
        """The context [task, size] of each training task."""
        return self.state.offline_contexts.mean(axis=1)

    @property
    def wording(self) -> Wording:
        """Puts a believed constraint in the words of this run's logs."""
        problem = self.trainer.problem
        sizes = {"obs_size": problem.obs_size, "action_size": problem.action_size}
        return Wording(sizes | self.layout.document() | problem.limit.document())

    @property
    def control_range(self) -> ActionRange | None:
        """The robot's controls at the actions -1 and 1, by the run or else by its environment."""
        return self.action_range or migration.action_range(self.config.env, self.trainer.problem)

    @property
    def fingerprint(self) -> str:
        """A hash of the stored parts that act. Saved adapters and transfers record it."""
        state = self.state
        planner = [state.models.get(name) for name in ("world_model", "skills", "calibration")]
        acting = state.models["policy"].learner, state.offline_contexts, state.normalizer, planner
        return self.older_fingerprint or checkpoints.fingerprint(acting)

    def warn_if_unfinished(self) -> None:
        """Print a warning if training has not reached its last step."""
        if self.step < (total := self.trainer.schedule.total_steps):
            notify(f"Warning: {self.path} is trained only to step {self.step} of {total}.")


@jax_defaults()
def load_run(path: PathLike) -> Run:
    """Restore a run's last checkpoint. It needs no datasets and writes nothing.

    Args:
        path: The run's folder.

    Returns:
        The run.
    """
    folder = RunFolder.at(path)
    manifest = folder.read_manifest()
    step = checkpoints.latest_step(folder.checkpoints)
    if step is None:
        raise InputError(f"{folder.path} has no checkpoint yet; finish it with `costa train`")
    state, manifest = folder.restore(manifest, step)
    return Run.of(folder, manifest, state)
