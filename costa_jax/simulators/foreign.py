"""What the wrappers of other libraries' environments share: their copies, and reading costs."""

import random
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from costa_jax.simulators.sharing import Copies, check_independent
from costa_jax.simulators.worker import Refusal, read_costs, seed_globally


class Instances:
    """The copy of each row, which is made when it is first needed."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._envs: list[Any] = []

    def __getitem__(self, row: int) -> Any:
        while len(self._envs) <= row:
            with redirect_stdout(sys.stderr):  # Some print on import, which would spoil `--json`.
                self._envs.append(self._make())
        return self._envs[row]

    def check_independent(
        self,
        name: str,
        horizon: int,
        reset: Callable[[int], None],
        step: Callable[[int, float], tuple[np.ndarray, bool]],
    ) -> None:
        """Run `sharing.check_independent` on the copies, and restore the global generators."""

        def seeded_reset(row: int) -> int:
            seed_globally(0)
            reset(row)
            return id(self[row].unwrapped)

        def seeded_step(row: int, value: float) -> tuple[np.ndarray, bool]:
            seed_globally(0)
            return step(row, value)

        numpys, pythons = np.random.get_state(), random.getstate()
        try:
            check_independent(name, Copies(seeded_reset, seeded_step, self._discard), horizon)
        finally:
            np.random.set_state(numpys)
            random.setstate(pythons)

    def _discard(self) -> None:
        while self._envs:
            self._envs.pop().close()


class CostReader:
    """An environment gives a cost at every step or at none, and its first step shows which."""

    def __init__(self) -> None:
        self.has_costs: bool | None = None

    def read(self, cost: Any) -> float:
        """The cost, or NaN if the environment has none, since 0 would pass for safe."""
        if self.has_costs is None:
            self.has_costs = cost is not None
        if self.has_costs != (cost is not None):
            raise Refusal('some steps give no info["cost"]; every step needs it, even if it is 0')
        if not self.has_costs:
            return np.nan
        (number,) = read_costs(cost, {}, [])
        if not np.isfinite(number):
            raise Refusal(f"a step's cost is {number}, which is not finite")
        return number


def choose(options: np.ndarray, value: float) -> Any:
    """One of the options, from the first at -1 to the last at 1."""
    return options[round((value + 1) / 2 * (len(options) - 1))]
