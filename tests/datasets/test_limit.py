import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costa_jax import InputError, make_config
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.limit import Limit

AMOUNTS = st.sampled_from([0, 0.001, 0.5, 3, 25, 400])


@given(st.lists(st.tuples(AMOUNTS, AMOUNTS, AMOUNTS), min_size=2, max_size=4))
def test_a_load_is_within_the_total_only_if_each_cost_is_within_its_own(rows):
    costs, trained, asked = np.transpose(rows)
    names = "abcd"[: len(rows)]
    limit = Limit.of(dict(zip(names[::-1], trained[::-1], strict=True)))
    assert limit.is_kept(costs) == all(costs <= trained)
    text = ",".join(f"{name}={x}" for name, x in zip(names, asked, strict=True))
    assert limit.changed(AdaptConfig(cost_limits=text)).is_kept(costs) == all(costs <= asked)


def test_rounding_breaks_no_limit():
    total = np.cumsum(np.full(10, 0.1, np.float32))[-1]
    assert total > 1
    assert Limit.of(1).is_kept(total)
    assert not Limit.of(1).is_kept(1.001)
    assert not Limit.of(0).is_kept(1e-9)


def test_limits_are_text_or_a_dictionary_and_change_only_what_they_name():
    limit = Limit.of({"torque": 20, "speed": 4})
    for given_as in ({"speed": 1}, " speed = 1 "):
        config = make_config("mine", "smoke", {"adapt.cost_limits": given_as})
        assert limit.changed(config.adapt) == Limit(5, {"speed": 1, "torque": 20})


@pytest.mark.parametrize("text", ["5", "a=", "a=-1", "a=nan", "a=1,a=2", "a=1,"])
def test_unclear_limits_are_refused(text):
    with pytest.raises(InputError, match="as in torque=25"):
        make_config("mine", "smoke", {"adapt.cost_limits": text})


def test_a_limit_of_the_wrong_kind_is_refused():
    several = Limit.of({"torque": 20, "speed": 4})
    for config in (AdaptConfig(cost_limit=3), AdaptConfig(cost_limits="sped=1")):
        with pytest.raises(InputError, match="--cost-limits speed=4,torque=20"):
            several.changed(config)
    with pytest.raises(InputError, match="one cost"):
        Limit.of(3).changed(AdaptConfig(cost_limits="speed=1"))
