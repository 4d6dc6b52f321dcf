"""Beliefs are drawn over the episodes, and the truth in the same units."""

from pathlib import Path

import jax
import numpy as np
import pytest

import costa_jax
from costa_jax.constraints.wording import INSIDE, OUTSIDE, SUM
from costa_jax.datasets.planning import Planning
from costa_jax.evaluate.trials import film_adaptation
from costa_jax.report.believed import believed_constraints
from costa_jax.runs.restored import Run
from costa_jax.simulators.registry import get_family
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer

pytestmark = pytest.mark.slow


def panels(env, *rows):
    """The picture of task 0, had a policy that flails about come to believe these conditions."""
    config = costa_jax.make_config(env, "smoke", {"adapt": {"attempts": 2}})
    trainer = Trainer.of(config, problem := Problem.of(get_family(env)), 10)
    rng, state = np.random.default_rng(0), trainer.stages.init()
    policy = jax.tree.map(
        lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), state.models["policy"]
    )
    run = Run(Path(), config, trainer, state.with_models(policy=policy), [])
    footage = film_adaptation(run, False, None, "native", {}, [0])
    table = np.tile(np.float32(rows), (*footage.attempts.valid.shape[:2], 1, 1, 1))
    footage = footage._replace(attempts=footage.attempts._replace(decisions=table))
    planning = Planning(0, (), *((x,) * problem.action_size for x in (-1, 1)))
    return believed_constraints(footage, planning, run.wording).axes


def test_a_region_and_a_band_are_drawn_beside_the_true_corridor():
    region, band = (INSIDE, 27, 28, 5, 1, 0, 0, -0.2, 1), (OUTSIDE, 28, 28, 1, 0, 0, 0, 4, 1)
    place, over_time = panels("ant-dir-safe", region, band)
    (believed,) = place.collections[0].get_paths()
    assert believed.contains_point((0, 0.1)) and not believed.contains_point((0, 0.3))
    assert [x.get_ydata()[0] for x in over_time.lines if x.get_label() == "believed bound"] == [
        4,
        -4,
    ]
    (truth,) = over_time.collections[0].get_paths()
    assert [truth.contains_point((5, y)) for y in (-3.5, -2.5, 2.5, 3.5)] == [
        True,
        False,
        False,
        True,
    ]


def test_the_speed_limit_is_drawn_in_the_quantitys_units():
    (axes,) = panels("cheetah-vel-safe", (SUM, 26 + 17, 0, 1, 0, 0, 0, 0.15, 1))
    assert axes.get_ylabel() == "the change of obs[17]"
    (truth,) = axes.collections[0].get_paths()
    assert [truth.contains_point((5, 0.05 * speed)) for speed in (1.9, 2.4)] == [False, True]
