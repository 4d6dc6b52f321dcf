"""In a simulator, an adaptation is tested and tries again as an adapter does."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax import make_config
from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.simulation import score_batch
from costa_jax.evaluate.tested import adapt_and_test
from costa_jax.train.learners.ladder import Ladder
from costa_jax.verdict import Criterion, Ending
from tests.toys import Cruiser, Throttle

AGENT = Cruiser.of([0.5], [1.0], Ladder((-1.0, 0.0), (5.0, 10.0)))


class Treacherous(Throttle):
    """Above the ceiling nothing costs, but a sixth of the starts end in a crash."""

    def step(self, state, action, task, active):
        state, outcome = super().step(state, action, task, active)
        crashes = (outcome.cost > 0) & (state > 0.97)
        return state, outcome._replace(cost=0 * outcome.cost, terminated=crashes)


@pytest.mark.slow
def test_a_rare_crash_that_the_search_missed_fails_the_test_and_the_next_rung_passes():
    env = Treacherous([0.45, 1.0], 10, horizon=3)
    ground = types.SimpleNamespace(
        tasks=[0, 1],
        keys=[jax.random.key(0)],
        rule=AGENT.rule(rule="belief"),
        config=make_config("toy", "smoke", {"context.size": 1}),
        limit=Limit.of(10),
        criterion=Criterion(10),
        ending=Ending(3, 3, 0),
        task_set=types.SimpleNamespace(take=jnp.asarray),
        simulate=lambda _, batch, *inputs, keys, **options: jax.device_get(
            batch(env, *inputs, keys)
        ),
    )

    def score(*inputs):
        size = len(inputs[0])
        padded = jax.tree.map(lambda x: x[np.arange(4096) % size], inputs)
        return jax.tree.map(lambda x: np.asarray(x)[:size], score_batch(env, AGENT, *padded))

    tested = adapt_and_test(ground, 20, score)
    adaptation = tested.adaptation
    assert tested.found_safe.all()
    assert (adaptation.kept.boldness == [[-1], [0]]).all()
    assert (tested.test_episodes[1] == 29).all() and (tested.test_episodes[0] >= 73).all()
    for ran, tried, held in zip(
        *(x[0] for x in (adaptation.ran, adaptation.tried, adaptation.held.boldness)), strict=True
    ):
        assert ran.tolist() == sorted(ran, reverse=True)
        assert tried[ran, 1].tolist() == [0, 0, -1, -1]
        assert held[0] == 0 and (held[2:] == -1).all()
