"""Restore a run, adapt it to each task with the task hidden, and evaluate."""

import argparse

from costa_jax.cli import options
from costa_jax.config.requirements import configure
from costa_jax.report.tables import print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    options.add_ood(parser)
    options.add_constraint(parser)
    options.add_json(parser)
    options.add_settings(parser, "seed", "held_out_tasks", "backend", "adapt.")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.evaluate.trials import adapt_online
    from costa_jax.runs.restored import load_run

    run = load_run(arguments.run)
    options.refuse_unread_flags(arguments, configure(run.config, options.given_settings(arguments)))
    constraint = options.given_constraint(arguments)
    results = adapt_online(
        run, ood=arguments.ood, constraint=constraint, **options.keywords(arguments)
    )
    options.show(results, print_results, arguments.json)
