"""Adapt a run to one task, record its episodes, and train further on them."""

import argparse

import costa_jax
from costa_jax.cli import options
from costa_jax.config.settings import settings_of
from costa_jax.errors import InputError
from costa_jax.report.tables import print_transfer
from costa_jax.transfer.config import TransferConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    options.add_data(parser)
    options.add_out(parser)
    options.add_json(parser)
    the_runs = ("preset", "horizon", "env_options")
    names = [name for name in settings_of(TransferConfig) if name not in the_runs]
    options.add_schema(parser, TransferConfig, names)


def execute(arguments: argparse.Namespace) -> None:
    settings = options.given_settings(arguments, TransferConfig)
    if "task" not in settings:
        raise InputError("say which task to learn, as in --task 3")
    run = costa_jax.load_run(arguments.run)
    results = costa_jax.transfer_online(run, out=arguments.out, data=arguments.data, **settings)
    options.show(results, print_transfer, arguments.json)
