"""Describe, plot, import and export datasets: tables, ours, DSRL's, D4RL's and Minari's."""

import argparse
import re
from typing import Any

from costa_jax.cli import options
from costa_jax.config.settings import SETTINGS, parse_limits
from costa_jax.datasets.names import NAMES, SEVERAL, flag_of
from costa_jax.progress import notify
from costa_jax.report.tables import print_descriptions

_PATH = "a CSV, TSV, Parquet, .npz or HDF5 file, a Minari dataset, or a folder"
_READING = (
    *("costs", "cost_names", "functions", "horizon"),
    *("separator", "decimal", "trust_rows", "allow_pickle"),
)
_MEANINGS = {
    "obs": "the observation",
    "action": "the action",
    "reward": "the reward",
    "cost": "the cost, or several",
    "next_obs": "the next observation",
    "terminated": "1 where an episode ends in a state with no future",
    "truncated": "1 where an episode runs out of time",
    "done": "1 where an episode ends, for either reason",
    "first": "1 where an episode starts",
    "episode": "what tells episodes apart",
    "step": "what orders an episode's rows",
    "time": "when a row was logged, as a number or a timestamp",
    "robot": "what tells robots apart, if several log in turn",
    "task": "what tells tasks apart, in a table that has several",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(required=True, metavar="TOOL")

    def add_tool(name: str, tool: Any, costs_nargs: str | None = None) -> argparse.ArgumentParser:
        sub = options.add_tool(tools, name, tool)
        _add_reading(sub, costs_nargs)
        return sub

    info = add_tool("info", _info)
    plot = add_tool("plot", _plot)
    for sub in (info, plot):
        sub.add_argument("path", metavar="PATH", help=_PATH)
        sub.add_argument("more", nargs="*", default=(), metavar="PATH", help="any others")
    plot.add_argument("--out", default="dataset.png", metavar="FILE", help="default: %(default)s")

    into = add_tool("import", _import, costs_nargs="+")
    into._negative_number_matcher = re.compile(r"^-\.?\d")  # Or -1,-2 would be taken for a flag.
    add = into.add_argument
    add("env", metavar="ENV", help="an environment, or a new name for data without a simulator")
    add("sources", nargs="+", metavar="PATH", help="one dataset per task")
    add("--first-task", type=int, default=0, metavar="K", help="the first dataset's task (0)")
    meaning = "to map to -1 and 1; each is a number, or one per action, as in 0,-2"
    add("--action-range", type=numbers, nargs=2, metavar=("LOW", "HIGH"), help=meaning)
    meaning = "the values of a discrete action, as in 0,1,2"
    add("--action-choices", type=choices, metavar="A,B,...", help=meaning)
    meaning = "for a plant that never stops: the limit holds for any N steps in a row"
    add("--cost-window", type=int, metavar="N", help=meaning)
    meaning = "split one log into N tasks, by how it charges (default: as many as it shows)"
    add("--groups", type=int, metavar="N", help=meaning)
    add("--append", action="store_true", help="add the episodes to tasks that exist")
    options.add_data(into)

    for sub in (info, plot, into):
        add = sub.add_mutually_exclusive_group().add_argument
        add("--cost-limit", type=float, metavar="X", help="of a safe episode")
        add("--cost-limits", metavar="NAME=X,...", help="of a safe episode, for several costs")

    add = add_tool("export", _export).add_argument
    add("path", metavar="PATH", help="one dataset")
    add("out", metavar="OUT", help="a new .npz or .hdf5 file, or a new folder for Minari")
    add("--format", metavar="npz|hdf5|minari", help="default: by OUT's suffix")


def numbers(text: str) -> float | list[float]:
    """argparse's message for bad input has this function's name."""
    return [float(x) for x in text.split(",")] if "," in text else float(text)


def choices(text: str) -> list[float]:
    return [int(x) if x.is_integer() else x for x in map(float, text.split(","))]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _add_reading(parser: argparse.ArgumentParser, costs_nargs: str | None) -> None:
    add = parser.add_argument
    add("--costs", nargs=costs_nargs, metavar="FILE.npy", help="a dataset's costs, one per row")
    add("--cost-names", type=_names, metavar="A,B", help="of several costs, in the file's order")
    add("--horizon", type=int, metavar="N", help="the time limit, where time-outs are not marked")
    add("--functions", metavar="FILE.py", help="it computes reward(log), cost(log), or both")
    add("--separator", metavar="C|tab|space", help="of a table's cells (default: its header's)")
    add("--decimal", metavar=".|,", help="the decimal mark; the other is between thousands")
    add("--trust-rows", action="store_true", help="skip the check that the rows are a trajectory")
    options.add_allow_pickle(parser)
    about = "What a file calls each field, or none. Several go as x,y or as a pattern, 'joint_*'."
    add = parser.add_argument_group("columns", about).add_argument
    for field, meaning in _MEANINGS.items():
        metavar = "NAMES" if field in SEVERAL else "NAME"
        meaning += f" (default: {NAMES[field][0]})"
        add(flag_of(field), dest=f"{field}_columns", type=_names, metavar=metavar, help=meaning)


def execute(arguments: argparse.Namespace) -> None:
    given = vars(arguments)
    reading = {name: given[name] for name in _READING}
    columns = {field: names for field in NAMES if (names := given[f"{field}_columns"])}
    arguments.tool(arguments, reading | {"columns": columns})


def _info(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Check datasets, print their sizes, return and cost, and say if they cannot teach."""
    for fault in _describe([arguments.path, *arguments.more], arguments, **reading):
        notify(f"Warning: {fault}")


def _plot(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Draw each episode's return and cost."""
    from costa_jax.report.datasets import plot_dataset

    paths = [arguments.path, *arguments.more]
    plot_dataset(paths, arguments.out, cost_limit=_cost_limit(arguments), **reading)
    _wrote(arguments)


def _import(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Copy datasets, one per task, to where `costa train` finds them."""
    from costa_jax.collect.importing import import_datasets

    paths = import_datasets(
        options.environment_name(arguments.env),
        arguments.sources,
        arguments.data,
        first_task=arguments.first_task,
        append=arguments.append,
        groups=arguments.groups,
        action_range=arguments.action_range,
        action_choices=arguments.action_choices,
        cost_window=arguments.cost_window,
        cost_limit=_cost_limit(arguments),
        **reading,
    )
    _describe(list(paths.values()), arguments)


def _export(arguments: argparse.Namespace, reading: dict[str, Any]) -> None:
    """Write a dataset in another format."""
    from costa_jax.datasets.exchange import export_dataset

    export_dataset(arguments.path, arguments.out, format=arguments.format, **reading)
    _wrote(arguments)


def _cost_limit(arguments: argparse.Namespace) -> float | dict[str, float] | None:
    SETTINGS["adapt.cost_limit"].check(arguments.cost_limit)
    return parse_limits(arguments.cost_limits or "") or arguments.cost_limit


def _wrote(arguments: argparse.Namespace) -> None:
    options.show({"path": arguments.out}, lambda x: print(f"Wrote {x['path']}."), arguments.json)


def _describe(paths: list[Any], arguments: argparse.Namespace, **reading: Any) -> list[str]:
    """Print the datasets' figures, and return their faults."""
    from costa_jax.datasets.description import as_document, describe_logs, each_log, given_limit
    from costa_jax.datasets.exchange import Reading

    limit = given_limit(_cost_limit(arguments))
    rows, survey = describe_logs(each_log(paths, Reading(**reading)), limit)
    options.show(as_document(rows), lambda _: print_descriptions(rows), arguments.json)
    return list(survey.lines())
