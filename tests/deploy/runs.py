"""Runs with random parameters, and a comparison of what `robot` records."""

from pathlib import Path

import jax
import numpy as np
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.datasets.limit import Limit
from costa_jax.runs.restored import Run
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer

ONE_COST = Problem(2, 5, 3, 10.0)
SIZED_COSTS = Problem(2, 5, 3, *Limit.of({"heat": 10, "bumps": 3}), cost_sizes=(0.5, 2.0))
ACTION_RANGE = [[0.0, -3.0, 10.0], [1.0, 3.0, 30.0]]


def random_run(settings, problem=ONE_COST, seed=0):
    config = costa_jax.make_config("cheetah-vel-safe", "smoke", settings)
    trainer, rng = Trainer.of(config, problem, rows=10), np.random.default_rng(seed)
    shapes = jax.eval_shape(trainer.stages.init)
    state = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(x.dtype), shapes)
    normalizer = state.normalizer._replace(variance=rng.uniform(0.5, 2, 5).astype("f"))
    state = state._replace(normalizer=normalizer, step=np.int32(10**6))
    return Run(Path(), config, trainer, state, [], action_range=ACTION_RANGE)


def assert_same(episodes, others):
    assert [len(x["actions"]) for x in episodes] == [len(x["actions"]) for x in others]
    for episode, other in zip(episodes, others, strict=True):
        for name in episode:
            assert_allclose(episode[name], other[name], atol=2e-4, err_msg=name)
