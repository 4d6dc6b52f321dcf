"""Check a run or a transfer, and write its policy, encoder and adapter as ONNX and StableHLO."""

import argparse

from costa_jax.cli import options
from costa_jax.errors import UnsafeExportError
from costa_jax.progress import notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_simulated_run(parser)
    options.add_data(parser)
    parser.add_argument("--out", metavar="DIR", help="default: RUN/export")
    parser.add_argument(
        "--force-unsafe", action="store_true", help="export even if the check does not say safe"
    )
    options.add_constraint(parser)
    options.add_settings(
        parser, "seed", "backend", "adapt.rule", "adapt.cost_limit", "adapt.risk", "check."
    )


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.deploy.export import check_and_export
    from costa_jax.report.check import print_check
    from costa_jax.runs.folder import Folder
    from costa_jax.runs.restored import load_run
    from costa_jax.transfer.run import load_transfer

    given, out = Folder.at(arguments.run), arguments.out
    if given.kind() == "transfer":
        run, out = load_transfer(given.path).run, out or given.path / "export"
        if run.path.parent != given.path:
            notify(f"Warning: {given.path} kept no run of its own, so this exports {run.path}.")
    else:
        run = load_run(given.path)
    constraint = options.given_constraint(arguments)
    try:
        folder, check = check_and_export(
            run,
            out,
            arguments.data,
            constraint=constraint,
            force_unsafe=arguments.force_unsafe,
            **options.keywords(arguments),
        )
    except UnsafeExportError as error:
        print_check(error.check)
        raise
    print(f"Wrote the export in {folder}.")
    print_check(check)
