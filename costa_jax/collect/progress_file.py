"""A collector's work so far, in a file from which it resumes."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from costa_jax.collect.collector import CollectorState
from costa_jax.collect.keeping import Keeping
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.storage import blaming
from costa_jax.datasets.transition import Transition
from costa_jax.files import atomic_write


class Collected(NamedTuple):
    state: CollectorState
    failures: Any  # Episodes that blew up.
    steps: dict[int, Transition]  # By task.
    keeping: Keeping


class ProgressFile(NamedTuple):
    path: Path
    settings: dict[str, Any]  # Work that was done under others is not taken up.

    def save(self, collected: Collected) -> None:
        named: dict[str, Any] = collected.keeping._asdict() | {
            "settings": json.dumps(self.settings)
        }
        with atomic_write(self.path) as file:
            np.savez(file, *jax.tree.leaves(collected[:-1]), **named)

    def load(self, state: CollectorState, tasks: list[int], keeping: Keeping) -> Collected | None:
        """`state` and `tasks` give only the structure. `keeping` stands in if the file has none."""
        if not self.path.exists():
            return None
        blank = Transition(*[0] * len(Transition._fields))
        structure: Any = jax.tree.structure((state, 0, dict.fromkeys(tasks, blank)))
        with blaming(self.path, "record of a collection"), np.load(self.path) as archive:
            if _deciding(json.loads(str(archive["settings"]))) != _deciding(self.settings):
                return None
            leaves = [archive[f"arr_{index}"] for index in range(structure.num_leaves)]
            keeping = keeping._replace(**{x: archive[x] for x in keeping._fields if x in archive})
        return Collected._make([*jax.tree.unflatten(structure, leaves), keeping])


def _deciding(settings: dict[str, Any]) -> str:
    """Work may be taken up by another back end, or with other patience.

    A setting that is newer than the file had its default.
    """
    collect = dataclasses.asdict(CollectConfig()) | settings["collect"] | {"patience": None}
    return json.dumps(settings | {"backend": None, "collect": collect})
