"""The loop of a transfer. Whatever tests safe and returns more replaces the kept behaviour.

adapt several times over, and test each result
in each round:
    explore with the latest behaviour
    train the run further, on its logs and on every episode of this task so far
    test the levels of this task's own context
    if none is safe, adapt again with the new run, and end unless that does better
"""

import dataclasses
import math
import operator
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.rule import Rule, decide
from costa_jax.config.requirements import configure
from costa_jax.config.schema import Config
from costa_jax.datasets.storage import Log, write_log
from costa_jax.datasets.transition import AnyArray, Transition, concatenate
from costa_jax.errors import InputError
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.runs import going_on
from costa_jax.runs.companion import Row, keys_at
from costa_jax.runs.memory import check_fits
from costa_jax.runs.offline import plan_runs, train_runs
from costa_jax.runs.restored import Run, load_run
from costa_jax.simulators.logs import read_logs, training_files
from costa_jax.simulators.registry import tasks_of
from costa_jax.simulators.tasks import Draw
from costa_jax.transfer.config import TransferConfig
from costa_jax.transfer.practice import Practice

_NOISE = 0.1


class Behaviour(NamedTuple):
    round: AnyArray  # The round whose run acts. At 0 it is the run that the transfer began from.
    choice: Choice
    safe: AnyArray
    mean_return: AnyArray

    def beats(self, other: "Behaviour") -> bool:
        return bool(self.safe and (not other.safe or self.mean_return > other.mean_return))


class TransferState(NamedTuple):
    step: AnyArray
    untaught: AnyArray  # Episodes that no run has learned from yet.
    adapted: Choice  # [trial]; what adaptation alone came to.
    latest: Behaviour
    kept: Behaviour
    adaptation_cost: AnyArray
    learning_cost: AnyArray  # Of every episode since.
    worst_cost: AnyArray  # Of any one episode.

    @classmethod
    def blank(cls, rule: Rule, trials: int) -> "TransferState":
        shapes = jax.eval_shape(lambda: decide(rule, rule.init(jax.random.key(0))).kept)
        choice = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        adapted = jax.tree.map(lambda x: np.stack([x] * trials), choice)
        none = Behaviour(np.int32(0), choice, np.bool(False), np.float32(0))
        return cls(np.int32(0), np.int32(0), adapted, none, none, *np.zeros(3, np.float32))


def run_of(source: Run, folder: Path, round: AnyArray) -> Run:
    return load_run(folder / f"round{round}") if round else source


