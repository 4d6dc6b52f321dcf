"""A collector's work so far, in a file from which it resumes."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from costa_jax.collect.collector import CollectorState
from costa_jax.collect.keeping import Keeping
from costa_jax.datasets.storage import blaming
from costa_jax.datasets.transition import Transition
from costa_jax.files import atomic_write


class Collected(NamedTuple):
    state: CollectorState
    failures: Any  # Episodes that blew up.
    keeping: Keeping
    steps: dict[int, Transition]  # By task.


class ProgressFile(NamedTuple):
    path: Path
    settings: dict[str, Any]  # Work that was done under others is not taken up.

    def save(self, collected: Collected) -> None:
        with atomic_write(self.path) as file:
            np.savez(file, *jax.tree.leaves(collected), settings=json.dumps(self.settings))

    def load(self, state: CollectorState, tasks: list[int]) -> Collected | None:
        """`state` and `tasks` give only the structure."""
        if not self.path.exists():
            return None
        keeping, blank = (x._make([0] * len(x._fields)) for x in (Keeping, Transition))
        structure = jax.tree.structure(Collected(state, 0, keeping, dict.fromkeys(tasks, blank)))
        with blaming(self.path, "record of a collection"), np.load(self.path) as archive:
            # Every back end simulates the same robot, so another may take the work up.
            stored = json.loads(str(archive["settings"])) | {"backend": self.settings["backend"]}
            if json.dumps(stored) != json.dumps(self.settings):
                return None
            leaves = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
        return jax.tree.unflatten(structure, leaves)
