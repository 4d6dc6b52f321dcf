"""Finding the tasks in a fleet's unlabelled logs, by how their episodes charge.

    fit one cost model to all episodes, and repeat:
        split each group in two, by its episodes' unexplained costs and by their behaviour
        from each split, fit a mixture of cost models in which a whole episode has one group
        keep the best, or stop unless it explains held-out episodes clearly better than no split

Decision trees in place of the network miss groups whose bounds are slanted or seen through noise.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from costa_jax import prng
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import columns
from costa_jax.datasets.normalizer import standard_scores
from costa_jax.datasets.storage import Log
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.jax_defaults import jax_defaults
from costa_jax.nets.mlp import Mlp, Params
from costa_jax.optimize import Adam, Trainable
from costa_jax.progress import notify

MOST_GROUPS = 8
_LEAST_EPISODES = 15  # With a cost, in each group.
_ROWS = 32  # Of each episode.
_BATCH = 16  # Episodes.
_STEPS = 800
_GATE_PRICE = 0.15
_WIDTH = 64
_TRUNK = Mlp((_WIDTH,), _WIDTH, nn.swish)
_HELD_OUT = 3  # One episode in so many.
# The shares of the held-out loss that each further group, and all together, must remove.
_LEAST_GAIN, _CLEAR_GAIN = 0.05, 0.2
_LEAST_NATS = 0.2  # And the least, for an episode.
_NEIGHBOURS = 10


class _Sample(NamedTuple):
    """Some steps [episode, row] of each episode."""

    inputs: np.ndarray
    costly: np.ndarray  # [episode, row, cost]
    valid: np.ndarray


class _Grouping(NamedTuple):
    loss: float  # The negative log-likelihood of a held-out episode's costs.
    params: Params
    groups: np.ndarray  # [episode]
    surplus: np.ndarray  # [episode]; its costly steps, less those that its group's model expects.


def split_log(names: list[str], logs: list[Log], count: int | None) -> tuple[list[str], list[Log]]:
    """One log as a log for each group, with its name."""
    if count == 1:
        return names, logs
    if len(logs) != 1:
        raise InputError(f"--groups splits one log, but there are {len(logs)}")
    (name,), (log,) = names, logs
    groups = find_groups(log.steps, count)
    sizes = np.bincount(groups)
    if len(sizes) < (count or 1):
        raise InputError(f"the episodes of {name} fall into {len(sizes)} groups, not {count}")
    if len(sizes) == 1:
        return names, logs
    notify(f"The episodes of {name} charge in {len(sizes)} ways; to keep one task, set --groups 1.")
    rows = groups.repeat(EpisodeTable.of(log.steps).lengths) == np.c_[: len(sizes)]
    parts = [log._replace(steps=Transition(*(x[own] for x in log.steps))) for own in rows]
    return [f"{name} (a group of {size:,} episodes)" for size in sizes], parts


@jax_defaults()
def find_groups(steps: Transition, count: int | None = None) -> np.ndarray:
    """Each episode's group [episode], from 0. Without a `count`, it finds how many there are."""
    table = EpisodeTable.of(steps)
    if not count and np.count_nonzero(table.costs) < 2 * _LEAST_EPISODES:
        return 0 * table.starts
    sample = _sample(steps, table)
    has_cost = (sample.valid & sample.costly.any(axis=-1)).any(axis=1)
    most = count or min(has_cost.sum() // _LEAST_EPISODES, MOST_GROUPS)
    episodes = np.arange(len(has_cost))
    if most < 2 or has_cost.sum() < _HELD_OUT:
        return 0 * episodes
    from sklearn.neighbors import NearestNeighbors  # It takes a second to import.

    seen = steps.next_obs, steps.action, abs(steps.action)
    sums = np.hstack([np.add.reduceat(x, table.starts) for x in seen])
    summaries = standard_scores(sums / table.lengths[:, None])
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, has_cost.sum())).fit(summaries[has_cost])
    neighbours = episodes[has_cost][search.kneighbors(summaries, return_distance=False)]
    tests = has_cost & (np.cumsum(has_cost) % _HELD_OUT == 0)
    # An episode without a cost shows little, so all of those weigh half as much as the others.
    weights = np.where(has_cost, 2 * ~tests / has_cost.sum(), 1 / (1 + np.sum(~has_cost)))

    def fitted(params: Params, groups: np.ndarray, size: int) -> _Grouping:
        params = _fit(params, sample, np.float32(weights / weights.sum()), groups, size)
        each, surplus = (np.asarray(x)[:, :size] for x in _judge(params, sample, size))
        # A group's model knows nothing of where its robots never went, so like episodes vote too.
        votes = np.eye(size)[each.argmax(axis=1)[neighbours]].sum(axis=1)
        groups = np.argmax(each + np.log(votes + 0.1), axis=1)
        loss = np.log(size) - np.logaddexp.reduce(each[tests], axis=1).mean()
        return _Grouping(loss, params, groups, surplus[episodes, groups])

    best = fitted(_init(sample), 0 * episodes, 1)
    alone = best.loss
    for size in range(1, most):
        splits = [fitted(*x, size + 1) for x in _splits(best, summaries, size)]
        split, best = min(splits, key=lambda x: x.loss), fitted(best.params, best.groups, size)
        sizes = np.bincount(split.groups[has_cost], minlength=size + 1)
        gains = best.loss - split.loss > max(_LEAST_GAIN * best.loss, _LEAST_NATS)
        alone = best.loss if size == 1 else alone
        if not (count or (gains and sizes.min() >= _LEAST_EPISODES)):
            break
        best = split
    is_clear = count or best.loss < (1 - _CLEAR_GAIN) * alone
    return np.unique(best.groups, return_inverse=True)[1] if is_clear else 0 * episodes


