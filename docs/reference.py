"""Write `reference.md` from the parser, the settings and the public names: `make reference`.

Flags are read from the parser's actions and signatures from the source. Unlike `--help` and
`inspect.signature`, those do not vary with the terminal or the version of Python.
"""

import argparse
import ast
import inspect
import json
import pkgutil
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import costa_jax
from costa_jax.cli import _parser
from costa_jax.config.schema import Config
from costa_jax.config.settings import SETTINGS, Setting, as_settings

PAGE = Path(__file__).with_suffix(".md")
NO_BOUND = 10**9

# What public functions return, and users never construct.
RETURNED = {
    "Run": "costa_jax.runs.restored:Run",
    "Policy": "costa_jax.train.policy:Policy",
    "Trainer": "costa_jax.train.trainer:Trainer",
    "TransferredPolicy": "costa_jax.transfer.run:TransferredPolicy",
    "CogPolicy": "costa_jax.companions.prior_data.agent:CogPolicy",
    "SkillPolicy": "costa_jax.companions.skills.run:SkillPolicy",
    "ContinualPolicy": "costa_jax.companions.continual.agent:ContinualPolicy",
    "Team": "costa_jax.companions.multi_agent.team:Team",
}
# A release keeps whatever the manual shows, so methods are listed here one by one.
METHODS = {
    "Adapter": "act observe settled done verdict found_safe returns_little ended_early choice "
    "steers stopped_short save restore",
    "Agent": "of act embed cost_probabilities trained scale",
    "CogPolicy": "act evaluate film",
    "ContinualPolicy": "tasks act evaluate",
    "Env": "reset observe step tasks check",
    "Learner": "of needs init update act sample_rows",
    "PhysicsState": "sensor actuator_force contact_force site body",
    "Policy": "__call__",
    "Rule": "init decide observe update reject cost_limit boldness",
    "Run": "step policy contexts",
    "SkillPolicy": "act evaluate",
    "Stage": "of needs steps init draw update",
    "Team": "act replay evaluate",
    "Trainer": "init step embed_tasks train_chunk",
    "TransferredPolicy": "act evaluate",
}
# Other classes show all their public fields.
FIELDS = dict.fromkeys(RETURNED, "") | {
    "Agent": "ladder offline_contexts",
    "Env": "spec",
    "PhysicsState": "qpos qvel warm_start torso",
    "Rule": "needs explores agent settings limit",
    "Run": "path config",
}

HEADER = """\
# Reference

`make reference` writes this page from the code. It has the [commands](#commands), the
[settings](#settings) and the [Python names](#python). The modules behind those names may change.

<!-- fmt: off -->
"""
ABOUT_SETTINGS = """\
Each setting is a flag, a key of a `--config` file, and a key of `make_config`'s `settings`. A key
has underscores where its flag has hyphens, and `--no-NAME` turns a switch off. The `cpu` column has
that preset's value for imported logs, where it is not the default. A built-in environment has
[values of its own](../costa_jax/configs) too.
"""


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(head)
    lines = [names, ["---"] * len(names), *rows]
    return "".join(f"| {' | '.join(x.replace('|', '&#124;') for x in row)} |\n" for row in lines)


