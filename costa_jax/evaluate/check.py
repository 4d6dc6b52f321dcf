"""The check of a run's levels, which decides the one that is deployed."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.scores import Scores
from costa_jax.config.requirements import configure
from costa_jax.config.schema import Backend, CheckConfig
from costa_jax.datasets.device import Dataset, fingerprint, stack_tasks
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.evaluate.estimates import estimate_levels
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.levels import Level, choose
from costa_jax.evaluate.played_levels import play_levels
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.runs.documents import Estimated
from costa_jax.runs.restored import Run
from costa_jax.runs.run_folder import RunFolder
from costa_jax.simulators.logs import read_logs, training_files
from costa_jax.simulators.registry import find_definition
from costa_jax.simulators.tasks import Draw, logged_parameters
from costa_jax.verdict import Criterion, Verdict

_CHECK_STREAM = 2**31 + 1  # Keeps these episodes apart from those that `costa eval` plays.
_CHECK_SETTINGS = {field.name for field in dataclasses.fields(CheckConfig)}


class _NoLogs(InputError):
    """The run's own logs are not at hand."""


@jax_defaults()
def check_run(
    run: Run,
    *,
    data: PathLike = "data",
    seed: int | None = None,
    backend: Backend = "auto",
    **settings: Any,
) -> Results:
    """Measure each level's return and cost on each training task, and choose the level to deploy.

    It plays episodes if the run's simulator is registered, and otherwise estimates from the logs.
    With neither, the result's `basis` is "none" and its `safe` is false.

    Args:
        run: The trained run.
        data: The folder of the datasets that the run learned from.
        seed: The seed of the episodes. By default, the run's.
        backend: The physics engine.
        **settings: `check` settings such as `basis="estimate"`, or `adapt` ones such as
            `cost_limit=5`.

    Returns:
        The chosen `boldness`, its `verdict`, whether that is `safe`, and the figures of all
        `levels`.
    """
    seed = run.config.seed if seed is None else seed
    run = run.with_config(configure(run.config, {"seed": seed, **by_section(settings)}))
    basis = run.config.check.basis
    if basis == "episodes" or (basis == "auto" and find_definition(run.config.env)):
        return _checked(run, "episodes", _play_levels(run, backend))
    run.warn_if_unfinished()
    if basis == "none":
        return _unchecked(run, "the check was turned off")
    try:
        return _checked(run, "estimate", _estimate_levels(run, data))
    except _NoLogs as error:
        if basis == "estimate":
            raise
        return _unchecked(run, f"{run.config.env} has no simulator here (set --env), and {error}")


