"""Adapt a run to each task, and film an episode. It needs no display and no OpenGL."""

import argparse

import costa_jax
from costa_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    meaning = "a .gif or an .mp4 (default: RUN/video.gif)"
    parser.add_argument("--out", metavar="FILE", help=meaning)
    options.add_ood(parser)
    options.add_settings(
        parser, "seed", "held_out_tasks", "backend", "adapt.rule", "adapt.cost_limit"
    )


def execute(arguments: argparse.Namespace) -> None:
    run = costa_jax.load_run(arguments.run)
    keywords = options.keywords(arguments)
    print(f"Wrote {costa_jax.record_video(run, arguments.out, ood=arguments.ood, **keywords)}.")
