"""Train on offline datasets. Run again, it resumes."""

import argparse

from costa_jax.cli import options
from costa_jax.config.schema import LoopConfig
from costa_jax.config.settings import check_settings
from costa_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_prior(parser)
    meaning = "go on from this run, with its settings, on logs that have gained episodes or tasks"
    parser.add_argument("--from", dest="start", metavar="RUN", help=meaning)
    options.add_out(parser)
    options.add_seeds(parser)
    group = parser.add_argument_group("several hosts", "A TPU pod needs --distributed alone.")
    group.add_argument("--distributed", action="store_true", help="train with the other hosts")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where hosts find process 0")
    group.add_argument(
        "--bind", metavar="HOST:PORT", help="where process 0 listens, if not at that address"
    )
    group.add_argument("--processes", type=int, metavar="N", help="the number of hosts")
    group.add_argument("--process-id", type=int, metavar="K", help="this host's number, from 0")
    options.add_config(parser, "")


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.runs import hosts
    from costa_jax.runs.offline import plan_runs, train_runs
    from costa_jax.runs.restored import load_run

    address = (arguments.coordinator, arguments.processes, arguments.process_id, arguments.bind)
    if arguments.distributed:
        # Resolving the config looks at the devices, after which it is too late to join.
        given = check_settings(options.given_settings(arguments))
        hosts.join(*address, given.get("loop.stall_seconds", LoopConfig.stall_seconds))
    elif any(part is not None for part in address):
        raise InputError("--coordinator, --bind, --processes and --process-id need --distributed")
    start = load_run(arguments.start) if arguments.start else None
    config = options.resolve_run(arguments, ("adapt.", "check."), start.config if start else None)
    job = arguments.data, arguments.out, arguments.seeds, arguments.prior
    plans = plan_runs(config, *job, start)
    for run in train_runs(*plans):
        print(f"Trained {run.path} to step {run.step}.")
    print("`costa eval`, `costa adapt` and `costa export` take a run's folder.")
