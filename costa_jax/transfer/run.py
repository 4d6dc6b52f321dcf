"""A transfer into a folder of its own, and the policy that results."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from costa_jax.adapt.agent import Agent, Choice, as_played
from costa_jax.config.schema import Backend
from costa_jax.deploy.adapter import stepwise_rule
from costa_jax.errors import InputError
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.simulation import episode_keys, score_batch
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs.companion import evaluation_key, find_run, finish_run, read_run, write_results
from costa_jax.runs.folder import Folder
from costa_jax.runs.restored import Run, load_run
from costa_jax.simulators.host import from_unit_range
from costa_jax.transfer import migration
from costa_jax.transfer.config import TransferConfig
from costa_jax.transfer.practice import Practice
from costa_jax.transfer.rounds import Rounds, TransferState, run_of
from costa_jax.trees import PyTree

_step = jax.jit(lambda agent, *inputs: agent.step(*inputs))


@jax_defaults()
def transfer_online(
    run: Run, task: int, out: PathLike | None = None, *, data: PathLike = "data", **settings: Any
) -> Results:
    """Adapt to a task, go on training on the episodes that it meets, and evaluate. It resumes.

    Args:
        run: The trained run, which is not changed.
        task: The task's number. Held-out tasks follow the training tasks.
        out: The transfer's folder. By default, one under `checkpoints`.
        data: The folder of the datasets that the run learned from.
        **settings: The flags of `costa transfer`.

    Returns:
        The evaluation after learning under `tasks`, and that of adaptation alone under `before`.
    """
    settings = {"seed": run.config.seed, **settings, "task": task}
    fresh = TransferConfig.resolve({"preset": run.config.preset, **settings})
    labels = run.config.env, f"task{fresh.task}", fresh.start
    config, folder = find_run(fresh, settings, out, *labels)
    if folder.has_begun() and migration.is_residual(read_run(TransferConfig, folder.path)):
        return _stored_results(folder)
    evaluator = _open(_source(run, config), config, config.backend, filmed=True)
    rounds = Rounds(evaluator, config, local_path(data), local_path(folder.path))
    if not folder.results.exists():
        rounds.check()
    evaluator.announce()
    state = finish_run(
        folder,
        replace(config, checkpoint_seconds=0),  # A round's files replace those before it.
        {"run": run.fingerprint, "horizon": evaluator.env.spec.horizon},
        lambda: TransferState.blank(evaluator.rule, config.trials),
        rounds.advance,
        rounds.total_steps,
        notes={"run": str(run.path), "rule": evaluator.config.adapt.rule},
    )
    policy = TransferredPolicy.of(evaluator.run, config, folder.path, state, rounds.steps_each)
    evaluation: dict[str, Any] = {
        "episodes": config.episodes,
        "seed": config.seed,
        "backend": config.backend,
    }
    before = replace(policy, _agent=evaluator.agent, _choices=state.adapted).evaluate(**evaluation)
    return write_results(folder, policy.evaluate(**evaluation) | {"before": before["tasks"]})


def _source(run: Run, config: TransferConfig) -> Run:
    if config.start == "adapted":
        return run
    fresh = run.trainer.stages.init(config.seed, run.state.normalizer)
    return replace(run, state=fresh._replace(step=run.state.step))


def _open(run: Run, config: TransferConfig, backend: Backend, filmed: bool = False) -> Evaluator:
    evaluator = Evaluator.open(run, False, config.seed, backend, {}, filmed)
    return replace(evaluator, tasks=[evaluator.task_set.check(config.task)])


def _stored_results(folder: Folder) -> Results:
    if not folder.results.exists():
        raise InputError(
            f"{folder.path} was learning a residual, which `load_transfer` opens but which no "
            "longer trains; choose another --out"
        )
    return {"run": str(folder.path), **json.loads(folder.results.read_bytes())}


@dataclass(frozen=True)
class TransferredPolicy:
    """The behaviour that a transfer kept.

    Attributes:
        run: The run that acts. It can be exported, adapted and trained further like any other.
    """

    run: Run
    _source: Run
    _config: TransferConfig
    _agent: Any
    _choices: Choice  # [trial]. Only adaptation alone has several.
    _history: dict[str, Any]
    _notes: list[PyTree] = field(default_factory=list)  # The planner's, within an episode.

    @classmethod
    def of(
        cls, source: Run, config: TransferConfig, folder: Path, state: TransferState, each: int
    ) -> "TransferredPolicy":
        run, kept = run_of(source, folder, state.kept.round), state.kept
        costs = "adaptation_cost", "learning_cost", "worst_cost"
        history: dict[str, float] = {"step": int(state.step), "kept_step": int(kept.round) * each}
        history |= {name: float(getattr(state, name)) for name in costs}
        agent = Agent.of(run.trainer, run.state, run.config.adapt)
        return cls(run, source, config, agent, _as_one_trial(kept.choice), history)

    def reset(self) -> None:
        """Start an episode. If adaptation kept a plan, that reads the episode's earlier steps."""
        self._notes.clear()

    @jax_defaults()
    def act(self, obs: ArrayLike, spent: ArrayLike = 0.0) -> np.ndarray:
        """The action for one observation, in the robot's units. `spent` is the episode's cost."""
        run, choice = self.run, as_played(self._choices)
        obs, size = np.asarray(obs, float), run.trainer.problem.obs_size
        if obs.shape != (size,) or not np.isfinite(obs).all():
            raise InputError(f"obs must be {size} finite numbers, not {obs!r:.60}")
        memory, time = self._notes or (self._agent.blank_memory(choice), 0)
        spent = np.broadcast_to(np.asarray(spent, np.float32), (1, *run.limit.shape))
        inputs = memory, run.layout.from_origin(obs)[None], choice, time, spent
        memory, (action,) = jax.device_get(_step(self._agent, *inputs))
        self._notes[:] = memory, time + 1
        if choices := run.layout.action_choices:
            return np.array(choices[action.argmax()])
        low, high = run.control_range or (-1, 1)
        return from_unit_range(action, (low, high))

    @jax_defaults()
    def evaluate(self, episodes: int = 100, *, seed: int = 0, backend: Backend = "auto") -> Results:
        """Fresh episodes of its task. The result has the shape of `results.json`."""
        evaluator, trials = _open(self._source, self._config, backend), len(self._choices.context)
        key = jax.random.wrap_key_data(evaluation_key(seed, episodes))
        keys = episode_keys(key, evaluator.tasks, trials, math.ceil(episodes / trials))
        tasks = evaluator.task_set.take(np.reshape(evaluator.tasks, (1, 1, 1)))
        choices = as_played(jax.tree.map(lambda x: x[None, :, None], self._choices))
        scores = evaluator.simulate("evaluate", score_batch, self._agent, tasks, choices, keys=keys)
        about = {"start": self._config.start, **self._history}
        return evaluator.heading | about | {"tasks": evaluator.rows(scores)}


