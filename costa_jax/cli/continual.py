"""Continual learning: tasks in sequence, with forgetting and transfer measured."""

import argparse
from typing import Any

import costa_jax
from costa_jax.cli import companions, options
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.files import local_path
from costa_jax.progress import notify
from costa_jax.report.tables import print_continual, print_figures, print_rows

execute = companions.execute


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(required=True, metavar="TOOL")
    companions.add_training(tools, "train", _train, ContinualConfig)
    evaluate = companions.add_evaluation(tools, _evaluate)
    options.add_schema(evaluate, ContinualConfig, ("tasks", "backend"))
    add = options.add_tool(tools, "report", _report).add_argument
    add("runs", nargs="+", metavar="RUN", help="runs, or folders of them; of one task, baselines")
    add("--out", default=".", metavar="DIR", help="for continual.json and continual.png")
    meaning = "each task's return that scores 1, where it has no success flag"
    add("--reference-returns", type=float, nargs="+", default=(), metavar="X", help=meaning)
    companions.add_demo(tools, ContinualConfig.kind)


def _train(arguments: argparse.Namespace) -> None:
    """Train SAC on tasks in sequence, with one of eight methods, or on all at once."""
    settings = options.given_settings(arguments, ContinualConfig)
    options.show(costa_jax.train_continual(arguments.out, **settings), _print, arguments.json)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Measure the last checkpoint on every task."""
    results = companions.evaluate(arguments, ContinualConfig, costa_jax.load_continual)
    options.show(results, _print, arguments.json)


def _print(results: dict[str, Any]) -> None:
    print_figures(results)
    print_rows("By task", results["tasks"])


def _report(arguments: argparse.Namespace) -> None:
    """Compare methods by performance, forgetting and forward transfer."""
    results = costa_jax.report_continual(
        arguments.runs, arguments.out, reference_returns=arguments.reference_returns
    )
    options.show(results, print_continual, arguments.json)
    stem = local_path(arguments.out) / "continual"
    notify(f"Wrote {stem}.json and {stem}.png.")
