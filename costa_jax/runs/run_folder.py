"""The folder of a COSTA run."""

import dataclasses
import functools
import hashlib
import json
from collections import namedtuple
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.plugins import LEARNERS, RULES
from costa_jax.config.schema import Config
from costa_jax.config.settings import as_settings, override
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.layout import Layout
from costa_jax.datasets.normalizer import LEAST_VARIANCE
from costa_jax.envs_mjx.registry import find_definition
from costa_jax.envs_mjx.tasks import Draw, Drawn
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_or_bucket_path, write_json
from costa_jax.progress import notify
from costa_jax.runs import checkpoints, format_1, provenance
from costa_jax.runs.documents import ADAPTED, JUDGED, MANIFEST, check_form
from costa_jax.runs.folder import FORMAT_VERSION, Folder
from costa_jax.runs.former_defaults import with_former_defaults
from costa_jax.train.problem import Problem
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.trainer import Trainer

Document = dict[str, Any]
ActionRange = list[list[float]]  # What the actions -1 and 1 are in the robot's units: [2, action].
# These do not decide the trained parameters, so a resumed run may change them.
_FREE_SETTINGS = ("backend", "loop.", "adapt.", "check.")


class Manifest(NamedTuple):
    """What `config.json` holds."""

    config: Config
    problem: Problem
    data_fingerprint: str
    datasets: list[dict[str, Any]]  # A summary per training task.
    rows: int  # Of the longest dataset.
    prior_fingerprint: str | None = None
    drawn_tasks: Drawn | None = None
    learner_fingerprint: str | None = None  # Of a plugin's source.
    format_version: int = FORMAT_VERSION
    action_range: ActionRange | None = None
    extent: Extent | None = None
    layout: Layout = Layout()

    @property
    def trainer(self) -> Trainer:
        every_model = self.format_version == 1
        return Trainer.of(self.config, self.problem, self.rows, every_model)

    def document(self) -> dict[str, Any]:
        parts = {name: dataclasses.asdict(getattr(self, name)) for name in ("config", "problem")}
        return self._asdict() | parts | {"layout": self.layout.document()}

    def pack(self, state: TrainState) -> Any:
        """A state as this run's checkpoints hold it."""
        if self.format_version == 1:
            return format_1.pack(state)
        # Orbax stores even a field that is None, and earlier runs lack those with a default.
        optional = TrainState._field_defaults
        fields = {x: part for x, part in state._asdict().items() if x not in optional or part}
        return _stored_state(tuple(fields))(**fields)

    def unpack(self, stored: Any) -> TrainState:
        version = self.format_version
        state = format_1.unpack(stored) if version == 1 else TrainState(**stored._asdict())
        if version < 3:  # Their networks saw variances with a floor.
            variance: Any = np.maximum(state.normalizer.variance, np.float32(LEAST_VARIANCE))
            state = state._replace(normalizer=state.normalizer._replace(variance=variance))
        return state


@functools.cache
def _stored_state(fields: tuple[str, ...]) -> Any:
    return namedtuple("StoredState", fields)


class RunFolder(Folder):
    def restore(self, manifest: Manifest, step: int) -> Any:
        """A state as it is stored."""
        shapes = jax.eval_shape(Stages.init, manifest.trainer.stages)
        return checkpoints.restore(self.checkpoints, step, manifest.pack(shapes))

    def read_manifest(self) -> Manifest:
        with self.reading_manifest("costa", MANIFEST) as document:
            return Manifest(
                _stored_config(document),
                Problem.read(document["problem"]),
                document["data_fingerprint"],
                [document["datasets"][task] for task in range(document["problem"]["tasks"])],
                document["rows"],
                document.get("prior_fingerprint"),
                document.get("drawn_tasks"),
                document.get("learner_fingerprint"),
                document["format_version"],
                document.get("action_range"),
                Extent.read(document["extent"]) if document.get("extent") else None,
                Layout.read(document.get("layout", {})),
            )

    def as_begun(self, config: Config) -> Config:
        if not self.has_begun():
            return config
        with self.reading_manifest("costa", MANIFEST) as document:
            return with_former_defaults(config, _stored_config(document), document)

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
        results = _read_if(self.results, "step", step, ADAPTED)
        has_verdicts = results is not None and "risk" in results
        return _read_if(self.results, "step", step, JUDGED) if has_verdicts else None

    def remember(
        self,
        name: str,
        config: Config,
        measure: Callable[[], Document],
        form: Any = dict,
        more: Document | None = None,
    ) -> Document:
        """Measure once for these ways to adapt, and any `more` settings.

        A record serves only the training, the code and the libraries that made it. Nothing is
        reused for a user's plugin or environment, which can depend on any file or program.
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
            except OSError as error:  # Somebody else's run can still be read.
                notify(f"Warning: {error}.")
        return document


def _stored_config(document: Document) -> Config:
    settings = document["config"]
    if "risk" not in settings["adapt"] and settings["adapt"]["cutoff"] == 30:  # It meant unset.
        settings = settings | {"adapt": settings["adapt"] | {"cutoff": None}}
    return override(Config(settings["env"], settings["preset"]), settings)


def _read_if(path: Path, key: str, wanted: Any, form: Any) -> Document | None:
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document[key] != wanted:
            return None
        check_form(document, form)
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
