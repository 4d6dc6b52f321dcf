"""Adaptation a step at a time, for a robot or an environment that we do not simulate."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from costa_jax.adapt.agent import Agent
from costa_jax.adapt.constraint import Constraint
from costa_jax.adapt.rule import UNREAD_SETTINGS, Rule, make_rule
from costa_jax.config.plugins import RULES
from costa_jax.config.requirements import configure
from costa_jax.deploy.onboard import Arrays, Backup, StepwiseAdapter
from costa_jax.deploy.rule_calls import CALLS
from costa_jax.deploy.saved import FORMAT_VERSION
from costa_jax.errors import InputError
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs.checkpoints import fingerprint
from costa_jax.runs.restored import Run


class Adapter(StepwiseAdapter):
    """Adapts a run to one hidden task, a step at a time, on a system that you step yourself.

    Alternate `act` and `observe`, and start a new episode whenever `observe` returns true. It has
    `settled` after a few episodes, and is `done` once that behaviour has its verdict. For COSTA the
    default rule is `infer` or `belief`, unless the run has a plugin's.

    Args:
        run: The trained run.
        constraint: A JAX function `constraint(obs, action, next_obs)`, or `(obs, next_obs)`, that
            says whether a step costs. With it, the `infer` rule does not probe for the constraint.
        backup: Your own fallback: an action, or a function `backup(obs)` that gives one, in the
            units that `act` was asked for. It also acts where an observation is far outside the
            logs, which is otherwise an error.
        can_stop: If false, `observe` never asks to stop early. The fallback takes over instead.
        record: Keep every step in memory, for `write_log`.
        **settings: `adapt` settings that replace the run's, such as `cost_limit=10` or
            `rule="belief"`.
    """

    _error = InputError

    @jax_defaults()
    def __init__(
        self,
        run: Run,
        *,
        constraint: Constraint | None = None,
        backup: Backup | None = None,
        can_stop: bool = True,
        record: bool = False,
        **settings: Any,
    ) -> None:
        rule = stepwise_rule(run, settings, constraint)
        # Flattening the rule at every call would take longer than the networks do.
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(rule))
        super().__init__(describe(run, rule, settings), backup, can_stop, record)

    @jax_defaults()
    def _call(self, function: str, inputs: Arrays) -> Arrays:
        results = _compiled(function, self._structure, self._leaves, inputs)
        return {name: np.asarray(x) for name, x in results.items()}

    def _warn(self, message: str) -> None:
        notify(message)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(
    function: str, structure: jax.tree_util.PyTreeDef, leaves: list[Array], inputs: Arrays
) -> Arrays:
    return CALLS[function](structure.unflatten(leaves), inputs)


def stepwise_rule(
    run: Run, settings: Mapping[str, Any], constraint: Constraint | None = None
) -> Rule:
    if run.config.method == "costa" and run.config.adapt.rule in RULES.built_in:
        rule = run.config.adapt.rule
        infers = rule == "infer" or (run.config.signals != "none" and rule != "belief")
        settings = {"rule": "infer" if infers else "belief", **settings}
    config = configure(run.config, {"adapt": settings}).adapt
    agent = Agent.of(run.trainer, run.state, config)
    facts = constraint, run.extent.ending.at_least(config.least_steps), run.layout.obs_origin
    return make_rule(agent, config, run.trainer.problem.limit, *facts)


def describe(run: Run, rule: Rule, given: Mapping[str, Any]) -> dict[str, Any]:
    """What an adapter needs to know besides its functions, fit for JSON."""
    problem = run.trainer.problem
    settings = dataclasses.asdict(rule.settings)
    config = configure(run.config, {"adapt": given}).adapt
    # The limit can change after an export, and only an export sets `start_offset`.
    left_out = ("cost_limit", "start_offset", *UNREAD_SETTINGS)
    identity = {f"adapt.{name}": str(x) for name, x in settings.items() if name not in left_out}
    planner = rule.agent.planner
    stated = planner and planner.stated and planner.stated.forbids(planner.calibration.sample)
    identity["constraint"] = "none" if stated is None else fingerprint(stated)
    source = RULES.fingerprint(rule.settings.rule)
    return {
        "format_version": FORMAT_VERSION,
        "identity": {"run": run.fingerprint, **identity, "source of the rule": source},
        "seed": run.config.seed,
        "obs_size": problem.obs_size,
        "action_size": rule.agent.action_size,
        "action_range": run.control_range,
        **rule.limit.document(),
        "training_limit": problem.limit.document(),
        "attempts": rule.attempts,
        "retries": rule.learns_from_rejection,
        "risk": config.risk,
        "obs_range": run.extent.obs_range,
        "obs_unit": np.minimum(100 * np.sqrt(run.state.normalizer.variance), 1).tolist(),
        **run.layout.document(),
        "ending": run.extent.ending.at_least(config.least_steps),
        "return_range": run.extent.return_range,
        "explores": rule.explores,
        "recall_size": planner and ravel_pytree(planner.blank_memory())[0].size,
    }
