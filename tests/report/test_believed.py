"""The true region is drawn in the signals' own coordinates."""

from pathlib import Path

import jax
import numpy as np
import pytest
from costa_jax.datasets.signals import Gauge, Place, Signals

import costa_jax
from costa_jax.evaluate.trials import film_adaptation
from costa_jax.report.believed import believed_regions
from costa_jax.runs.restored import Run
from costa_jax.simulators.registry import get_family
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer

FLOOR = Place((27, 28), (-1.0, -8.0), (8.0, 8.0), (12, 10), (True, True), 15.0, 1.0, (27, 28))
TWICE_THE_SPEED = Gauge((), ((17, 40.0),), (4.2, 5.2, 3.0), 0.01, -6.0, 8.0)


def shaded_unsafe(env, signals):
    """Whether the first panel of task 0's picture shades a point as truly unsafe."""
    settings = {"adapt": {"rule": "infer", "attempts": 1, "probes": 2}}
    config = costa_jax.make_config(env, "smoke", settings)
    trainer = Trainer.of(config, Problem.of(get_family(env)).replace(signals=signals), 10)
    rng = np.random.default_rng(0)
    state = trainer.stages.init()
    policy = jax.tree.map(
        lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), state.models["policy"]
    )
    run = Run(Path(), config, trainer, state.with_models(policy=policy), [])
    figure = believed_regions(
        film_adaptation(run, False, None, "native", {}, [0]), signals, run.layout
    )
    (region,) = figure.axes[0].collections[1].get_paths()
    return region.contains_point


@pytest.mark.slow
def test_the_corridor_is_drawn_in_the_place_s_units():
    is_unsafe = shaded_unsafe("ant-dir-safe", Signals(place=FLOOR))
    assert [is_unsafe((6, y)) for y in (-3.5, -2.5, 2.5, 3.5)] == [True, False, False, True]


@pytest.mark.slow
def test_the_speed_limit_is_drawn_in_the_gauge_s_units():
    is_unsafe = shaded_unsafe("cheetah-vel-safe", Signals(gauge=TWICE_THE_SPEED))
    assert [is_unsafe((1, 2 * speed)) for speed in (1.9, 2.4)] == [False, True]
