"""COG: reuse unlabelled logs to succeed from starts that the task's data never saw."""

import argparse
import functools
from typing import Any

import costa_jax
from costa_jax.cli import companions, options
from costa_jax.companions.config import ENV_SETTINGS
from costa_jax.companions.prior_data.config import OF_CRITICS, OF_FINETUNING, OF_POLICY, CogConfig
from costa_jax.report.tables import print_figures

execute = companions.execute


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(required=True, metavar="TOOL")
    fixed = (*OF_POLICY, "cloning_updates", "initial_alpha")
    train = companions.add_training(tools, "train", _train, CogConfig, OF_FINETUNING)
    finetune = companions.add_training(tools, "finetune", _finetune, CogConfig, fixed)
    clone = companions.add_training(tools, "clone", _clone, CogConfig, OF_FINETUNING + OF_CRITICS)
    evaluate = companions.add_evaluation(tools, _evaluate)
    companions.add_demo(tools, CogConfig.kind)

    for tool in (train, clone):
        tool.add_argument("task_data", nargs="+", metavar="TASK_DATA", help="the task's datasets")
        options.add_prior(tool)
    finetune.add_argument("run", metavar="RUN", help="a folder from `costa prior-data train`")
    for flag in ("--task-data", "--prior"):
        finetune.add_argument(flag, nargs="+", metavar="PATH", help="the run's, if it has moved")
    for tool in (train, clone, finetune):
        options.add_allow_pickle(tool)
    for tool in (finetune, evaluate):
        tool.add_argument("--checkpoint-epoch", type=int, metavar="N", help="default: the last")
    evaluate.add_argument(
        "--video", dest="film", metavar="FILE", help="also film an episode, as .gif or .mp4"
    )
    options.add_schema(evaluate, CogConfig, ENV_SETTINGS)


def _train(arguments: argparse.Namespace) -> None:
    """Learn offline from the task's data and the prior data."""
    options.show(costa_jax.train_cog(**_keywords(arguments)), print_figures, arguments.json)


def _clone(arguments: argparse.Namespace) -> None:
    """Train the baseline, which copies the data's actions."""
    options.show(costa_jax.clone_behaviour(**_keywords(arguments)), print_figures, arguments.json)


def _finetune(arguments: argparse.Namespace) -> None:
    """Go on learning online, in a new folder."""
    keywords = _keywords(arguments) | {"checkpoint_epoch": arguments.checkpoint_epoch}
    options.show(costa_jax.finetune_cog(arguments.run, **keywords), print_figures, arguments.json)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Measure a policy, in the run's environment and task or in others."""
    load = functools.partial(costa_jax.load_cog, checkpoint_epoch=arguments.checkpoint_epoch)
    options.show(companions.evaluate(arguments, CogConfig, load), print_figures, arguments.json)


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {x: getattr(arguments, x) for x in ("task_data", "prior", "out", "allow_pickle")}
    return given | options.given_settings(arguments, CogConfig)