def _sample(steps: Transition, table: EpisodeTable) -> _Sample:
    """It favours the steps at which a cost begins or ends, as those lie at a group's bounds."""
    costly = columns(steps) > 0
    changes = (costly != np.roll(costly, -1, axis=0)).any(axis=1) & ~steps.done
    luck = np.random.default_rng(0).uniform(size=len(costly))
    luck /= np.where(changes | np.roll(changes, 1), 5, 1)
    order = np.lexsort([luck, np.repeat(table.starts, table.lengths)])
    places = np.minimum(np.arange(_ROWS), table.lengths[:, None] - 1)
    rows = order[table.starts[:, None] + places]
    after = steps.next_obs[rows]
    inputs = np.concatenate([after, steps.action[rows].clip(-1, 1), after - steps.obs[rows]], -1)
    inputs = standard_scores(inputs.reshape(rows.size, -1)).reshape(inputs.shape)
    valid = (places == np.arange(_ROWS)) & ~steps.done[rows]  # A fall costs in every group.
    return _Sample(inputs.astype(np.float32), costly[rows], valid)


def _splits(
    grouping: _Grouping, summaries: np.ndarray, new: int
) -> Iterator[tuple[Params, np.ndarray]]:
    """Each way in which part of one group becomes the `new` one, with a copy of its model."""
    from sklearn.cluster import KMeans

    for group in np.unique(grouping.groups):
        heads, members = grouping.params["heads"], np.flatnonzero(grouping.groups == group)
        params = grouping.params | {"heads": heads.at[new].set(heads[group])}
        by_behaviour = KMeans(min(len(members), 2), random_state=0).fit_predict(summaries[members])
        for leaves in (grouping.surplus[members] > 0, by_behaviour > 0):
            groups = grouping.groups.copy()
            groups[members[leaves]] = new
            yield params, groups


@jax.jit
def _init(sample: _Sample) -> Params:
    """The groups share a trunk. A cost reads few inputs, so each has a gate that can close."""
    return {
        "gates": jnp.ones(sample.inputs.shape[-1]),
        "trunk": _TRUNK.init(jax.random.key(0), sample.inputs[0]),
        "heads": jnp.zeros((MOST_GROUPS, _WIDTH + 1, sample.costly.shape[-1])),
    }


@jax.jit
def _judge(params: Params, sample: _Sample, size: int) -> tuple[Array, Array]:
    """The log-likelihoods [episode, group] of the costs, and each episode's surplus of them."""
    features = nn.swish(_TRUNK.apply(params["trunk"], params["gates"] * sample.inputs))
    heads, costly = 4 * params["heads"], sample.costly[:, :, None]
    logits = jnp.einsum("erf,gfc->ergc", features, heads[:, :-1]) + heads[:, -1]
    terms = -optax.sigmoid_binary_cross_entropy(logits, costly), costly - nn.sigmoid(logits)
    each, surplus = (jnp.einsum("ergc,er->eg", x, 1.0 * sample.valid) for x in terms)
    return jnp.where(jnp.arange(MOST_GROUPS) < size, each, -1e9), surplus


@jax.jit
def _fit(params: Params, sample: _Sample, weights: Array, groups: Array, size: int) -> Params:
    """For a quarter of the steps the episodes keep their `groups`, and then each takes its best."""
    optimizer = Adam(optax.cosine_decay_schedule(1e-2, _STEPS), weight_decay=0.05)
    drawn = prng.choice(jax.random.key(size), len(weights), (_STEPS, _BATCH), p=weights)

    def loss(step: Array, params: Params) -> tuple[Array, dict[str, Array]]:
        batch, own = jax.tree.map(lambda x: x[drawn[step]], (sample, groups))
        is_open = (4 * step > _STEPS) | (own[:, None] == jnp.arange(MOST_GROUPS))
        likelihood = jax.nn.logsumexp(_judge(params, batch, size)[0], axis=1, where=is_open)
        return _GATE_PRICE * abs(params["gates"]).sum() - likelihood.mean(), {}

    def update(step: Array, model: Trainable) -> Trainable:
        return model.descend(functools.partial(loss, step), optimizer)[0]

    return jax.lax.fori_loop(0, _STEPS, update, Trainable.create(params, optimizer)).params