def by_section(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    check = {name: x for name, x in settings.items() if name in _CHECK_SETTINGS}
    return {"check": check, "adapt": {name: x for name, x in settings.items() if name not in check}}


def describe_verdict(check: Results) -> str:
    if check["basis"] == "none":
        return f"WARNING: this policy is UNCHECKED and may break the limit: {check['reason']}."
    basis = "by the estimate" if check["basis"] == "estimate" else "by episodes"
    level = f"Boldness {check['boldness']:g}"
    if check["safe"]:
        return f"{level} is safe on every training task at a risk of {check['risk']:.3g}, {basis}."
    return (
        f"WARNING: NO LEVEL IS SAFE on every task, {basis}. "
        f"{level} is the least costly, and is {check['verdict']}."
    )


def start_offset(run: Run, check: Results) -> int:
    """The offset from the level meant for the limit to the nearest safe one, or the chosen one."""
    ladder = _agent(run).ladder
    meant = ladder.rung_for(run.limit.total)
    passed = [rung for rung, level in enumerate(check["levels"]) if level["safe"]]
    rungs = passed or [ladder.boldness.index(check["boldness"])]
    return min(rungs, key=lambda rung: (rung > meant, abs(rung - meant))) - meant


def _checked(run: Run, basis: str, levels: list[Level]) -> Results:
    chosen = levels[choose(levels)]
    documents = [level.document() for level in levels]
    return _document(run, basis, chosen.boldness, chosen.verdict) | {"levels": documents}


def _unchecked(run: Run, reason: str) -> Results:
    ladder = _agent(run).ladder
    boldness = ladder.boldness[ladder.rung_for(run.limit.total)]
    return _document(run, "none", boldness, "unproven") | {"reason": reason, "levels": []}


def _document(run: Run, basis: str, boldness: float, verdict: Verdict) -> Results:
    return {
        "env": run.config.env,
        "step": run.step,
        **run.limit.document(),
        "basis": basis,
        "boldness": boldness,
        "risk": run.config.adapt.risk,
        "verdict": verdict,
        "safe": verdict == "safe",
        "datasets": run.datasets,
    }


def _agent(run: Run) -> Agent:
    return Agent.of(run.trainer, run.state, run.config.adapt)


def _key(run: Run) -> Array:
    return jax.random.fold_in(jax.random.key(run.config.seed), _CHECK_STREAM)


def _criterion(run: Run) -> Criterion:
    return run.limit.criterion(run.config.adapt).among(len(_agent(run).ladder.boldness))


def _play_levels(run: Run, backend: Backend) -> list[Level]:
    evaluator = Evaluator.open(run, False, None, backend, {})
    evaluator.announce()
    contexts = np.mean(evaluator.agent.offline_contexts, axis=1)[:, None, None]
    rungs = evaluator.agent.ladder.boldness

    def play(level: int, turn: int) -> Scores:
        key = jax.random.fold_in(jax.random.fold_in(_key(run), level), turn)
        choices = Choice(contexts, np.full((1, 1, 1), rungs[level], np.float32))
        return evaluator.score(f"level {rungs[level]:g}", choices, key, run.config.check.episodes)

    return play_levels(rungs, play, evaluator.limit, _criterion(run), evaluator.ending)


def _estimate_levels(run: Run, data: PathLike) -> list[Level]:
    """Estimate the levels from the logs. That is slow, so the run's folder caches the result."""
    config = run.config

    def measure() -> Results:
        logs = _own_logs(run, data)
        criterion = _criterion(run)
        if run.limit.window:  # A window lies within two logged episodes, so each gets half.
            halves = np.divide(criterion.limits, 2).tolist(), criterion.risk / 2
            criterion = Criterion(*halves, criterion.weight)
        inputs = _agent(run), run.trainer.problem, logs, config.check, _key(run), criterion
        ending = run.extent.ending.at_least(config.adapt.least_steps)
        return {"levels": estimate_levels(*inputs, ending.least_steps, run.layout)}

    check = dataclasses.asdict(config.check) | {
        "basis": "estimate",
        "hidden": [*config.check.hidden],
    }
    more = {"step": run.step, "seed": config.seed, "check": check}
    kept = RunFolder.at(run.path).remember("estimates", config, measure, Estimated, more)
    return [Level(*level) for level in kept["levels"]]


def _own_logs(run: Run, data: PathLike) -> Dataset:
    config = run.config
    problem = run.trainer.problem
    try:
        files = training_files(local_path(data), config.env, Draw.of(config))[: problem.tasks]
        if not all(path.is_file() for path in files):
            raise InputError(f"its logs are not in {data}")
        drawn = logged_parameters(run.drawn_tasks, Draw.of(config), len(files))
        # Episodes that were appended since are not among those that it learned from.
        read = zip(read_logs(files, config.env, drawn, run.layout), run.datasets, strict=False)
        logs = [Transition(*(x[: was["transitions"]] for x in log.steps)) for log, was in read]
        if fingerprint(logs) != RunFolder.at(run.path).read_manifest().data_fingerprint:
            raise InputError(f"the logs in {data} are not those that it learned from")
    except InputError as error:
        raise _NoLogs(f"{error} (set --data)") from error
    return stack_tasks(logs, problem.limit)
