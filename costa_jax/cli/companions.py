"""What the companions' commands share."""

import argparse
from collections.abc import Callable, Collection
from typing import Any

from costa_jax.cli import options
from costa_jax.companions.suites import SUITES
from costa_jax.config.settings import settings_of
from costa_jax.report.tables import print_demo


def add_training(
    tools: Any, name: str, tool: Callable[..., None], schema: Any, without: Collection[str] = ()
) -> argparse.ArgumentParser:
    parser = options.add_tool(tools, name, tool)
    options.add_out(parser)
    options.add_schema(parser, schema, [x for x in settings_of(schema) if x not in without])
    return parser


def add_evaluation(tools: Any, tool: Callable[..., None]) -> argparse.ArgumentParser:
    parser = options.add_tool(tools, "eval", tool)
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder that training made")
    add("--episodes", type=int, default=100, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="of the episodes")
    add("--sampled", action="store_true", help="sample actions, in place of the likeliest")
    return parser


def evaluate(
    arguments: argparse.Namespace, schema: Any, load: Callable[..., Any]
) -> dict[str, Any]:
    settings = options.given_settings(arguments, schema)
    how = {"seed": settings.pop("seed"), "sampled": arguments.sampled}
    policy = load(arguments.run, **settings)
    if getattr(arguments, "film", None):
        policy.film(arguments.film, **how)
    return {"run": arguments.run, **policy.evaluate(arguments.episodes, **how)}


def add_demo(tools: Any, companion: str) -> None:
    add = options.add_tool(tools, "demo", _demo).add_argument
    add("--out", metavar="DIR", help="default: under checkpoints")
    add("--seed", type=int, default=0, metavar="N", help="the first seed")
    add("--seeds", type=int, metavar="N", help="how many (default: 3, or 1 with the smoke preset)")
    add("--preset", default="cpu", help="smoke only tries the code; the others are alike")
    suites = ", ".join(SUITES[companion])
    add("--suite", metavar="NAME", help=f"a published benchmark to run instead: {suites}")


def _demo(arguments: argparse.Namespace) -> None:
    """Run the small experiment, and write results.json and demo.png."""
    from costa_jax.companions.demo import run_demo

    given = {name: getattr(arguments, name) for name in ("out", "seed", "seeds", "preset", "suite")}
    options.show(run_demo(arguments.command, **given), print_demo, arguments.json)


def execute(arguments: argparse.Namespace) -> None:
    arguments.tool(arguments)
