"""Train a grid of numeric settings at once, and write a table and a figure. It resumes."""

import argparse

import costa_jax
from costa_jax.cli import options
from costa_jax.config.settings import SETTINGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Give each setting to sweep two or more values, after ENV."
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="from --seed up (1)")
    parser.add_argument("--out", metavar="DIR", help="a folder (default: under checkpoints)")
    options.add_data(parser)
    options.add_json(parser)
    options.add_config(parser, "", sweeps=True)


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.report.sweep import print_sweep

    given = vars(arguments)
    lists = {x: given[x] for x in given if x in SETTINGS and SETTINGS[x].can_be_swept}
    given |= {name: values[0] for name, values in lists.items()}
    grid = {name: values for name, values in lists.items() if len(values) > 1}
    config = options.resolve_config(arguments)
    sweep = costa_jax.run_sweep(config, grid, arguments.seeds, arguments.data, arguments.out)
    options.show(sweep, print_sweep, arguments.json)
