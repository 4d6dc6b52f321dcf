"""A transfer into a folder of its own, and the policy that results."""

import functools
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from costa_jax.adapt.agent import Agent
from costa_jax.adapt.rule import decide, make_rule
from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.env import Spec
from costa_jax.errors import DivergenceError, InputError
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.simulation import episode_keys
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs.companion import (
    Row,
    evaluation_key,
    find_run,
    finish_run,
    read_run,
    write_results,
)
from costa_jax.runs.memory import check_fits
from costa_jax.runs.migration import UNADAPTED, restore_transfer
from costa_jax.runs.restored import Run, load_run
from costa_jax.simulators.host import from_unit_range
from costa_jax.simulators.registry import tasks_of
from costa_jax.transfer.config import TransferConfig
from costa_jax.transfer.residual import Frozen, Residual, TransferState
from costa_jax.trees import PyTree

_ITERATIONS_PER_TRIAL = 6
_frozen_act = jax.jit(Frozen.act)


@jax_defaults()
def transfer_online(run: Run, task: int, out: PathLike | None = None, **settings: Any) -> Results:
    """Adapt to a task, go on learning it with PPO-Lagrangian, and evaluate. It resumes.

    Args:
        run: The trained run, which is not changed.
        task: The task's number. Held-out tasks follow the training tasks.
        out: The transfer's folder. By default, one under `checkpoints`.
        **settings: The flags of `costa transfer`.

    Returns:
        The evaluation after learning under `tasks`, and the one before it under `before`.
    """
    settings = {"seed": run.config.seed, **settings, "task": task}
    fresh = TransferConfig.resolve({"preset": run.config.preset, **settings})
    labels = run.config.env, f"task{fresh.task}", fresh.start
    config, folder = find_run(fresh, settings, out, *labels)
    evaluator = _open(run, config, config.backend)
    evaluator.announce()
    env = evaluator.env
    residual = _residual(run, config, env.spec.horizon)
    each = residual.steps_per_iteration
    check_fits(4 * each * env.spec.obs_size, "this transfer", "--episodes-per-iteration")
    task_row = evaluator.task_set.take(evaluator.tasks)
    start_key, trial_key, key = jax.random.split(jax.random.key(config.seed), 3)
    agent = evaluator.agent

    total = math.ceil(config.steps / each) * each

    def init() -> TransferState:
        if config.start == "nothing":
            return residual.begin(start_key, None)
        with env.running():
            return jax.block_until_ready(residual.adapt(env, evaluator.rule, task_row, start_key))

    def advance(state: TransferState) -> tuple[TransferState, Row]:
        with env.running():
            if state.step % (_ITERATIONS_PER_TRIAL * each) == 0:
                state = residual.try_out(env, agent, task_row, state, trial_key)
            state, row = residual.iterate(env, agent, task_row, state, key)
            if state.step >= total:
                state = residual.try_out(env, agent, task_row, state, trial_key)
            state, row = jax.device_get((state, row | {"kept_step": state.kept.step}))
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(state.learner)):
            raise DivergenceError(f"the transfer diverged at step {state.step}; lower its rate")
        return state, row

    facts = {"run": run.fingerprint, "horizon": env.spec.horizon}
    state = finish_run(
        folder,
        config,
        facts,
        init,
        advance,
        total,
        notes={"run": str(run.path)},
        restore=functools.partial(_restore, run, config, residual),
    )
    policy = TransferredPolicy(run, config, residual, state)
    results = policy.evaluate(config.episodes, seed=config.seed, backend=config.backend)
    first = replace(policy, _state=state._replace(kept=state.kept._replace(step=jnp.int32(0))))
    before = first.evaluate(config.episodes, seed=config.seed, backend=config.backend)
    return write_results(folder, results | {"before": before["tasks"]})


def _open(run: Run, config: TransferConfig, backend: Backend) -> Evaluator:
    evaluator = Evaluator.open(run, False, config.seed, backend, {})
    return replace(evaluator, tasks=[tasks_of(run.config, run.drawn_tasks).check(config.task)])


def _restore(
    run: Run, config: TransferConfig, residual: Residual, folder: Path, step: int, shapes: PyTree
) -> TransferState:
    """One that began from the safety filter adapts again, and starts a new residual."""
    state = restore_transfer(folder, step, shapes)
    if state.choice is not UNADAPTED:
        return state
    if not run.trainer.problem.planning:
        raise InputError(
            f"{folder.parent} began from the safety filter, which the planner has replaced; "
            f"give {run.path} to `costa train`, which adds that"
        )
    notify(f"{folder.parent} began from the safety filter, so it adapts again with the planner.")
    evaluator, key = _open(run, config, config.backend), jax.random.key(config.seed)
    with evaluator.env.running():
        task = evaluator.task_set.take(evaluator.tasks)
        new = jax.device_get(residual.adapt(evaluator.env, evaluator.rule, task, key))
    cost = state.adaptation_cost + new.adaptation_cost
    return new._replace(step=state.step, adaptation_cost=cost, learning_cost=state.learning_cost)


