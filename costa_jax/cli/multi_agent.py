"""DICG: train a team of agents that learn whom to coordinate with."""

import argparse
from typing import Any

import costa_jax
from costa_jax.cli import companions, options
from costa_jax.companions.multi_agent.config import PLACE_SETTINGS, TeamConfig
from costa_jax.report.tables import format_number, print_figures, print_table

execute = companions.execute


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(required=True, metavar="TOOL")
    companions.add_training(tools, "train", _train, TeamConfig)
    options.add_schema(companions.add_evaluation(tools, _evaluate), TeamConfig, PLACE_SETTINGS)
    companions.add_demo(tools, TeamConfig.kind)


def _train(arguments: argparse.Namespace) -> None:
    """Train a team with PPO, or resume its run."""
    results = costa_jax.train_team(arguments.out, **options.given_settings(arguments, TeamConfig))
    options.show(results, _print, arguments.json)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Measure a team's return, its cost, and its attention by distance."""
    results = companions.evaluate(arguments, TeamConfig, costa_jax.load_team)
    options.show(results, _print, arguments.json)


def _print(results: dict[str, Any]) -> None:
    print_figures(results)
    if weights := results.get("attention_by_distance"):
        row = {distance: format_number(weight, 2) for distance, weight in weights.items()}
        print_table("Mean attention to an agent, by its distance", [row])
