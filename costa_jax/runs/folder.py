"""The files of any kind of run, and the checks that keep one job from overwriting another."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import msgspec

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
from costa_jax.runs import checkpoints
from costa_jax.runs.documents import MetricsRow
from costa_jax.version import VERSION

FORMAT_VERSION = 3  # The newest that any kind of run has.
_PACKAGES = ("jax", "flax", "optax", "orbax-checkpoint", "mujoco", "gymnasium")


@dataclass(frozen=True)
class Folder:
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

    def has_begun(self) -> bool:
        """Whether there is a checkpoint. A run that failed before its first can start anew."""
        return self.exists() and checkpoints.latest_step(self.checkpoints) is not None

    def kind(self) -> str:
        with self.reading_manifest() as document:
            return str(document.get("kind", "costa"))

    def has_todays_format(self) -> bool:
        with self.reading_manifest() as document:
            return bool(document["format_version"] == FORMAT_VERSION)

    def claim(self) -> AbstractContextManager[None]:
        """Keep other processes from writing here. A bucket has no locks."""

        def refuse() -> None:
            raise InputError(
                f"another process is using {self.path}; wait for it, or choose another --out"
            )

        return nullcontext() if in_bucket(self.path) else locked(self.path / ".lock", refuse)

    def write_manifest(self, document: Mapping[str, Any]) -> None:
        versions = {"costa-jax": VERSION} | {name: version(name) for name in _PACKAGES}
        write_json(self._manifest, {**document, "versions": versions})

    @contextmanager
    def reading_manifest(
        self, kind: str | None = None, form: type = dict
    ) -> Iterator[dict[str, Any]]:
        """Yield `config.json`, and blame it for whatever goes wrong while it is taken apart."""
        if not self.exists():
            fault = "it has no config.json" if self.path.exists() else "it does not exist"
            raise InputError(f"{self.path} is not a run: {fault}; give a folder that training made")
        try:
            document = json.loads(self._manifest.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise ValueError("its format is newer than this release; upgrade costa-jax")
            if kind not in (None, found := document.get("kind", "costa")):
                raise ValueError(f"it is of a {found} run, not a {kind} one; choose another folder")
            msgspec.convert(document, form)
            yield document
        except KeyError as error:
            raise InputError(f"{self.path} is not a run: config.json lacks {error}") from error
        except (OSError, ValueError, TypeError, IndexError, AttributeError) as error:
            raise InputError(f"cannot read the run's {self._manifest}: {error}") from error

    def check_vacant(self, inputs: Iterable[Path] = ()) -> None:
        """Refuse a folder that holds anything but hidden files and the run's own `inputs`."""
        ours = {x for path in inputs for x in (path.resolve(), *path.resolve().parents)}
        occupied = any(entry.resolve() not in ours for entry in self.path.glob("[!.]*"))
        above = () if in_bucket(self.path) else self.path.parents
        if occupied or any(path.is_file() for path in (self.path, *above)):
            raise InputError(f"{self.path} is not a run or an empty folder; choose another --out")

    def check_agrees(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        for name, value in wanted.items():
            if value != stored[name]:
                raise InputError(
                    f"the run in {self.path} has {name} = {stored[name]}, not {value}; "
                    "resume it with its own settings, or choose another --out"
                )

    def append_metrics(self, row: dict[str, float]) -> None:
        line = f"{json.dumps(row)}\n".encode()
        mode = "ab"
        if in_bucket(self.path):  # A bucket's objects cannot be appended to.
            line = self._metrics.read_bytes() + line
            mode = "wb"
        with writing(self._metrics), self._metrics.open(mode) as file:
            file.write(line)

    def read_metrics(self, *needed: str) -> list[dict[str, float]]:
        """Every whole line, each with the `needed` figures. A kill can leave a torn one."""
        lines = self._metrics.read_bytes().splitlines(True) if self._metrics.exists() else []
        try:
            rows = [json.loads(line) for line in lines if line.endswith(b"\n")]
            msgspec.convert(rows, list[MetricsRow])
            for row in msgspec.convert(rows, list[dict[str, float]]):
                if missing := set(needed) - row.keys():
                    raise ValueError(f"{min(missing)} is missing")
            return sorted(rows, key=lambda row: row["step"])
        except ValueError as error:
            raise InputError(f"{self._metrics} is damaged ({error}); move it away") from error

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines after a checkpoint, which are about to be made again."""
        kept = [f"{json.dumps(row)}\n" for row in self.read_metrics() if row["step"] <= step]
        write_bytes(self._metrics, "".join(kept).encode())
