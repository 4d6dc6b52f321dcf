"""Finding out whether copies of a simulator, which step side by side, disturb one another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from costa_jax.errors import InputError

_MOST_STEPS = 1000
_FURTHER_STEPS = 100  # Steps that later pairs play beyond the first pair's first difference.
_NEIGHBOURS_EPISODES = 10  # The neighbour's episodes per tested episode, since resets disturb most.
_PAIRS = 40  # By chance, a number differs in one direction so often with a probability of 2e-12.


class Copies(NamedTuple):
    """Two copies, numbered 0 and 1. Each call starts from the same state of global generators."""

    # Makes the copy if need be, seeds it with its number, and returns its simulator's `id`.
    reset: Callable[[int], int]
    # From a copy and one value in [-1, 1] for all actions, to the step's numbers and end flag.
    step: Callable[[int, float], tuple[np.ndarray, bool]]
    discard: Callable[[], None]


def check_independent(name: str, copies: Copies, horizon: int) -> None:
    """Refuse a simulator whose episode changes when another copy plays beside it.

    One pair of episodes clears a simulator that is deterministic given its seed. A noisy one gets a
    sign test: it is refused if some number differs in the same direction in every pair.
    """
    steps = min(horizon, _MOST_STEPS)
    actions = np.sin(2 * np.pi * (np.arange(steps) + 0.25) / steps).tolist()
    rng = np.random.default_rng(0)

    def differences(actions: list[float]) -> np.ndarray:
        # In random order, or a simulator that changes from episode to episode would be blamed.
        order = rng.permutation([False, True]).tolist()
        played = {x: _play(name, copies, actions, x) for x in order}
        return np.sign(played[True] - played[False])

    if len(parted := np.flatnonzero(differences(actions).any(axis=1))):
        total: np.ndarray | int = 0
        for pairs in range(1, _PAIRS + 1):
            total = total + differences(actions[: parted[0] + _FURTHER_STEPS])
            if np.abs(total).max() < pairs:
                break
        else:
            raise _refusal(name, "an episode changes when another copy plays beside it")
    copies.discard()


def _refusal(name: str, sign: str) -> InputError:
    return InputError(
        f"copies of {name} share one simulator or global state: {sign}; "
        "give each copy a simulator and variables of its own"
    )


def _play(name: str, copies: Copies, actions: list[float], with_neighbour: bool) -> np.ndarray:
    """A new copy's numbers [step, number], then their largest jumps, which stand out in noise."""
    rows = []
    copies.discard()
    identity = copies.reset(0)
    neighbour_ended = False
    for time, action in enumerate(actions):
        if with_neighbour:
            is_due = neighbour_ended or time % max(len(actions) // _NEIGHBOURS_EPISODES, 3) == 0
            if is_due and copies.reset(1) == identity:
                raise _refusal(name, "two are the same object")
            neighbour_ended = copies.step(1, -action)[1]
        numbers, ended = copies.step(0, action)
        rows.append(np.append(numbers, ended).astype(np.float32))
        if ended:
            break
    jumps = np.abs(np.diff(rows, axis=0)).max(axis=0, initial=0)
    return np.vstack([np.pad(rows, [(0, len(actions) - len(rows)), (0, 0)]), jumps])
