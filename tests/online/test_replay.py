import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from costa_jax import InputError
from costa_jax.online.replay import Buffer

KEY = jax.random.PRNGKey(0)


def test_a_buffer_keeps_the_newest_valid_rows():
    buffer, add, kept = Buffer.empty(jnp.int32(0), 5), jax.jit(Buffer.add), []
    for rows in np.arange(1, 37).reshape(4, 9):
        valid = rows % 4 > 0
        buffer, kept = add(buffer, rows, valid), [*kept, *rows[valid]]
        assert sorted(buffer.rows.tolist()) == kept[-5:]
    with pytest.raises(InputError, match="the limit is 16 GiB"):
        Buffer.empty(jnp.zeros(1000), 10**9)


def test_the_reservoir_is_uniform():
    def fill(key):
        def add(buffer, inputs):
            return buffer.add(inputs[0], jnp.ones(10, bool), inputs[1]), None

        inputs = jnp.arange(40).reshape(4, 10), jax.random.split(key, 4)
        return jax.lax.scan(add, Buffer.empty(jnp.int32(0), 4), inputs)[0].rows

    kept = np.asarray(jax.jit(jax.vmap(fill))(jax.random.split(KEY, 5000)))
    assert all(len(set(rows)) == 4 for rows in kept)
    assert chisquare(np.bincount(kept.ravel(), minlength=40)).pvalue > 0.01
