"""The files of a run, and the checks that keep one job from overwriting another."""

import dataclasses
import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

from costa_jax.config.schema import Config
from costa_jax.config.settings import as_settings, override
from costa_jax.errors import InputError
from costa_jax.files import (
    PathLike,
    in_bucket,
    local_or_bucket_path,
    locked,
    write_bytes,
    write_json,
    writing,
)
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer

FORMAT_VERSION = 1
_PACKAGES = ("costa-jax", "jax", "flax", "optax", "orbax-checkpoint", "mujoco", "gymnasium")
# These do not decide the trained parameters, so a resumed run may change them.
_FREE_SETTINGS = ("backend", "loop.", "adapt.")


class Manifest(NamedTuple):
    """What `config.json` holds."""

    config: Config
    problem: Problem
    data_fingerprint: str
    datasets: list[dict[str, Any]]  # A summary per training task.
    rows: int  # Of the longest dataset.

    @property
    def trainer(self) -> Trainer:
        return Trainer(self.config, self.problem, self.rows)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def at(cls, path: PathLike) -> Self:
        return cls(local_or_bucket_path(path))

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def _manifest(self) -> Path:
        return self.path / "config.json"

    @property
    def _metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    def exists(self) -> bool:
        return self._manifest.exists()

    def claim(self) -> AbstractContextManager[None]:
        """Keep other processes from writing here. A bucket has no locks."""

        def refuse() -> None:
            raise InputError(
                f"another process is using {self.path}; wait for it, or choose another --out"
            )

        return nullcontext() if in_bucket(self.path) else locked(self.path / ".lock", refuse)

    def create(self, manifest: Manifest) -> None:
        document = {
            "format_version": FORMAT_VERSION,
            "versions": {name: version(name) for name in _PACKAGES},
            **manifest._asdict(),
            "config": dataclasses.asdict(manifest.config),
            "problem": manifest.problem._asdict(),
        }
        write_json(self._manifest, document)

    def read_manifest(self) -> Manifest:
        if not self.exists():
            fault = "it has no config.json" if self.path.exists() else "it does not exist"
            raise InputError(f"{self.path} is not a run: {fault}; give a folder from `costa train`")
        try:
            document = json.loads(self._manifest.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise ValueError("its format is newer than this release; upgrade costa-jax")
            settings = document["config"]
            return Manifest(
                override(Config(settings["env"], settings["preset"]), settings),
                Problem(**document["problem"]),
                document["data_fingerprint"],
                [document["datasets"][task] for task in range(document["problem"]["tasks"])],
                document["rows"],
            )
        except KeyError as error:
            raise InputError(f"{self.path} is not a run: config.json lacks {error}") from error
        except (OSError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"cannot read the run's {self._manifest}: {error}") from error

    def check_usable(self, config: Config, datasets: list[Path]) -> Manifest | None:
        """The manifest of the run to resume, or None if a new run can start here."""
        if self.exists():
            manifest = self.read_manifest()
            self.check_agrees(manifest.config, config)
            return manifest
        # Hidden files, such as a killed write's, and the run's own datasets may already be here.
        ours = {parent for path in datasets for parent in path.resolve().parents}
        occupied = any(entry.resolve() not in ours for entry in self.path.glob("[!.]*"))
        above = () if in_bucket(self.path) else self.path.parents
        if occupied or any(path.is_file() for path in (self.path, *above)):
            raise InputError(f"{self.path} is not a run or an empty folder; choose another --out")
        return None

    def check_agrees(self, stored: Config, wanted: Config) -> None:
        before = as_settings(stored)
        for name, value in training_settings(wanted).items():
            if value != before[name]:
                raise InputError(
                    f"the run in {self.path} has {name} = {before[name]}, not {value}; "
                    "resume it with its own settings, or choose another --out"
                )

    def read_results(self, step: int) -> dict[str, Any] | None:
        """What `costa run` wrote, if it was at this step."""
        if not self.results.exists():
            return None
        try:
            results = json.loads(self.results.read_bytes())
            return results if results["step"] == step else None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.results} is damaged ({error!r}); delete it") from error

    def append_metrics(self, row: dict[str, float]) -> None:
        line, mode = f"{json.dumps(row)}\n".encode(), "ab"
        if in_bucket(self.path):  # An object cannot grow.
            line, mode = self._metrics.read_bytes() + line, "wb"
        with writing(self._metrics), self._metrics.open(mode) as file:
            file.write(line)

    def read_metrics(self) -> list[dict[str, float]]:
        """Every whole line. A kill can leave a torn one."""
        lines = self._metrics.read_bytes().splitlines(True) if self._metrics.exists() else []
        try:
            rows = [json.loads(line) for line in lines if line.endswith(b"\n")]
            return sorted(rows, key=lambda row: int(row["step"]))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._metrics} is damaged ({error}); move it away") from error

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines after a checkpoint, which are about to be made again."""
        kept = [f"{json.dumps(row)}\n" for row in self.read_metrics() if row["step"] <= step]
        write_bytes(self._metrics, "".join(kept).encode())


def training_settings(config: Config) -> dict[str, Any]:
    settings = as_settings(config)
    return {name: settings[name] for name in settings if not name.startswith(_FREE_SETTINGS)}


def run_folder(config: Config, out: PathLike | None) -> RunFolder:
    name = f"{config.env}-{config.preset}-{config.method}-{config.learner}-seed{config.seed}"
    return RunFolder.at(out or Path("checkpoints", name))


def seed_folder(config: Config, out: PathLike | None) -> RunFolder:
    """The folder of one seed among several, all of which are under `out` if there is one."""
    return run_folder(config, out and local_or_bucket_path(out) / f"seed{config.seed}")
