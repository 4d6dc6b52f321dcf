"""Collect any missing data, train, adapt and evaluate. Run again, it resumes."""

import argparse

from costa_jax.cli import options
from costa_jax.report.tables import print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_prior(parser)
    options.add_out(parser)
    options.add_seeds(parser)
    options.add_config(parser, "")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.job import run_jobs

    config = options.resolve_run(arguments, unread=("check.",))
    for results in run_jobs(
        config, arguments.data, arguments.out, arguments.seeds, arguments.prior
    ):
        if arguments.seeds is not None:
            print(f"\nSeed {results['seed']}")
        print_results(results)
