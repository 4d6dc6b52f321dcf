"""The adapter as files for a robot: its rule as ONNX graphs, and the module that steps them."""

import dataclasses
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.constraint import Constraint
from costa_jax.adapt.rule import Rule
from costa_jax.deploy import onboard
from costa_jax.deploy.adapter import describe, stepwise_rule
from costa_jax.deploy.onboard import Arrays
from costa_jax.deploy.onnx_graph import to_onnx
from costa_jax.deploy.rule_calls import CALLS
from costa_jax.errors import InputError, first_line
from costa_jax.files import write_bytes, write_json
from costa_jax.progress import notify
from costa_jax.runs.restored import Run


def export_adapter(
    run: Run, settings: Mapping[str, Any], folder: Path, constraint: Constraint | None = None
) -> str | None:
    """Write the adapter and return its rule's name, or else say why it cannot be exported."""
    description = folder / "adapter" / "adapter.json"
    # Delete the description first and write it last, so that stale graphs are never loaded.
    description.unlink(missing_ok=True)
    try:
        rule = stepwise_rule(run, settings, constraint)
        about = describe(run, rule, settings)
        graphs = _graphs(jax.device_put(rule), about)
    except Exception as error:  # A user's rule can raise anything.
        cause = error if isinstance(error, InputError) else first_line(error) or repr(error)
        if constraint is not None:  # The policy alone would not keep it.
            raise InputError(f"cannot export an adapter with this constraint: {cause}") from error
        notify(f"Warning: the policy is exported without an adapter: {cause}")
        return None
    for name, graph in graphs.items():
        write_bytes(folder / "adapter" / f"{name}.onnx", graph)
    write_bytes(folder / "costa_adapter.py", _one_module().encode())
    write_json(description, about | {"functions": list(graphs)})
    return rule.settings.rule


def _one_module() -> str:
    """The adapter's source, after that of the modules which it imports from this package."""
    names = (
        "verdict.py",
        "adapt/monitor.py",
        "constraints/wording.py",
        *(f"deploy/{x}.py" for x in ("saved", "recording", "observations", "onboard")),
    )
    sources = (resources.files("costa_jax").joinpath(name).read_text("utf-8") for name in names)
    joined = "\n\n".join(
        re.sub(r"(?m)^from costa_jax\S* import (\([^)]*\)|.*)\n", "", source) for source in sources
    )
    return f'"""The adapter of this export. Use `Adapter`, at the end of this file."""\n\n{joined}'


def _graphs(rule: Rule, about: Mapping[str, Any]) -> dict[str, bytes]:
    seed = {"seed": np.uint32(0)}
    first = jax.eval_shape(CALLS["start"], rule, seed)
    state = {name: x for name, x in first.items() if name.startswith("state_")}
    step = onboard.blank_step(about)
    choice = onboard.chosen(first, "kept")
    plan = choice.pop("plan", None)
    acting = {"obs": step["obs"], **choice, "spent": step["cost"]}
    calls: dict[str, Arrays] = {
        "start": seed,
        **(
            {"reject": state | choice | {"steered": np.False_}}
            if rule.learns_from_rejection
            else {}
        ),
        "act": acting,
        **({"explore": acting | {"noise": step["action"]}} if rule.explores else {}),
        **(
            {"steer": acting | {"plan": plan} | onboard.first_recall(about)}
            if plan is not None
            else {}
        ),
        "observe": state | step,
        "update": state | onboard.Episode(step).ending_with(step, False),
        "conclude": state,
    }
    limits = onboard.limit_inputs(about)
    return {name: _graph(name, rule, inputs | limits) for name, inputs in calls.items()}


def _graph(name: str, rule: Rule, inputs: Arrays) -> bytes:
    def function(*values: Array) -> Arrays:
        given = dict(zip(inputs, values, strict=True))
        results = CALLS[name](_with_limit(rule, given), given)
        for key in results.keys() & given.keys():
            before, after = (f"{x[key].dtype}{list(x[key].shape)}" for x in (given, results))
            if before != after:
                raise InputError(f"the rule's {name} turns a {before} of its state into {after}")
        return {f"new_{key}" if key in given else key: x for key, x in results.items()}

    shapes = {key: jax.ShapeDtypeStruct(x.shape, x.dtype) for key, x in inputs.items()}
    return to_onnx(function, shapes, name).SerializeToString()


def _with_limit(rule: Rule, given: Arrays) -> Rule:
    total = given["cost_limit"]
    each = dict(zip(rule.limit.names, given.get("cost_limits", ()), strict=True))
    limit = rule.limit._replace(total=total, each=each)
    budget = rule.agent.budget and rule.agent.budget._replace(limit=total)
    return rule.replace(
        agent=rule.agent.replace(limit=limit, budget=budget),
        settings=dataclasses.replace(rule.settings, cost_limit=total),
        limit=limit,
    )
