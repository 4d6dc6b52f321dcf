"""The kernel's random numbers are JAX's own, bit for bit."""

import chex
import jax
import jax.numpy as jnp
import pytest

from costa_jax import prng

CALLS = {
    "split": [(), (37,), ((3, 5),)],
    "fold_in": [(0,), (2**32 - 1,)],
    "normal": [(), ((0,),), ((7, 19),), ((5,), jnp.bfloat16)],
    "randint": [((40,), -3, 1000)],
    "choice": [(4, (9,), True, jnp.array([0.1, 0.0, 0.6, 0.3]))],
    "permutation": [(50,)],
}


def draws(module, key):
    return {name: [getattr(module, name)(key, *x) for x in CALLS[name]] for name in CALLS}


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_draws_are_those_of_jax(make_key):
    keys = jax.vmap(make_key)(jnp.array([0, 1, 2**31 - 1]))
    ours = jax.jit(jax.vmap(lambda key: draws(prng, key)))
    theirs = jax.jit(jax.vmap(lambda key: draws(jax.random, key)))
    assert "custom_call @costa_" in ours.lower(keys).as_text()
    chex.assert_trees_all_equal_dtypes(ours(keys), theirs(keys))
    chex.assert_trees_all_equal(ours(keys), theirs(keys))


def test_an_export_draws_the_same_without_the_kernel():
    def draw(module, seed):
        return module.uniform(module.split(module.fold_in(jax.random.key(seed), 5))[1], (20,))

    exported = jax.export.export(jax.jit(lambda seed: draw(prng, seed)))(3)
    assert "custom_call" not in exported.mlir_module()
    chex.assert_trees_all_equal(exported.call(3), draw(jax.random, 3))


def test_other_generators_are_left_alone():
    key = jax.random.key(0, impl="rbg")
    chex.assert_trees_all_equal(jax.jit(prng.normal)(key), jax.random.normal(key))
    with jax.threefry_partitionable(False):
        key = jax.random.key(0)
        ours = jax.jit(lambda key: prng.normal(key, (4,)))(key)
        chex.assert_trees_all_close(ours, jax.random.normal(key, (4,)))
