"""Write one self-contained HTML page about runs, and its pictures as PNGs."""

import argparse

import costa_jax
from costa_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="folders of runs")
    meaning = "default: RUN/report, or checkpoints/report for several"
    parser.add_argument("--out", metavar="DIR", help=meaning)
    options.add_environment_file(parser)
    options.add_plugins(parser)
    options.add_ood(parser)
    options.add_settings(parser, "backend")


def execute(arguments: argparse.Namespace) -> None:
    runs = list(map(costa_jax.load_run, arguments.runs))
    keywords = options.keywords(arguments)
    print(f"Wrote {costa_jax.write_report(runs, arguments.out, ood=arguments.ood, **keywords)}.")
