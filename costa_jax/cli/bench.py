"""Measure training steps and environment steps per second."""

import argparse

from costa_jax.cli import options
from costa_jax.report.tables import print_benchmark


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--envs", type=int, metavar="N", help="environments stepped together")
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="timed calls of each")
    options.add_json(parser)
    options.add_config(parser, "", env="cheetah-walk-safe")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.bench import benchmark

    config = options.resolve_config(arguments)
    figures = benchmark(config, envs=arguments.envs, repeats=arguments.repeats)
    options.show(figures, print_benchmark, arguments.json)
