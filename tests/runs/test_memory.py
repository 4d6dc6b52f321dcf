import jax
import jax.numpy as jnp
import pytest

from costa_jax import InputError
from costa_jax.runs import memory


def test_a_program_is_refused_for_its_temporaries(monkeypatch):
    monkeypatch.setattr(memory, "device_bytes", lambda: 2**30)
    median_product = jax.jit(lambda x: jnp.sort(jnp.outer(x, x))[:, len(x) // 2].sum())
    checked = memory.if_it_fits(median_product, "this", "that")
    assert checked(jnp.ones(3)) == 3
    with pytest.raises(InputError, match=r"at least 4 GiB of memory, and there are 1; lower that"):
        checked(jnp.ones(2**15))
