"""Offline safe meta reinforcement learning in JAX.

The names in `__init__.pyi` are the public interface; the modules behind them may change. Importing
the package also registers its environments with Gymnasium, as `costa_jax/<name>-v0`.
"""

import sys
from pathlib import Path

import lazy_loader

from costa_jax.config.loading import ENVIRONMENT_NAMES as _ENVIRONMENT_NAMES
from costa_jax.platforms import choose_platforms as _choose_platforms
from costa_jax.simulators import register_with_gymnasium as _register_with_gymnasium

_choose_platforms()

# Most names import JAX, which takes seconds, so each is loaded on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The program has no use for these, and importing Gymnasium would be half of `costa --help`.
if Path(sys.argv[0]).name != "costa":
    for _name in _ENVIRONMENT_NAMES:
        _register_with_gymnasium(_name)
