"""Evaluate each training task with its offline contexts. Without a simulator, estimate."""

import argparse

from costa_jax.cli import options
from costa_jax.errors import InputError
from costa_jax.report.tables import print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    options.add_data(parser)
    options.add_json(parser)
    options.add_settings(
        parser, "seed", "backend", "adapt.episodes", "adapt.cost_limit", "adapt.risk", "check."
    )


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.evaluate.check import check_run
    from costa_jax.evaluate.trials import evaluate_run
    from costa_jax.report.check import print_check
    from costa_jax.runs.restored import load_run
    from costa_jax.simulators.registry import find_definition

    run = load_run(arguments.run)
    settings = options.keywords(arguments)
    if find_definition(run.config.env) and not any(x.startswith("check.") for x in vars(arguments)):
        options.show(evaluate_run(run, **settings), print_results, arguments.json)
        return
    check = check_run(run, data=arguments.data, **settings)
    if check["basis"] == "none":
        raise InputError(f"cannot evaluate {run.path}: {check['reason']}")
    options.show(check, print_check, arguments.json)
