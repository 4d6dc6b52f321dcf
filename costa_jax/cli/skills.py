"""Subwords as skills: turn logged actions into skills that explore."""

import argparse
from typing import Any

import costa_jax
from costa_jax.cli import companions, options
from costa_jax.companions.config import ENV_SETTINGS
from costa_jax.companions.skills.config import OF_ACTIONS, ExtractConfig, SkillsConfig
from costa_jax.config.settings import settings_of
from costa_jax.progress import notify
from costa_jax.report.tables import print_figures, print_table

execute = companions.execute


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(required=True, metavar="TOOL")
    extract = options.add_tool(tools, "extract", _extract)
    extract.add_argument("data", nargs="+", metavar="DATA", help="datasets, or a folder of ours")
    extract.add_argument(
        "--out", default="skills.json", metavar="FILE", help="default: %(default)s"
    )
    options.add_allow_pickle(extract)
    options.add_schema(extract, ExtractConfig, settings_of(ExtractConfig))

    train = companions.add_training(tools, "train", _train, SkillsConfig)
    train.add_argument("skills", nargs="?", metavar="SKILLS", help="a file from `extract`")
    options.add_schema(companions.add_evaluation(tools, _evaluate), SkillsConfig, ENV_SETTINGS)

    show = options.add_tool(tools, "show", _show)
    add = show.add_argument
    add("source", metavar="SKILLS|RUN", help="a file from `extract`, or a folder from `train`")
    add("--out", default="skills.png", metavar="FILE", help="default: %(default)s")
    add("--episodes", type=int, default=100, metavar="N", help="for the visits (%(default)s)")
    add("--videos", metavar="DIR", help="also film each skill")
    options.add_schema(show, SkillsConfig, ("seed", *ENV_SETTINGS, *OF_ACTIONS))
    companions.add_demo(tools, SkillsConfig.kind)


def _extract(arguments: argparse.Namespace) -> None:
    """Find skills in logged actions."""
    settings = options.given_settings(arguments, ExtractConfig)
    document = costa_jax.extract_skills(
        arguments.data, arguments.out, allow_pickle=arguments.allow_pickle, **settings
    )
    options.show(document, _print_skills, arguments.json)
    notify(f"Wrote {arguments.out}.")


def _print_skills(document: dict[str, Any]) -> None:
    rows = [
        {"skill": str(number), "symbols": " ".join(map(str, skill))}
        for number, skill in enumerate(document["skills"])
    ]
    print_table("From {steps:,} steps of {episodes:,} episodes".format(**document), rows)


def _train(arguments: argparse.Namespace) -> None:
    """Learn to choose among skills, with SAC or PPO."""
    settings = options.given_settings(arguments, SkillsConfig)
    results = costa_jax.train_skills(arguments.skills, arguments.out, **settings)
    options.show(results, print_figures, arguments.json)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Measure a trained policy."""
    results = companions.evaluate(arguments, SkillsConfig, costa_jax.load_skill_policy)
    options.show(results, print_figures, arguments.json)


def _show(arguments: argparse.Namespace) -> None:
    """Draw skills, where they lead, and a run's learning curve."""
    given = {name: getattr(arguments, name) for name in ("source", "out", "episodes", "videos")}
    results = costa_jax.show_skills(**given, **options.given_settings(arguments, SkillsConfig))
    if arguments.json or "episodes" in results:
        options.show(results, print_figures, arguments.json)
    notify(f"Wrote {arguments.out}.")