@dataclass(frozen=True)
class Rounds:
    evaluator: Evaluator  # Of the source run, with the one task. It films, to record attempts.
    config: TransferConfig
    data: Path
    folder: Path

    def check(self) -> None:
        """Refuse what would otherwise fail only after the first episodes."""
        floats = 4 * self.total_steps * self.evaluator.env.spec.obs_size
        check_fits(floats, "this transfer", "--steps or --episodes-per-iteration")
        for path in self._logged_files.values():
            if not path.is_file():
                raise InputError(
                    f"a transfer trains on the run's logs too, but {path} is missing; set --data"
                )

    @property
    def steps_each(self) -> int:
        return self._episodes_each * self.evaluator.env.spec.horizon

    @property
    def total_steps(self) -> int:
        return math.ceil(self.config.steps / self.steps_each) * self.steps_each

    def advance(self, state: TransferState) -> tuple[TransferState, Row]:
        """One round. If it is interrupted, it is played again from its start."""
        number, task = int(state.step) // self.steps_each + 1, self.config.task
        explore_key, trial_key = keys_at(jax.random.key(self.config.seed), number, 2)
        run, practice = run_of(self.evaluator.run, self.folder, number - 1), Practice()
        if number == 1:
            adapted, first = self._adapt(practice, run, 0)
            cost = np.float32(sum(practice.costs))
            state = state._replace(adapted=adapted, latest=first, kept=first, adaptation_cost=cost)
        adapting = len(practice.costs)
        if (lacking := self._episodes_each - adapting - state.untaught) > 0:
            choice = jax.tree.map(lambda x: x[None], state.latest.choice)
            keys = jax.random.split(explore_key, lacking)
            practice.play(self._evaluator(run), choice, keys, self.config.initial_std or _NOISE)

        earlier, taught = self._earlier(number), len(practice.costs)
        run = self._trained(run, number, self._write(number, earlier + practice.steps))
        context = np.asarray(run.contexts[tasks_of(run.config).trained.index(task)])
        level = practice.best_level(self._evaluator(run), context, trial_key)
        no_plan = jax.tree.map(np.zeros_like, state.kept.choice.plan)
        choice = Choice(context, np.float32(level.boldness), no_plan)
        latest = Behaviour(np.int32(number), choice, np.bool(True), np.float32(level.mean_return))
        if level.verdict != "safe":
            latest = self._adapt(practice, run, number)[1]
        self._write(number, earlier + practice.steps)
        self._episodes(number - 2).unlink(missing_ok=True)

        goes_on = level.verdict == "safe" or latest.beats(state.kept) or not state.kept.safe
        state = state._replace(
            step=np.int32(number * self.steps_each if goes_on else self.total_steps),
            untaught=np.int32(len(practice.costs) - taught),
            latest=latest,
            kept=latest if latest.beats(state.kept) else state.kept,
            learning_cost=state.learning_cost + np.float32(sum(practice.costs[adapting:])),
            worst_cost=np.float32(max(state.worst_cost, *practice.costs)),
        )
        return state, {
            "return": latest.mean_return,
            "cost": float(np.mean(practice.costs)),
            "episodes": len(practice.costs),
            "adapted_again": level.verdict != "safe",
            "kept_step": state.kept.round * self.steps_each,
        }

    def _adapt(self, practice: Practice, run: Run, number: int) -> tuple[Choice, Behaviour]:
        """Each trial's choice, and the safe one that returns most or else the cheapest."""
        evaluator = self._evaluator(run)
        # Another seed, or the test would replay the starts that the run has learned from.
        config = dataclasses.replace(evaluator.config, seed=(self.config.seed + number) % 2**32)
        tested = practice.adapt(dataclasses.replace(evaluator, config=config), self.config.trials)
        earned = np.array([x.mean_return or 0 for x in tested.monitors], np.float32)
        if tested.found_safe.any():
            best = np.where(tested.found_safe, earned, -np.inf).argmax()
        else:
            best = np.argmin(tested.test_cost / np.maximum(tested.test_episodes, 1))
        choices = tested.adaptation.kept
        choice = jax.tree.map(operator.itemgetter(best), choices)
        return choices, Behaviour(np.int32(number), choice, tested.found_safe[best], earned[best])

    def _evaluator(self, run: Run) -> Evaluator:
        return dataclasses.replace(self.evaluator, run=run)

    @property
    def _episodes_each(self) -> int:
        return self.config.episodes_each(self.evaluator.env.spec.horizon)

    def _trained(self, run: Run, number: int, episodes: Path) -> Run:
        config, out = self._run_config, self.folder / f"round{number}"
        if out.exists():  # It is of an interrupted round, whose episodes are gone.
            shutil.rmtree(out)
        numbers = tasks_of(config).trained
        start = None if going_on.obstacle(run, len(numbers)) else run
        plans, _ = plan_runs(config, self.data, out, start=start)
        files = self._logged_files | {self.config.task: episodes}
        return train_runs(plans, [files[task] for task in numbers])[0]

    @property
    def _run_config(self) -> Config:
        config, task = self.evaluator.config, self.config.task
        settings: dict[str, Any] = {"steps_share": None}
        if task not in self.evaluator.task_set.trained:
            settings["more_tasks"] = ",".join(map(str, [*Draw.of(config).more, task]))
        if self.config.learning_rate is not None:
            section = "cpq" if config.learner == "cpq" else "in_sample"
            settings[f"{section}.learning_rate"] = self.config.learning_rate
        return configure(config, settings)

    @property
    def _logged_files(self) -> dict[int, Path]:
        config, tasks = self.evaluator.config, self.evaluator.task_set
        files = training_files(self.data, config.env, Draw.of(config))
        return dict(zip(tasks.trained, files, strict=True))

    def _episodes(self, number: int) -> Path:
        return self.folder / f"episodes{number}.npz"

    def _earlier(self, number: int) -> list[Transition]:
        """The last round's episodes or, at first, any logs that the run had of this task."""
        run, task = self.evaluator.run, self.config.task
        path = self._episodes(number - 1) if number > 1 else self._logged_files.get(task)
        layout = run.layout if run.layout.obs_origin else None
        drawn = [self.evaluator.task_set.parameters(task)]
        return [read_logs([path], run.config.env, drawn, layout)[0].steps] if path else []

    def _write(self, number: int, steps: list[Transition]) -> Path:
        run, task = self.evaluator.run, self.config.task
        facts = {
            "action_range": run.control_range,
            "cost_names": run.limit.names,
            "cost_window": run.limit.window,
            **run.layout.document(),
            **self.evaluator.task_set.identify(task),
        }
        provenance = {name: x for name, x in facts.items() if x} | {"task": task, "rows": "trusted"}
        write_log(path := self._episodes(number), Log(concatenate(steps), provenance))
        return path
