"""Restore a run, and evaluate each training task with its offline contexts."""

import argparse

from costa_jax.cli import options
from costa_jax.report.tables import print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    options.add_json(parser)
    options.add_settings(parser, "seed", "backend", "adapt.episodes")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.adapt.online import evaluate_run
    from costa_jax.runs.restored import load_run

    results = evaluate_run(load_run(arguments.run), **options.keywords(arguments))
    options.show(results, print_results, arguments.json)
