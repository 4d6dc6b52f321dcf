"""Offline safe meta reinforcement learning in JAX.

The names in `__all__` are the public interface; the modules behind them may change. Importing
the package also registers its environments with Gymnasium, as `costa_jax/<name>-v0`.
"""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from costa_jax.config.loading import ENVIRONMENT_NAMES as _ENVIRONMENT_NAMES
from costa_jax.config.loading import make_config
from costa_jax.envs_mjx import register_with_gymnasium as _register_with_gymnasium
from costa_jax.errors import DivergenceError, InputError

if TYPE_CHECKING:
    from costa_jax.adapt.adapter import Adapter
    from costa_jax.adapt.encoder_probe import probe_encoder
    from costa_jax.adapt.online import adapt_online, evaluate_run
    from costa_jax.bench.suite import benchmark
    from costa_jax.collect.loop import collect_datasets
    from costa_jax.companions.continual.agent import load_continual
    from costa_jax.companions.continual.report import report_continual
    from costa_jax.companions.continual.run import train_continual
    from costa_jax.companions.demo import run_demo
    from costa_jax.companions.multi_agent.run import train_team
    from costa_jax.companions.multi_agent.team import load_team
    from costa_jax.companions.prior_data.agent import load_cog
    from costa_jax.companions.prior_data.run import clone_behaviour, finetune_cog, train_cog
    from costa_jax.companions.skills.extraction import extract_skills
    from costa_jax.companions.skills.run import load_skill_policy, train_skills
    from costa_jax.companions.skills.show import show_skills
    from costa_jax.compare import compare_methods
    from costa_jax.datasets.exchange import describe_dataset, export_dataset, import_datasets
    from costa_jax.deploy.export import export_run
    from costa_jax.envs_mjx.registry import register_environment
    from costa_jax.envs_mjx.robot import PhysicsState, Robot
    from costa_jax.envs_mjx.spec import EnvSpec, Motion, Task
    from costa_jax.job import run_job
    from costa_jax.report.datasets import plot_dataset
    from costa_jax.report.page import write_report
    from costa_jax.report.video import record_video
    from costa_jax.runs.offline import train_offline, train_seeds
    from costa_jax.runs.restored import load_run

__all__ = [
    "Adapter",
    "DivergenceError",
    "EnvSpec",
    "InputError",
    "Motion",
    "PhysicsState",
    "Robot",
    "Task",
    "adapt_online",
    "benchmark",
    "clone_behaviour",
    "collect_datasets",
    "compare_methods",
    "describe_dataset",
    "evaluate_run",
    "export_dataset",
    "export_run",
    "extract_skills",
    "finetune_cog",
    "import_datasets",
    "load_cog",
    "load_continual",
    "load_run",
    "load_skill_policy",
    "load_team",
    "make_config",
    "plot_dataset",
    "probe_encoder",
    "record_video",
    "register_environment",
    "report_continual",
    "run_demo",
    "run_job",
    "show_skills",
    "train_cog",
    "train_continual",
    "train_offline",
    "train_seeds",
    "train_skills",
    "train_team",
    "write_report",
]

# These import JAX, which takes seconds, so they are loaded on first use.
_LAZY_MODULES = {
    "Adapter": "adapt.adapter",
    "EnvSpec": "envs_mjx.spec",
    "Motion": "envs_mjx.spec",
    "PhysicsState": "envs_mjx.robot",
    "Robot": "envs_mjx.robot",
    "Task": "envs_mjx.spec",
    "adapt_online": "adapt.online",
    "benchmark": "bench.suite",
    "clone_behaviour": "companions.prior_data.run",
    "collect_datasets": "collect.loop",
    "compare_methods": "compare",
    "describe_dataset": "datasets.exchange",
    "evaluate_run": "adapt.online",
    "export_dataset": "datasets.exchange",
    "export_run": "deploy.export",
    "extract_skills": "companions.skills.extraction",
    "finetune_cog": "companions.prior_data.run",
    "import_datasets": "datasets.exchange",
    "load_cog": "companions.prior_data.agent",
    "load_continual": "companions.continual.agent",
    "load_run": "runs.restored",
    "load_skill_policy": "companions.skills.run",
    "load_team": "companions.multi_agent.team",
    "plot_dataset": "report.datasets",
    "probe_encoder": "adapt.encoder_probe",
    "record_video": "report.video",
    "register_environment": "envs_mjx.registry",
    "report_continual": "companions.continual.report",
    "run_demo": "companions.demo",
    "run_job": "job",
    "show_skills": "companions.skills.show",
    "train_cog": "companions.prior_data.run",
    "train_continual": "companions.continual.run",
    "train_offline": "runs.offline",
    "train_seeds": "runs.offline",
    "train_skills": "companions.skills.run",
    "train_team": "companions.multi_agent.run",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


# The program has no use for these, and importing Gymnasium would be half of `costa --help`.
if Path(sys.argv[0]).name != "costa":
    for _name in _ENVIRONMENT_NAMES:
        _register_with_gymnasium(_name)
