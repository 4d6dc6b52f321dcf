"""Train a safe learner on each task, and store its episodes as a dataset."""

import argparse

from costa_jax.cli import options
from costa_jax.report.tables import print_datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument(
        "--goal", type=int, nargs="+", metavar="K", help="tasks (default: all training tasks)"
    )
    options.add_config(parser, "preset", "seed", "backend", "collect.")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.collect.loop import collect_datasets
    from costa_jax.datasets.episodes import EpisodeTable
    from costa_jax.datasets.tasks import read_logs
    from costa_jax.envs_mjx.registry import get_spec

    config = options.resolve_config(arguments)
    spec = get_spec(config.env)
    paths = collect_datasets(config, arguments.data, tasks=arguments.goal)
    summaries = {}
    for task, log in zip(paths, read_logs(list(paths.values()), config.env), strict=True):
        summaries[task] = {"algo": log.algo, **EpisodeTable.of(log.steps).summary(spec.cost_limit)}
    print_datasets(config.env, summaries)
