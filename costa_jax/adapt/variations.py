"""How a search varies its best plan. It is a fixed table, since an export has no random numbers."""

import functools
from typing import NamedTuple

import numpy as np

from costa_jax.train.planning.statistics import COURSES, KNOTS, knot_times

TURNS = 16  # Searches, after which the table repeats.


class Variations(NamedTuple):
    """[turn, candidate, ...]: the logs' courses, blends with those, the best, and it with noise."""

    course: np.ndarray  # The index of a typical one.
    blend: np.ndarray  # [knot, command]; its share.
    noise: np.ndarray  # [knot, action]
    size: np.ndarray  # [1, 1]; of the noise, from 0 to 1.

    @staticmethod
    @functools.cache
    def table(count: int, command_size: int, action_size: int) -> "Variations":
        rng = np.random.RandomState(0)  # Unlike a `Generator`, it is the same in every NumPy.
        plain, blended = count * 3 // 8, first_noisy(count)
        course = np.zeros((TURNS, count), np.int32)
        course[:, :blended] = np.resize(rng.permutation(COURSES), (TURNS, blended))
        blend = rng.uniform(size=(TURNS, count, KNOTS, 1)) * rng.uniform(
            0.2, 1.5, (TURNS, count, 1, 1)
        )
        # A blend changes only some entries of a command, so that it can mend one and keep the rest.
        blend = np.minimum(blend, 1) * (rng.uniform(size=(TURNS, count, 1, command_size)) < 0.5)
        blend[:, :plain], blend[:, blended:] = 1, 0
        noise = rng.normal(size=(TURNS, count, KNOTS, action_size))
        noise[:, : blended + 1] = 0
        size = np.maximum(np.arange(count) - blended - 1, 0) / max(count - blended - 2, 1)
        size = np.tile(size[:, None, None], (TURNS, 1, 1, 1))
        return Variations(course, *(x.astype(np.float32) for x in (blend, noise, size)))


def first_noisy(count: int) -> int:
    """The index of the best as it is. From there on, candidates follow its skill or its policy."""
    return count * 5 // 8


def knots(horizon: int) -> np.ndarray:
    """Weights [step, knot] that join knots by straight lines."""
    weights = [np.interp(np.arange(horizon), knot_times(horizon), x) for x in np.eye(KNOTS)]
    return np.array(weights, np.float32).T
