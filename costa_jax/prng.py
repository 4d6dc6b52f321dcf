"""Functions of `jax.random` that give the same numbers, and compile sooner on a CPU.

They take and return ordinary keys, so users' code never meets the kernel's own.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from costa_jax.kernels import cpu_call, threefry

_USUAL = "threefry2x32"


def on_kernel(key: Array) -> Array:
    """The same key, whose bits come from our kernel wherever that would give the same."""
    data = jax.random.key_data(key)
    is_usual = jax.random.key_impl(key) == _USUAL and jax.threefry_partitionable.value
    # Outside a compiled program, each shape would compile a call of its own.
    if is_usual and isinstance(data, jax.core.Tracer) and cpu_call.takes(data):
        return jax.random.wrap_key_data(data, impl=threefry.IMPLEMENTATION)
    return key


def _served(function: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(function)
    def served(key: Array, *arguments: Any, **keywords: Any) -> Array:
        result = function(own := on_kernel(key), *arguments, **keywords)
        if own is key or result.dtype != own.dtype:
            return result
        data = jax.random.key_data(result)
        return data if key.dtype == data.dtype else jax.random.wrap_key_data(data, impl=_USUAL)

    return served


split = _served(jax.random.split)
fold_in = _served(jax.random.fold_in)
bernoulli = _served(jax.random.bernoulli)
choice = _served(jax.random.choice)
exponential = _served(jax.random.exponential)
normal = _served(jax.random.normal)
permutation = _served(jax.random.permutation)
randint = _served(jax.random.randint)
uniform = _served(jax.random.uniform)