def _as_one_trial(choice: Choice) -> Choice:
    return jax.tree.map(lambda x: np.asarray(x)[None], choice)


@jax_defaults()
def load_transfer(path: PathLike, run: Run | None = None) -> TransferredPolicy:
    """Restore the last checkpoint of a `transfer_online` run.

    Args:
        path: The transfer's folder.
        run: The run that it began from, if that has moved.

    Returns:
        A policy with `act(obs, spent)`, in the robot's units, `reset()` for the start of each
        episode, `evaluate(episodes)`, and the `run` to export.
    """
    stored = read_run(TransferConfig, path)
    config, folder = stored.config, stored.folder.path
    run = run or load_run(stored.notes["run"])
    if run.fingerprint != stored.facts["run"]:
        raise InputError(f"{folder} began from another run than {run.path}")
    rule = stepwise_rule(run, {"rule": stored.notes.get("rule", run.config.adapt.rule)})
    blank = TransferState.blank(rule, config.trials)
    if not migration.is_residual(stored):
        each = config.episodes_each(stored.facts["horizon"]) * stored.facts["horizon"]
        state = stored.restore(lambda: blank)
        return TransferredPolicy.of(_source(run, config), config, folder, state, each)
    agent, choice, history = migration.restore_residual(stored, run, blank.kept.choice)
    if choice is None:
        notify(f"{folder} began from the safety filter, so it adapts again with the planner.")
        tested = Practice().adapt(_open(run, config, config.backend), 1)
        choice = jax.tree.map(lambda x: x[0], tested.adaptation.kept)
    return TransferredPolicy(run, run, config, agent, _as_one_trial(choice), history)
