"""Write a run's policy and context encoder as ONNX and StableHLO."""

import argparse

import costa_jax
from costa_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--out", metavar="DIR", help="default: RUN/export")


def execute(arguments: argparse.Namespace) -> None:
    folder = costa_jax.export_run(costa_jax.load_run(arguments.run), arguments.out)
    print(f"Wrote the policy, the encoder and export.json in {folder}.")