def _residual(run: Run, config: TransferConfig, horizon: int) -> Residual:
    problem = run.trainer.problem
    limit = run.limit
    spec = Spec(run.config.env, horizon, (problem.obs_size,), problem.action_size, cost_limit=limit)
    return Residual(config.learner(run.config.collect), spec)


@dataclass(frozen=True)
class TransferredPolicy:
    _run: Run
    _config: TransferConfig
    _residual: Residual
    _state: TransferState
    _notes: list[PyTree] = field(default_factory=list)  # The planner's, within an episode.

    @functools.cached_property
    def _agent(self) -> Agent:
        return Agent.of(self._run.trainer, self._run.state, self._run.config.adapt)

    def reset(self) -> None:
        """Start an episode. If adaptation kept a plan, that reads the episode's earlier steps."""
        self._notes.clear()

    @jax_defaults()
    def act(self, obs: ArrayLike, spent: ArrayLike = 0.0) -> np.ndarray:
        """The action for one observation, in the robot's units. `spent` is the episode's cost."""
        spec = self._residual.spec
        obs = np.asarray(obs, float)
        if obs.shape != spec.obs_shape or not np.isfinite(obs).all():
            raise InputError(f"obs must be {spec.obs_size} finite numbers, not {obs!r:.60}")
        obs = self._run.layout.from_origin(obs)
        spent = jnp.broadcast_to(jnp.float32(spent), (1, *spec.limit.shape))
        frozen = Frozen(self._agent, self._state.choice)
        notes, action = _frozen_act(frozen, *self._notes or [frozen.start(1)], obs[None], spent)
        self._notes[:] = [notes]
        action = jnp.clip(action + self._residual.act(self._state, obs[None]), -1, 1)[0]
        if choices := self._run.layout.action_choices:
            return np.array(choices[action.argmax()])
        low, high = self._run.control_range or spec.bounds
        return from_unit_range(action, (low, high))

    @jax_defaults()
    def evaluate(self, episodes: int = 100, *, seed: int = 0, backend: Backend = "auto") -> Results:
        """Fresh episodes of its task. The result has the shape of `results.json`."""
        evaluator = _open(self._run, self._config, backend)
        key = jax.random.wrap_key_data(evaluation_key(seed, episodes))
        keys = episode_keys(key, evaluator.tasks, 1, episodes)

        def score(env: Any, actor: Any, *inputs: Any) -> Any:
            return self._residual.score(env, *actor, *inputs)

        tasks = evaluator.task_set.take(np.reshape(evaluator.tasks, (1, 1, 1)))
        scores = evaluator.simulate("evaluate", score, (self._agent, self._state), tasks, keys=keys)
        return {
            **evaluator.heading,
            "step": int(self._state.step),
            "kept_step": int(self._state.kept.step),
            "start": self._config.start,
            "adaptation_cost": float(self._state.adaptation_cost),
            "learning_cost": float(self._state.learning_cost),
            "tasks": evaluator.rows(scores),
        }


@jax_defaults()
def load_transfer(path: PathLike, run: Run | None = None) -> TransferredPolicy:
    """Restore the last checkpoint of a `transfer_online` run.

    Args:
        path: The transfer's folder.
        run: The run that it began from, if that has moved.

    Returns:
        A policy with `act(obs, spent)`, in the robot's units, `reset()` for the start of each
        episode, and `evaluate(episodes)`.
    """
    stored = read_run(TransferConfig, path)
    run = run or load_run(stored.notes["run"])
    if run.fingerprint != stored.facts["run"]:
        raise InputError(f"{stored.folder.path} began from another run than {run.path}")
    residual = _residual(run, stored.config, stored.facts["horizon"])
    agent = Agent.of(run.trainer, run.state, run.config.adapt)

    def blank() -> TransferState:
        key = jax.random.key(0)
        if stored.config.start == "nothing":
            return residual.begin(key, None)
        rule = make_rule(agent, run.config.adapt, run.trainer.problem.limit)
        return residual.begin(key, decide(rule, rule.init(key)).kept)

    return TransferredPolicy(
        run,
        stored.config,
        residual,
        stored.restore(blank, read=functools.partial(_restore, run, stored.config, residual)),
    )
