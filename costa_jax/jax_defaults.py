"""Jobs run under JAX's own defaults, so that what one program stores, any other can open."""

from collections.abc import Iterator
from contextlib import contextmanager

from costa_jax.platforms import check_platform


@contextmanager
def jax_defaults() -> Iterator[None]:
    """Those that decide types, shapes and random numbers. They hold for this thread alone."""
    import jax  # Slow to import, and `costa --help` does not need it.

    check_platform()
    with (
        jax.enable_x64(False),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.legacy_prng_key("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield
