"""The candidates of a search. They come from a fixed table, as an export has no random numbers."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.train.planning.statistics import COURSES, KNOTS, Statistics, knot_times

POLICIES = 8  # The first half are careful, and the others bold.
TURNS = 16  # Searches, after which the table repeats.


class Candidate(NamedTuple):
    commands: Array  # [..., step, command]
    residuals: Array  # [..., step, action]; added to the actions.
    policy: Array  # [...]; the policy that acts, or -1 for the skill.


def varied(
    best: Candidate, count: int, turn: Array, statistics: Statistics, least_noise: Array
) -> Candidate:
    """So many `Variations` of the best candidate, and then each policy alone."""
    horizon, command_size = best.commands.shape
    table = Variations.table(count, command_size, len(least_noise))
    now = jax.tree.map(lambda x: jnp.array(x)[turn % TURNS], table)
    by_knot = statistics.courses[now.course], now.blend, now.noise
    courses, blend, noise = (jnp.einsum("hk,nka->nha", _knots(horizon), x) for x in by_knot)
    noise = noise * least_noise ** (1 - now.size) * statistics.action.std**now.size
    policy = jnp.where(np.arange(count) < first_noisy(count), -1, best.policy)
    kept = (policy == best.policy)[:, None, None] * (1 - blend.mean(axis=-1, keepdims=True))
    commands = best.commands + blend * (courses - best.commands)
    alone = [jnp.tile(x, (POLICIES, 1, 1)) for x in (best.commands, 0 * best.residuals)]
    parts = (commands, kept * best.residuals + noise, policy), (*alone, jnp.arange(POLICIES))
    return Candidate(*map(jnp.concatenate, zip(*parts, strict=True)))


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
        blend = rng.uniform(size=(TURNS, count, KNOTS, 1))
        blend *= rng.uniform(0.2, 1.5, (TURNS, count, 1, 1))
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


def _knots(horizon: int) -> np.ndarray:
    """Weights [step, knot] that join knots by straight lines."""
    weights = [np.interp(np.arange(horizon), knot_times(horizon), x) for x in np.eye(KNOTS)]
    return np.array(weights, np.float32).T
