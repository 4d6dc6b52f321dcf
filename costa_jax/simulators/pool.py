"""A simulator's copies in a worker process for each core, among which a batch's rows are dealt."""

import dataclasses
import itertools
import os
import pkgutil
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError
from costa_jax.simulators.gymnasium_spec import GymnasiumSpec
from costa_jax.simulators.processes import Workers, brief

_NUMBERS = itertools.count()


def count_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """It has processes of its own, unless it is given `workers` to share with other pools."""

    def __init__(self, spec: GymnasiumSpec, file: Path | None, workers: Workers | None) -> None:
        self.cores = count_cores()
        self.workers = workers or Workers(spec.timeout, _interpreter(spec, file))
        self.facts: dict[str, Any] = {}
        self._spec = spec
        self._number = next(_NUMBERS)
        self._source = str(file.resolve()) if file else _pickled(spec)
        self._busy = 0  # How many workers share the present batch.
        self._hire(1)

    def reset(
        self,
        seeds: Sequence[int | None],
        tasks: Sequence[int],
        renders: bool,
        origin: Sequence[float] = (),
    ) -> np.ndarray:
        """Reset each row that has a seed, and return the records [row, width] of `worker.Slot`."""
        self._hire(min(self.cores, len(seeds)))
        self._busy = min(self.cores, len(seeds))
        shares = [(seeds[x], tasks[x], renders, origin) for x in self._shares]
        return self._gather(self._call("reset", shares), len(seeds))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Step with actions in the simulator's units, and return the records. NaN rows rest."""
        shares = [(actions[x].astype(np.float32).tobytes(),) for x in self._shares]
        return self._gather(self._call("step", shares), len(actions))

    def pictures(self) -> list[Image.Image]:
        """A picture of each row. They must have been reset with `renders`."""
        answers = self._call("pictures", [()] * self._busy)
        rows = range(sum(map(len, answers)))
        return [Image.frombytes("RGB", *answers[x % self._busy][x // self._busy]) for x in rows]

    def ask_first(self, request: str, *arguments: object) -> Any:
        """The first worker's answer."""
        self._hire(1)
        return self._call(request, [arguments])[0]

    def close(self) -> None:
        self.workers.close()

    @property
    def _shares(self) -> list[slice]:
        """Each worker's rows. Neighbours share a task and its speed, so they are dealt in turn."""
        return [slice(first, None, self._busy) for first in range(self._busy)]

    def _gather(self, answers: list[bytes], rows: int) -> np.ndarray:
        records = np.empty((rows, sum(map(len, answers)) // 4 // rows), np.float32)
        for share, answer in zip(self._shares, answers, strict=True):
            records[share] = np.frombuffer(answer, np.float32).reshape(-1, records.shape[1])
        return records

    def _hire(self, count: int) -> None:
        spec, number = self._spec, self._number
        new = [x for x in self.workers.hire(count) if number not in x.loaded]
        names = Limit.of(spec.cost_limit).names
        load = number, "load", spec.name, self._source, self.workers.path, names
        answers = self.workers.call(spec.name, dict.fromkeys(new, load))
        for worker, facts in zip(new, answers, strict=True):
            worker.loaded.add(number)
            self.facts = self.facts or facts
            if facts != self.facts:
                self.close()
                raise InputError(
                    f"{spec.name} has other tasks or spaces each time that its file is run; "
                    "give any random draw in it a seed"
                )

    def _call(self, request: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        name, workers = self._spec.name, self.workers.running[: len(arguments)]
        if sum(self._number in x.loaded for x in workers) < len(arguments):
            raise InputError(f"simulator {name} has stopped; reset it")
        requests = [(self._number, request, *own) for own in arguments]
        return self.workers.call(name, dict(zip(workers, requests, strict=True)))


def _interpreter(spec: GymnasiumSpec, file: Path | None) -> str | None:
    if spec.python is None:
        return None
    if file is None:
        raise InputError(
            f"{spec.name} has another interpreter, which must read it from a file; "
            "give register_environment the file's path"
        )
    if (found := shutil.which(Path(spec.python).expanduser())) is None:
        raise InputError(f"{spec.name}: there is no interpreter at {spec.python}; set python=")
    return str(Path(found).absolute())  # Not `resolve`, which would leave a virtual environment.


def _pickled(spec: GymnasiumSpec) -> bytes:
    """The spec, pickled with Gymnasium's registry, whose ids `make` may use."""
    import cloudpickle
    import gymnasium

    def portable(entry: Any) -> Any:
        """A worker cannot import the user's script, so its classes go by value."""
        if not str(entry.entry_point).startswith("__main__:"):
            return entry
        return dataclasses.replace(entry, entry_point=pkgutil.resolve_name(entry.entry_point))

    try:
        return cloudpickle.dumps((spec, {x: portable(y) for x, y in gymnasium.registry.items()}))
    except Exception as error:  # Pickling runs the user's code, which may raise anything.
        raise InputError(
            f"{spec.name} cannot be sent to other processes ({brief(str(error))}); "
            "define it in a file, and give register_environment the file's path"
        ) from error
