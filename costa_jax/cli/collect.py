"""Train a safe learner on each task, and store its episodes as a dataset."""

import argparse

from costa_jax.cli import options
from costa_jax.report.tables import print_datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument(
        "--goal", type=int, nargs="+", metavar="K", help="tasks (default: all training tasks)"
    )
    options.add_config(parser, "preset", "seed", "task", "held_out_tasks", "backend", "collect.")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.collect.datasets import collect_datasets
    from costa_jax.datasets.episodes import EpisodeTable
    from costa_jax.datasets.limit import Limit
    from costa_jax.simulators.logs import read_logs
    from costa_jax.simulators.registry import tasks_of

    config = options.resolve_config(arguments)
    tasks = tasks_of(config)
    limit, summaries = Limit.of(tasks.family.cost_limit), {}
    for task, path in collect_datasets(config, arguments.data, tasks=arguments.goal).items():
        (log,) = read_logs([path], config.env, [tasks.parameters(task)])
        summary = EpisodeTable.of(log.steps, limit).summary(limit)
        summaries[task] = {"algo": log.algo, **summary}
    print_datasets(config.env, summaries)
