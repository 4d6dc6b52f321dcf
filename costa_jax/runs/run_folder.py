"""The folder of a COSTA run."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import msgspec

from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.plugins import LEARNERS, RULES
from costa_jax.config.schema import Config
from costa_jax.config.settings import as_settings, override
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.layout import Layout
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_or_bucket_path, write_json
from costa_jax.progress import notify
from costa_jax.runs import checkpoints, migration, provenance
from costa_jax.runs.documents import Adapted, Judged, StoredManifest
from costa_jax.runs.folder import FORMAT_VERSION, Folder
from costa_jax.simulators.registry import find_definition
from costa_jax.simulators.tasks import Draw, Drawn
from costa_jax.train.problem import Problem
from costa_jax.train.schedule import Window
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.trainer import Trainer

Document = dict[str, Any]
ActionRange = list[list[float]]  # What the actions -1 and 1 are in the robot's units: [2, action].
# Given the data, these do not decide the trained parameters, so a resumed run may change them.
_FREE_SETTINGS = ("backend", "collect.", "loop.", "adapt.", "check.")


class Manifest(NamedTuple):
    """What `config.json` holds."""

    config: Config
    problem: Problem
    data_fingerprint: str
    datasets: list[dict[str, Any]]  # A summary per training task.
    rows: int  # Of the longest dataset.
    prior_fingerprint: str | None = None
    drawn_tasks: Drawn | None = None
    learner_fingerprint: str | None = None  # A hash of a plugin's source.
    action_range: ActionRange | None = None
    extent: Extent | None = None
    layout: Layout = Layout()
    schedule: dict[str, Window] | None = None  # A new run's follows from its config.
    fingerprint: str | None = None  # An older run's, by which its adapters and transfers know it.

    @classmethod
    def read(cls, document: Document) -> Self:
        settings, schedule = document["config"], document.get("schedule")
        return cls(
            override(Config(settings["env"], settings["preset"]), settings),
            Problem.read(document["problem"]),
            document["data_fingerprint"],
            [document["datasets"][task] for task in range(document["problem"]["tasks"])],
            document["rows"],
            document.get("prior_fingerprint"),
            document.get("drawn_tasks"),
            document.get("learner_fingerprint"),
            document.get("action_range"),
            Extent.read(document["extent"]) if document.get("extent") else None,
            Layout.read(document.get("layout", {})),
            schedule and {name: Window(*window) for name, window in schedule.items()},
            document.get("fingerprint"),
        )

    @property
    def trainer(self) -> Trainer:
        return Trainer.of(self.config, self.problem, self.rows, windows=self.schedule)

    def document(self) -> dict[str, Any]:
        parts = {name: dataclasses.asdict(getattr(self, name)) for name in ("config", "problem")}
        parts |= {"layout": self.layout.document(), "schedule": self.trainer.schedule.windows}
        return {"format_version": FORMAT_VERSION} | self._asdict() | parts


class RunFolder(Folder):
    def restore(self, manifest: Manifest, step: int) -> tuple[TrainState, Manifest]:
        """A checkpoint, and the manifest with what an older one adds to it."""
        stages = manifest.trainer.stages
        if not migration.is_older(self.checkpoints, step):
            shapes = jax.eval_shape(Stages.init, stages)
            return checkpoints.restore(self.checkpoints, step, shapes), manifest
        state, known_as = migration.restore_older(self.checkpoints, step, manifest.config, stages)
        return state, manifest._replace(fingerprint=known_as)

    def read_manifest(self) -> Manifest:
        with self.reading_manifest("costa", StoredManifest) as stored:
            return Manifest.read(migration.upgrade_manifest(stored))

    def check_usable(self, config: Config, datasets: list[Path]) -> Manifest | None:
        """The manifest of the run to resume, or None if a new run can start here."""
        if not self.exists():
            self.check_vacant(datasets)
            return None
        manifest = self.read_manifest()
        if not self.has_begun():
            return None
        self.check_agrees(training_settings(manifest.config), training_settings(config))
        return manifest

    def read_results(self, step: int) -> dict[str, Any] | None:
        """What `costa run` wrote, if it was at this step and has verdicts."""
        results = _read_if(self.results, "step", step, Adapted)
        has_verdicts = results is not None and "risk" in results
        return _read_if(self.results, "step", step, Judged) if has_verdicts else None

    def remember(
        self,
        name: str,
        config: Config,
        measure: Callable[[], Document],
        form: type = dict,
        more: Document | None = None,
    ) -> Document:
        """The result of `measure()`, cached for these `adapt` settings and any `more`.

        The cache is valid only for the same training, code and libraries. Nothing is reused for a
        user's plugin or environment, which can depend on any file or program.
        """
        path = self.path / f"{name}.json"
        manifest = self._manifest.read_bytes() if self.exists() else b""
        settings = {
            "backend": config.backend,
            "adapt": dataclasses.asdict(config.adapt),
            "made_by": hashlib.sha256(provenance.CODE.encode() + manifest).hexdigest(),
            **(more or {}),
        }
        is_ours = (
            config.learner in LEARNERS.built_in
            and config.adapt.rule in RULES.built_in
            and (config.env in ENVIRONMENT_NAMES or find_definition(config.env) is None)
        )
        if not is_ours or (document := _read_if(path, "settings", settings, form)) is None:
            document = {"settings": settings, **measure()}
            try:
                write_json(path, document)
            except OSError as error:  # The run may be read-only, and the result is still good.
                notify(f"Warning: {error}.")
        return document


def _read_if(path: Path, key: str, wanted: object, form: type) -> Document | None:
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document[key] != wanted:
            return None
        msgspec.convert(document, form)
        return document
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}); delete it") from error


def training_settings(config: Config) -> dict[str, Any]:
    settings = as_settings(config)
    return {name: settings[name] for name in settings if not name.startswith(_FREE_SETTINGS)}


def run_folder(config: Config, out: PathLike | None, has_prior: bool = False) -> RunFolder:
    name = f"{config.env}{Draw.of(config).label}-{config.preset}-{config.method}-{config.learner}"
    name += f"{'-prior' * has_prior}-seed{config.seed}"
    return RunFolder.at(out or Path("checkpoints", name))


def seed_folder(config: Config, out: PathLike | None, has_prior: bool = False) -> RunFolder:
    """The folder of one seed among several, all of which are under `out` if there is one."""
    return run_folder(config, out and local_or_bucket_path(out) / f"seed{config.seed}", has_prior)
