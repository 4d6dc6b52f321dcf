"""Time the updates, the joint step, rollouts, adaptations and the companions."""

import argparse

from costa_jax.cli import options
from costa_jax.files import MARK, check_ours_beside, local_path, write_json
from costa_jax.progress import notify
from costa_jax.report.tables import print_benchmark


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parts = "updates, joint, rollouts, adaptations, prior-data, skills, continual and multi-agent"
    add("--parts", nargs="+", metavar="PART", help=f"of {parts}")
    add("--envs", type=int, nargs="+", default=(), metavar="N", help="batch sizes of the rollouts")
    add("--seeds", type=int, default=1, metavar="N", help="seeds that train at once")
    add("--repeats", type=int, default=5, metavar="N", help="timed calls of each")
    add("--profile", action="store_true", help="also write a trace of one call of each")
    add("--out", default="checkpoints/bench", metavar="DIR", help="default: %(default)s")
    options.add_json(parser)
    options.add_config(parser, "", env="cheetah-walk-safe")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.bench.suite import PARTS, benchmark
    from costa_jax.report.plots import plot_benchmark

    config = options.resolve_config(arguments)
    out = local_path(arguments.out)
    check_ours_beside(out / "bench.json", '"matmul_flops_per_second"', {"bench.png": MARK})
    figures = benchmark(
        config,
        parts=arguments.parts or PARTS,
        envs=arguments.envs,
        seeds=arguments.seeds,
        repeats=arguments.repeats,
        profile=out if arguments.profile else None,
    )
    options.show(figures, print_benchmark, arguments.json)
    write_json(out / "bench.json", figures)
    plot_benchmark(figures, out / "bench.png")
    notify(f"Wrote bench.json{', traces' * arguments.profile} and bench.png in {out}.")
