"""Relabel logged transitions with other tasks' costs, and measure how often z follows."""

import argparse

from costa_jax.cli import options
from costa_jax.report.tables import print_encoder_test


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    options.add_data(parser)
    options.add_json(parser)
    options.add_settings(parser, "seed")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.evaluate.encoder_probe import probe_encoder
    from costa_jax.runs.restored import load_run

    results = probe_encoder(load_run(arguments.run), arguments.data, **options.keywords(arguments))
    options.show(results, print_encoder_test, arguments.json)
