import numpy as np
from costa_jax.adapt.pay import Earnings
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
FIELD = RNG.normal(size=(2, 500))
VELOCITY = RNG.normal(size=(500, 2))
NOISE = RNG.normal(0, 0.1, 500)


def fitted(field):
    logged, paid = (np.sum(x.T * VELOCITY, axis=-1) for x in (FIELD, field))
    valid = np.arange(500) < 400
    reward = np.where(valid, paid + 3 + NOISE, np.nan)
    return Earnings.none().after(logged, VELOCITY, reward, valid).fit().of(FIELD)


def test_it_recovers_another_tasks_field():
    other = -0.5 * FIELD + np.array([[1.0], [-2.0]])
    assert_allclose(fitted(other), other, atol=0.25)


def test_noise_or_no_steps_leave_the_logs_field_alone():
    assert_allclose(fitted(FIELD), FIELD, rtol=1e-6)
    assert_allclose(Earnings.none().fit().of(FIELD), FIELD, rtol=1e-6)
