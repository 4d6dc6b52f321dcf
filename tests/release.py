"""What a release offers and computes, read through its public names alone.

To pin a release, run this file with that release first on the path, and name a new fixture folder.
"""

import dataclasses
import functools
import inspect
import json
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import costa_jax
from costa_jax.cli import _parser

STORED = Path(__file__).parent / "fixtures/format-1"
TASKS = {
    "ant-circle-safe": 3,
    "ant-dir-safe": 4,
    "ant-goal-safe": 3,
    "ant-walk-safe": 3,
    "cheetah-vel-safe": 6,
    "cheetah-walk-safe": 2,
}
TRAININGS = {
    "in-sample": {},
    "cpq": {"learner": "cpq", "cpq.conservative_weight": 5, "cpq.ood_kl_threshold": 0.005},
    "lagrangian": {"learner": "cpq", "cpq.lagrangian": True, "cpq.multiplier": "pid"},
    "budget": {"policy.budget_in_state": True, "in_sample.cost_gate": 0.3},
    "pearl": {"method": "pearl", "policy.start": 10},
    "corro": {"method": "corro"},
}
RULES = {
    "belief": {"rule": "belief"},
    "paper": {"rule": "paper"},
    "paper-from-zero": {"rule": "paper", "offline_contexts": False, "selection": False},
    "recent": {"rule": "recent"},
    "best": {"rule": "best"},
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


def losses_of(name):
    config = costa_jax.make_config("cheetah-walk-safe", "smoke", TRAININGS[name])
    with tempfile.TemporaryDirectory() as out:
        costa_jax.train_offline(config, STORED / "data", out)
        return [json.loads(x) for x in Path(out, "metrics.jsonl").read_text().splitlines()]


@functools.cache
def _stored_run():
    return costa_jax.load_run(STORED / "run")


def adaptation_by(name):
    results = costa_jax.adapt_online(_stored_run(), **RULES[name])
    figures = ("return", "cost", "adaptation_cost", "adaptation_episodes", "found_safe", "boldness")
    return [
        {x: task[x] for x in figures} | {"attempts": [x["return"] for x in task["attempts"]]}
        for task in results["tasks"]
    ]


if __name__ == "__main__":
    documents = {
        "interface": {"signatures": signatures(), "flags": flags(), "settings": settings()},
        "steps": {name: steps_of(name) for name in TASKS},
        "losses": {name: losses_of(name) for name in TRAININGS},
        "adaptations": {name: adaptation_by(name) for name in RULES},
    }
    for name, document in documents.items():
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps(document) + "\n")
