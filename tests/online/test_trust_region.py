import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax.online.trust_region import Effect, TrustRegion


@pytest.mark.parametrize(
    ("effect", "overspend", "shortened"),
    [
        pytest.param(lambda x: Effect(x, 0, 0.02 * x**2), -1, 2, id="to the trust region"),
        pytest.param(lambda x: Effect(x, x, 0), -0.6, 3, id="to the slack"),
        pytest.param(lambda x: Effect(0.9 - x, 0, 0), -1, 1, id="until reward does not fall"),
        pytest.param(lambda x: Effect(-x, -x, 0), 1, 0, id="not for reward while it overspends"),
        pytest.param(lambda x: Effect(0.7 - x, x, 0), None, 2, id="for reward alone in TRPO"),
        pytest.param(lambda x: Effect(x, x, 0), 1, np.inf, id="to nothing"),
    ],
)
def test_the_line_search_shortens_a_step(effect, overspend, shortened):
    step = TrustRegion().line_search(jnp.float32(1), effect, overspend)
    assert step == pytest.approx(0.8**shortened)
