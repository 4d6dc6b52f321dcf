"""Describe, plot, import and export datasets: ours, DSRL's, D4RL's and Minari's."""

import argparse
from typing import Any

from costa_jax.cli import options
from costa_jax.report.tables import print_descriptions

_PATH = "a .npz or HDF5 file, a Minari dataset, or a folder of our datasets"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(required=True, metavar="TOOL")

    def add_tool(name: str, tool: Any, costs_nargs: str | None = None) -> argparse.ArgumentParser:
        sub = options.add_tool(tools, name, tool)
        add = sub.add_argument
        add("--costs", nargs=costs_nargs, metavar="FILE.npy", help="a dataset's costs, one per row")
        options.add_allow_pickle(sub)
        return sub

    info = add_tool("info", _info)
    plot = add_tool("plot", _plot)
    for sub in (info, plot):
        sub.add_argument("path", metavar="PATH", help=_PATH)
        sub.add_argument("--cost-limit", type=float, metavar="X", help="of a safe episode")
    plot.add_argument("--out", default="dataset.png", metavar="FILE", help="default: %(default)s")

    into = add_tool("import", _import, costs_nargs="+")
    add = into.add_argument
    add("env", metavar="ENV", help="an environment, or a new name for data without a simulator")
    add("sources", nargs="+", metavar="PATH", help="one dataset per task")
    add("--first-task", type=int, default=0, metavar="K", help="the first dataset's task (0)")
    add("--action-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="to map to -1 and 1")
    add("--horizon", type=int, metavar="N", help="the time limit, where time-outs are not marked")
    options.add_data(into)

    add = add_tool("export", _export).add_argument
    add("path", metavar="PATH", help="one dataset")
    add("out", metavar="OUT", help="a new .npz or .hdf5 file, or a new folder for Minari")
    add("--format", metavar="npz|hdf5|minari", help="default: by OUT's suffix")


def execute(arguments: argparse.Namespace) -> None:
    arguments.tool(arguments, {"costs": arguments.costs, "allow_pickle": arguments.allow_pickle})


def _info(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Check a dataset, and print its sizes, return and cost."""
    from costa_jax.datasets.exchange import find_datasets

    paths = find_datasets(arguments.path)
    _describe(paths, arguments.json, cost_limit=arguments.cost_limit, **reading)


def _plot(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Draw each episode's return and cost."""
    from costa_jax.report.datasets import plot_dataset

    plot_dataset(arguments.path, arguments.out, cost_limit=arguments.cost_limit, **reading)
    _wrote(arguments)


def _import(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Copy datasets, one per task, to where `costa train` finds them."""
    from costa_jax.collect.importing import import_datasets

    paths = import_datasets(
        options.environment_name(arguments.env),
        arguments.sources,
        arguments.data,
        first_task=arguments.first_task,
        action_range=arguments.action_range,
        horizon=arguments.horizon,
        **reading,
    )
    _describe(list(paths.values()), arguments.json)


def _export(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Write a dataset in another format."""
    from costa_jax.datasets.exchange import export_dataset

    export_dataset(arguments.path, arguments.out, format=arguments.format, **reading)
    _wrote(arguments)


def _wrote(arguments: argparse.Namespace) -> None:
    options.show({"path": arguments.out}, lambda x: print(f"Wrote {x['path']}."), arguments.json)


def _describe(paths: list[Any], as_json: bool, **keywords: Any) -> None:
    from costa_jax.datasets.exchange import describe_dataset

    rows = [describe_dataset(path, **keywords) for path in paths]
    document = rows[0] if len(rows) == 1 else {"datasets": rows}
    options.show(document, lambda _: print_descriptions(rows), as_json)
