"""Train on offline datasets. Run again, it resumes."""

import argparse

from costa_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser)
    options.add_config(parser, "")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.train.loop import train_offline

    config, out = options.resolve_run(arguments)
    run = train_offline(config, arguments.data, out)
    print(
        f"Trained {run.path} to step {run.step}. `costa adapt` and `costa eval` take this folder."
    )
