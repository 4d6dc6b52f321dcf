import numpy as np
from numpy.testing import assert_allclose

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.online.advantages import estimate_advantages


def test_advantages_equal_their_definition():
    signal, value, next_value = np.random.default_rng(0).normal(size=(3, 3, 6))
    lengths, fell = np.array([6, 4, 3]), np.array([False, True, False])
    valid = np.arange(6) < lengths[:, None]
    terminated = (np.arange(6) == lengths[:, None] - 1) & fell[:, None]
    truncated = np.zeros((3, 6), bool)
    truncated[0, 2] = True  # A second episode follows in this row.
    episodes = Episodes(Transition(*[None] * 5, terminated, truncated), valid, None)

    expected = np.zeros((3, 6))
    for episode, time in np.argwhere(valid):
        for later in range(time, lengths[episode]):
            future = 0 if terminated[episode, later] else next_value[episode, later]
            error = signal[episode, later] + 0.9 * future - value[episode, later]
            expected[episode, time] += (0.9 * 0.8) ** (later - time) * error
            if truncated[episode, later]:
                break
    actual = estimate_advantages(episodes, signal, value, next_value, 0.9, 0.8)
    assert_allclose(actual, expected, atol=1e-5)
