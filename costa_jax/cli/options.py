"""The flags that commands share, most of them made from the config's fields.

Not tyro, which cannot parse `--no-cpq.ood-term` and the other released negations.
"""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import costa_jax
from costa_jax.config.loading import ENVIRONMENT_NAMES, make_config, read_settings
from costa_jax.config.requirements import check_read, configure
from costa_jax.config.schema import Config
from costa_jax.config.settings import SETTINGS, Setting, as_settings, settings_of
from costa_jax.errors import InputError

_FLAGS = {name: setting for name, setting in SETTINGS.items() if name != "env"}
_SHORT_NAMES = {"collect.algo", "adapt.rule", "adapt.trials", "adapt.episodes"}
_SHORT_NAMES |= {"adapt.cost_limit", "adapt.cost_limits", "adapt.risk", "check.basis"}


def add_tool(tools: Any, name: str, tool: Callable[..., None]) -> argparse.ArgumentParser:
    """A subcommand, which its function's docstring describes."""
    parser = tools.add_parser(name, help=tool.__doc__, description=tool.__doc__, allow_abbrev=False)
    parser.set_defaults(tool=tool)
    add_json(parser)
    return parser


def add_settings(parser: argparse.ArgumentParser, *prefixes: str, sweeps: bool = False) -> None:
    """Add a flag for each setting with one of the prefixes. Under `sweeps`, numbers take lists."""
    groups: dict[str, Any] = {"": parser}
    for name, setting in _FLAGS.items():
        if name.startswith(prefixes):
            section = name.rpartition(".")[0]
            if section not in groups:
                groups[section] = parser.add_argument_group(f"{section} settings")
            takes_list = setting.is_list or (sweeps and setting.can_be_swept)
            _add_flag(groups[section], setting._replace(is_list=takes_list))


def add_schema(parser: argparse.ArgumentParser, schema: Any, names: Iterable[str]) -> None:
    """Add flags for these of a companion's settings, and a config file."""
    group = parser.add_argument_group("settings")
    group.add_argument("--config", type=Path, metavar="FILE", help="TOML file of settings")
    for name in names:
        _add_flag(group, settings_of(schema)[name])


def _add_flag(group: Any, setting: Setting) -> None:
    name = setting.name.replace("_", "-")
    flags = [f"--{name}"]
    if setting.name in _SHORT_NAMES:
        flags.insert(0, f"--{name.rpartition('.')[2]}")
    form: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
    if setting.scalar is not bool:
        metavar = "|".join(setting.choices) or ("N" if setting.scalar is int else "X")
        form = {
            "type": setting.scalar,
            "nargs": "+" if setting.is_list else None,
            "metavar": metavar,
        }
    # Only flags that were given appear in the result, so that the rest can come from elsewhere.
    group.add_argument(
        *flags, dest=setting.name, default=argparse.SUPPRESS, help=setting.help, **form
    )


def add_config(
    parser: argparse.ArgumentParser, *prefixes: str, env: str | None = None, sweeps: bool = False
) -> None:
    """Add the environment, which is optional if `env` is given, and the ways to configure a job."""
    parser.usage = f"%(prog)s {'[ENV]' if env else 'ENV'} [options]"
    names = f"{', '.join(ENVIRONMENT_NAMES)}, your own FILE.py, or the name of imported data"
    parser.add_argument("env", metavar="ENV", nargs="?" if env else None, default=env, help=names)
    parser.add_argument("--config", type=Path, metavar="FILE", help="TOML file of settings")
    add_plugins(parser)
    add_settings(parser, *prefixes, sweeps=sweeps)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", default="data", metavar="DIR", help="datasets (default: data)")


def add_prior(parser: argparse.ArgumentParser) -> None:
    meaning = "unlabelled logs to learn from too; any rewards and costs in them are ignored"
    parser.add_argument("--prior", nargs="+", default=(), metavar="PATH", help=meaning)


def add_allow_pickle(parser: argparse.ArgumentParser) -> None:
    meaning = "unpickle, which can run any code"
    parser.add_argument("--allow-pickle", action="store_true", help=meaning)


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="a folder or gs:// path (default: under checkpoints)"
    )


def add_seeds(parser: argparse.ArgumentParser) -> None:
    meaning = "train N seeds at once, from --seed up, each into a run of its own"
    parser.add_argument("--seeds", type=int, metavar="N", help=meaning)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [options]"
    parser.add_argument("run", metavar="RUN", help="a folder from `costa run` or `costa train`")
    add_plugins(parser)


