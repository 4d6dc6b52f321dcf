"""What a release's manual shows: its names, flags, published settings, tasks and examples.

To pin a release, run this file with that release first on the path. Give its checkout, and the
fixture's folder.
"""

import dataclasses
import inspect
import json
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np

import costa_jax
from costa_jax.cli import _parser

TASKS = {
    "ant-circle-safe": 3,
    "ant-dir-safe": 4,
    "ant-goal-safe": 3,
    "ant-walk-safe": 3,
    "cheetah-vel-safe": 6,
    "cheetah-walk-safe": 2,
}


def parameters(function):
    return [
        [x.name, x.kind.name, None if x.default is x.empty else _default(x.default)]
        for x in inspect.signature(function).parameters.values()
    ]


def _default(value):
    return "a function" if callable(value) else repr(value)


def signatures():
    """The parameters of each public callable, and of each public class's methods."""
    found = {}
    for name in costa_jax.__all__:
        value = getattr(costa_jax, name)
        if inspect.ismodule(value):
            found |= {f"{name}.{x}": parameters(getattr(value, x)) for x in value.__all__}
            continue
        if inspect.isclass(value) and issubclass(value, Exception):
            found[name] = []
            continue
        found[name] = parameters(value)
        if dataclasses.is_dataclass(value):
            found |= {f"{name}.{x.name}": [] for x in dataclasses.fields(value)}
        for member, x in inspect.getmembers(value) if inspect.isclass(value) else ():
            if not member.startswith("_"):
                found[f"{name}.{member}"] = parameters(x) if inspect.isfunction(x) else []
    return found


def flags(parser=None, command="costa"):
    """Each command's flags and positional arguments, with the number of values that they take."""
    found = {command: {}}
    for action in (parser or _parser())._actions:
        if isinstance(action.choices, dict):
            for name, child in action.choices.items():
                found |= flags(child, f"{command} {name}")
        else:
            found[command] |= dict.fromkeys(action.option_strings or [action.dest], action.nargs)
    return found


def settings():
    return dataclasses.asdict(costa_jax.make_config("cheetah-vel-safe", "paper"))


def steps_of(name):
    """Each task's rewards and costs, and one task's observations, from all over the floor."""
    rows = []
    for task in range(TASKS[name]):
        env, rng = gymnasium.make(f"costa_jax/{name}-v0", task=task), np.random.default_rng(0)
        is_ant, row = name.startswith("ant"), []
        obs, _ = env.reset(seed=0)
        for _ in range(24):
            qpos, qvel = np.zeros(15 if is_ant else 9), np.zeros(14 if is_ant else 9)
            if is_ant:
                qpos[:4] = *rng.uniform(-6, 20, 2), 0.7, 1
            else:
                qpos[0] = rng.uniform(-3, 3)
            qvel[:2] = rng.uniform(0, 4, 2)
            env.unwrapped.set_state(qpos, qvel)
            last, reward, _, _, info = env.step(rng.uniform(-1, 1, env.action_space.shape))
            row.append([reward, info["cost"]])
        rows.append(row)
    return {"steps": rows, "first": obs.tolist(), "last": last.tolist()}


def shown_in(pages):
    """The part of the interface that these pages name, and their examples."""
    text = "\n".join(pages.values())
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", text, re.DOTALL))
    words = set(re.findall(r"\w+", code))
    return {
        "signatures": {
            name: [x for x in own if x[0] in words]
            for name, own in signatures().items()
            if set(name.split(".")) <= words
        },
        "flags": flags(),
        "settings": settings(),
        "examples": {x: re.findall(r"```(\w+)\n(.*?)```", pages[x], re.DOTALL) for x in pages},
    }


if __name__ == "__main__":
    checkout, out = map(Path, sys.argv[1:])
    files = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    manual = shown_in({file.name: file.read_text("utf-8") for file in files})
    (out / "manual.json").write_text(json.dumps(manual) + "\n")
    (out / "steps.json").write_text(json.dumps({x: steps_of(x) for x in TASKS}) + "\n")
