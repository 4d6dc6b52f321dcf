"""Train and evaluate methods over seeds, and write a table and a figure. Run again, it resumes."""

import argparse
from collections.abc import Container
from pathlib import Path
from typing import Any

from costa_jax.cli import options
from costa_jax.config.loading import make_config, read_settings
from costa_jax.config.plugins import LEARNERS, RULES
from costa_jax.config.schema import Config
from costa_jax.config.settings import SETTINGS
from costa_jax.errors import InputError
from costa_jax.report.comparison import print_comparison

_METHODS = SETTINGS["method"].choices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--methods",
        nargs="+",
        default=_METHODS,
        metavar="METHOD",
        help=f"of {', '.join(_METHODS)} (default: all); a learner or a rule, for costa with it; "
        "or NAME.toml with a variant's settings",
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="from --seed up (3)")
    parser.add_argument("--out", metavar="DIR", help="a folder (default: under checkpoints)")
    options.add_data(parser)
    options.add_json(parser)
    options.add_config(parser, *(name for name in SETTINGS if name != "method"))


def execute(arguments: argparse.Namespace) -> None:
    from costa_jax.compare import compare_methods

    comparison = compare_methods(
        _configs(arguments), arguments.seeds, arguments.data, arguments.out
    )
    options.show(comparison, print_comparison, arguments.json)


def _configs(arguments: argparse.Namespace) -> dict[str, Config]:
    shared = options.given_settings(arguments)
    if "method" in shared:
        raise InputError(f"{arguments.config} sets method; remove that, and use --methods")
    env = options.environment_name(arguments.env)
    configs = {}
    for entry in arguments.methods:
        path = Path(entry)
        if path.stem in configs:
            raise InputError(f"--methods has {path.stem} twice")
        settings = shared | _settings(entry)
        configs[path.stem] = make_config(env, settings.get("preset"), settings)
    return configs


def _settings(entry: str) -> dict[str, Any]:
    known: dict[str, Container[str]] = {
        "method": _METHODS,
        "learner": LEARNERS,
        "adapt.rule": RULES,
    }
    for setting, names in known.items():
        if entry in names:
            return {setting: entry}
    if entry.endswith(".toml"):
        return _variant(Path(entry))
    raise InputError(
        f"unknown method {entry!r}; choose {', '.join(_METHODS)}, a learner, a rule or NAME.toml"
    )


def _variant(path: Path) -> dict[str, Any]:
    settings = read_settings(path)
    for name in settings:
        if name.startswith("collect."):
            raise InputError(f"{path} sets {name}, but all methods share one set of datasets")
    return settings