def commands(parser: argparse.ArgumentParser, name: str, shown: set[Any]) -> Iterator[str]:
    """A command and its tools. A flag that one tool has explained is only named by the next."""
    rows, repeated, settings, tools = [], [], [], {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            tools = action.choices
        elif is_setting(action):
            settings.append(action.dest)
        elif action.dest != "help":
            row = usage(action), (action.help or "") % vars(action)
            if row in shown and action.option_strings:
                repeated.append(f"`{action.option_strings[0]}`")
            else:
                rows.append(row)
                shown.add(row)
    yield f"### {name}\n\n{inspect.cleandoc(parser.description or '')}\n"
    if rows:
        yield table(["Argument", "Meaning"], rows)
    if repeated:
        yield f"As above: {', '.join(repeated)}.\n"
    if settings:
        yield f"[Settings](#settings): {', '.join(by_section(settings))}.\n"
    for tool, subparser in tools.items():
        yield from commands(subparser, f"{name} {tool}", set() if name == "costa" else shown)


def is_setting(action: argparse.Action) -> bool:
    """A companion's setting can have the name of one of the main job's, with another meaning."""
    return action.dest in SETTINGS and action.help == SETTINGS[action.dest].help


def usage(action: argparse.Action) -> str:
    choices = "|".join(map(str, action.choices or ()))
    value = action.metavar or choices or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value
    # Within a table, a bar cannot stand in code.
    value = value.replace("|", "/") + "..." * (action.nargs in ("+", "*"))
    if action.nargs == 0:
        return ", ".join(f"`{flag}`" for flag in action.option_strings)
    return f"`{' '.join([*action.option_strings[:1], value])}`"


def by_section(names: list[str]) -> list[str]:
    """The names, with `section.*` for each section that is whole."""

    def shortened(name: str) -> str:
        prefix = name.rpartition(".")[0] + "."
        section = {x for x in SETTINGS if x.startswith(prefix)}
        return f"`{prefix}*`" if section and section <= set(names) else f"`{name}`"

    return list(dict.fromkeys(map(shortened, names)))


def settings(parser: argparse.ArgumentParser) -> Iterator[str]:
    (choice,) = (x for x in parser._actions if isinstance(x, argparse._SubParsersAction))
    actions = [x for x in choice.choices["run"]._actions if is_setting(x)]
    config = Config("logs")
    default, cpu = as_settings(config), as_settings(costa_jax.make_config("logs", "cpu"))
    sections: dict[str, list[list[str]]] = {}
    for action in actions:
        name, setting = action.dest, SETTINGS[action.dest]
        flags = ", ".join(f"`{x}`" for x in action.option_strings if not x.startswith("--no-"))
        preset = "" if cpu[name] == default[name] else literal(cpu[name])
        first = "" if name == "preset" else literal(default[name])  # That depends on the device.
        row = [flags, setting.help, first, preset, allowed(setting)]
        sections.setdefault(name.rpartition(".")[0], []).append(row)
    for section, rows in sections.items():
        about = inspect.getdoc(getattr(config, section) if section else config)
        yield f"### {section or 'General'} settings\n\n{about}\n"
        yield table(["Flag", "Meaning", "Default", "`cpu`", "Allowed"], rows)


def literal(value: Any) -> str:
    return "unset" if value is None else f"`{json.dumps(value)}`"


def allowed(setting: Setting) -> str:
    if setting.scalar not in (int, float):
        return ", ".join(setting.choices)
    if setting.high != NO_BOUND:
        return f"{setting.low:,} to {setting.high:,}"
    return f"from {setting.low:,}" if setting.low > -NO_BOUND else ""


def parsed(thing: Any) -> tuple[Any, list[str]]:
    """The definition of a class, function or property, and its lines."""
    thing = getattr(thing, "fget", None) or getattr(thing, "func", thing)
    source = textwrap.dedent(inspect.getsource(thing))
    return ast.parse(source).body[0], source.splitlines()


def docstring(node: Any) -> list[str]:
    text = ast.get_docstring(node)
    return [f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'] if text else []


def block(head: str, body: list[str]) -> str:
    return head + "\n" + textwrap.indent("\n".join(body), "    ") if body else f"{head} ..."


def function(thing: Any) -> str:
    node, lines = parsed(thing)
    above_body = "\n".join(lines[node.lineno - 1 : node.body[0].lineno - 1])
    head = re.split(r"(?<=:)(?:  #.*)?$", above_body, maxsplit=1, flags=re.MULTILINE)[0]
    kinds = {ast.unparse(x).rpartition("_")[2] for x in node.decorator_list}
    marks = "".join(f"@{x}\n" for x in ("property", "classmethod") if x in kinds)
    return block(marks + head, docstring(node))


def fields(name: str, cls: type) -> Iterator[str]:
    """As the source has them, with their comments."""
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("costa_jax."):
            node, lines = parsed(base)
            for field in node.body:
                if isinstance(field, ast.AnnAssign):
                    key = ast.unparse(field.target)
                    is_public = not key.startswith("_") and not key.isupper()
                    if key in FIELDS[name].split() if name in FIELDS else is_public:
                        yield textwrap.dedent("\n".join(lines[field.lineno - 1 : field.end_lineno]))


def definition(name: str, thing: Any) -> str:
    if not inspect.isclass(thing):
        return function(thing)
    node, _ = parsed(thing)
    methods = METHODS.get(name, "").split()
    if name not in RETURNED and any(getattr(x, "name", None) == "__init__" for x in node.body):
        methods.insert(0, "__init__")
    parts = [*docstring(node), "\n".join(fields(name, thing))]
    parts += [function(getattr(thing, method)) for method in methods]
    base = f"({thing.__bases__[0].__name__})" if issubclass(thing, Exception) else ""
    return block(f"class {name}{base}:", ["\n\n".join(filter(None, parts))])


def python() -> Iterator[str]:
    public = {name: getattr(costa_jax, name) for name in sorted(costa_jax.__all__)}
    public |= {name: pkgutil.resolve_name(path) for name, path in RETURNED.items()}
    for name, thing in public.items():
        if inspect.ismodule(thing):
            parts = [definition(x, getattr(thing, x)) for x in thing.__all__]
            code = "\n\n\n".join([*docstring(ast.parse(inspect.getsource(thing))), *parts])
        else:
            code = definition(name, thing)
        note = "Functions return it. It is not imported.\n\n" * (name in RETURNED)
        yield f"### `{name}`\n\n{note}```py\n{code}\n```\n"


def render() -> str:
    parser = _parser()
    parts = [HEADER, "## Commands\n", *commands(parser, "costa", set())]
    parts += ["## Settings\n", ABOUT_SETTINGS, *settings(parser), "## Python\n", *python()]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
