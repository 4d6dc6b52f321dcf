"""Offline safe meta reinforcement learning in JAX.

The names in `__all__` are the public interface; the modules behind them may change. Importing
the package also registers its environments with Gymnasium, as `costa_jax/<name>-v0`.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from costa_jax.config.loading import ENVIRONMENT_NAMES as _ENVIRONMENT_NAMES
from costa_jax.config.loading import make_config
from costa_jax.errors import DivergenceError, InputError

if TYPE_CHECKING:
    from costa_jax.adapt.adapter import Adapter
    from costa_jax.adapt.encoder_probe import probe_encoder
    from costa_jax.adapt.online import adapt_online, evaluate_run
    from costa_jax.bench.suite import benchmark
    from costa_jax.collect.loop import collect_datasets
    from costa_jax.compare import compare_methods
    from costa_jax.job import run_job
    from costa_jax.train.offline import train_offline, train_seeds
    from costa_jax.train.restored import load_run

__all__ = [
    "Adapter",
    "DivergenceError",
    "InputError",
    "adapt_online",
    "benchmark",
    "collect_datasets",
    "compare_methods",
    "evaluate_run",
    "load_run",
    "make_config",
    "probe_encoder",
    "run_job",
    "train_offline",
    "train_seeds",
]

# These import JAX, which takes seconds, so they are loaded on first use.
_LAZY_MODULES = {
    "Adapter": "adapt.adapter",
    "adapt_online": "adapt.online",
    "benchmark": "bench.suite",
    "collect_datasets": "collect.loop",
    "compare_methods": "compare",
    "evaluate_run": "adapt.online",
    "load_run": "train.restored",
    "probe_encoder": "adapt.encoder_probe",
    "run_job": "job",
    "train_offline": "train.offline",
    "train_seeds": "train.offline",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


for _name in _ENVIRONMENT_NAMES:
    gymnasium.register(
        f"costa_jax/{_name}-v0", "costa_jax.envs_mjx.gymnasium_env:SafeEnv", kwargs={"name": _name}
    )
