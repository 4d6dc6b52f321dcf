from . import losses
from .adapt.agent import Agent, Choice
from .adapt.rule import Decision, Rule
from .bench.suite import benchmark
from .collect.datasets import collect_datasets
from .collect.importing import import_datasets
from .companions.any_env import make_env
from .companions.continual.agent import load_continual
from .companions.continual.report import report_continual
from .companions.continual.run import train_continual
from .companions.demo import run_demo
from .companions.multi_agent.run import train_team
from .companions.multi_agent.team import load_team
from .companions.prior_data.agent import load_cog
from .companions.prior_data.run import clone_behaviour, finetune_cog, train_cog
from .companions.skills.extraction import extract_skills
from .companions.skills.run import load_skill_policy, train_skills
from .companions.skills.show import show_skills
from .compare import compare_methods
from .config.loading import make_config
from .config.plugins import register_learner, register_rule, register_stage
from .datasets.description import describe_dataset
from .datasets.exchange import export_dataset
from .deploy.adapter import Adapter
from .deploy.export import export_run
from .envs_mjx.env import Env, Outcome, Spec
from .envs_mjx.family import Family
from .envs_mjx.robot import Motion, PhysicsState, Robot
from .envs_mjx.rollout import rollout
from .envs_mjx.spec import EnvSpec, Task
from .errors import DivergenceError, InputError, UnsafeExportError
from .evaluate.check import check_run
from .evaluate.encoder_probe import probe_encoder
from .evaluate.trials import adapt_online, evaluate_run
from .job import run_job
from .report.datasets import plot_dataset
from .report.page import write_report
from .report.video import record_video
from .runs.offline import make_trainer, train_offline, train_seeds
from .runs.restored import load_run
from .simulators.gymnasium_spec import GymnasiumSpec
from .simulators.jax_spec import JaxSpec
from .simulators.registry import register_environment
from .sweep import run_sweep
from .train.learners.learner import Learner
from .train.stage import Stage
from .transfer.run import load_transfer, transfer_online

__all__ = [
    "Adapter",
    "Agent",
    "Choice",
    "Decision",
    "DivergenceError",
    "Env",
    "EnvSpec",
    "Family",
    "GymnasiumSpec",
    "InputError",
    "JaxSpec",
    "Learner",
    "Motion",
    "Outcome",
    "PhysicsState",
    "Robot",
    "Rule",
    "Spec",
    "Stage",
    "Task",
    "UnsafeExportError",
    "adapt_online",
    "benchmark",
    "check_run",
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
    "load_transfer",
    "losses",
    "make_config",
    "make_env",
    "make_trainer",
    "plot_dataset",
    "probe_encoder",
    "record_video",
    "register_environment",
    "register_learner",
    "register_rule",
    "register_stage",
    "report_continual",
    "rollout",
    "run_demo",
    "run_job",
    "run_sweep",
    "show_skills",
    "train_cog",
    "train_continual",
    "train_offline",
    "train_seeds",
    "train_skills",
    "train_team",
    "transfer_online",
    "write_report",
]