def add_simulated_run(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_environment_file(parser)


def add_environment_file(parser: argparse.ArgumentParser) -> None:
    meaning = "the file that defines the run's environment, unless that is built in"
    parser.add_argument("--env", dest="env_file", metavar="FILE.py", help=meaning)


def add_plugins(parser: argparse.ArgumentParser) -> None:
    meaning = "a file that registers your own stage, learner or rule; it can be repeated"
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE.py", help=meaning)


def add_ood(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ood", action="store_true", help="use the held-out tasks")


def add_constraint(parser: argparse.ArgumentParser) -> None:
    meaning = "a file whose constraint(obs, action, next_obs) says where a step costs"
    parser.add_argument("--constraint", type=Path, metavar="FILE.py", help=meaning)


def given_constraint(arguments: argparse.Namespace) -> Any:
    from costa_jax.adapt.constraint import read_constraint

    return arguments.constraint and read_constraint(arguments.constraint)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def given_settings(arguments: argparse.Namespace, schema: Any = Config) -> dict[str, Any]:
    """The settings of the config file, and over them those of the flags."""
    path = getattr(arguments, "config", None)
    known = _FLAGS if schema is Config else settings_of(schema)
    flags = {name: value for name, value in vars(arguments).items() if name in known}
    return (read_settings(path, schema) if path else {}) | flags


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The given settings without their sections, as `adapt_online` and `evaluate_run` take them."""
    return {name.rpartition(".")[2]: value for name, value in given_settings(arguments).items()}


def environment_name(argument: str) -> str:
    """A name as it is, or that of the environment in a Python file."""
    return costa_jax.register_environment(argument) if argument.endswith(".py") else argument


def attach_environment(arguments: argparse.Namespace) -> None:
    """Register the file of `--env`. One that serves no run must not be dropped in silence."""
    from costa_jax.runs.companion import read_run
    from costa_jax.runs.run_folder import RunFolder
    from costa_jax.simulators.registry import find_definition
    from costa_jax.transfer.config import TransferConfig

    def env_of(path: str) -> str:
        if RunFolder.at(path).kind() == TransferConfig.kind:
            path = read_run(TransferConfig, path).notes["run"]
        return RunFolder.at(path).read_manifest().config.env

    name = costa_jax.register_environment(arguments.env_file)
    paths = getattr(arguments, "runs", None) or [arguments.run]
    wanted = {env_of(path): path for path in paths}
    for env, path in wanted.items():
        if name not in wanted and find_definition(env) is None:
            raise InputError(
                f"{path} is a run of {env}, but {arguments.env_file} defines {name}; "
                f"if that is its simulator, name it {env}"
            )


def resolve_config(arguments: argparse.Namespace) -> Config:
    settings = given_settings(arguments)
    return make_config(environment_name(arguments.env), settings.get("preset"), settings)


def resolve_run(
    arguments: argparse.Namespace, unread: tuple[str, ...] = (), start: Config | None = None
) -> Config:
    """The config of a job. If its run, or its first seed's, exists, unsaid settings are its own.

    This command only stores the `unread` sections, which it cannot do once a run has begun. A new
    run has the unsaid settings of any `start`.
    """
    from costa_jax.runs.run_folder import run_folder, seed_folder

    config = resolve_config(arguments)
    find_folder = run_folder if arguments.seeds is None else seed_folder
    folder = find_folder(config, arguments.out, bool(arguments.prior))
    # The back end belongs to the machine, and the folder may have moved to another.
    settings = {"env": config.env, "backend": config.backend, **given_settings(arguments)}
    if not folder.has_begun():
        return refuse_unread_flags(arguments, configure(start, settings) if start else config)
    stored = folder.read_manifest().config
    config = configure(stored, settings)
    wanted = as_settings(config)
    for name, value in as_settings(stored).items():
        if name not in settings or wanted[name] == value:
            continue
        cause = f"the run in {folder.path} has {name} = {value}, not {wanted[name]}"
        if name.startswith("collect."):
            raise InputError(f"{cause}; to collect anew, choose another --data and --out")
        if name.startswith(unread):
            raise InputError(
                f"{cause}; give that to `costa adapt`, `eval` or `export`, or choose another --out"
            )
    return refuse_unread_flags(arguments, config)


def refuse_unread_flags(arguments: argparse.Namespace, config: Config) -> Config:
    check_read(config, filter(_FLAGS.__contains__, vars(arguments)))
    return config


def show(document: dict[str, Any], table: Callable[[dict[str, Any]], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(document, indent=2, allow_nan=False))
    else:
        table(document)
