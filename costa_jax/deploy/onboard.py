"""Adaptation to a hidden task, a step at a time, with NumPy and onnxruntime alone.

    adapter = Adapter("run/export")
    action = adapter.act(obs)
    stop = adapter.observe(next_obs, reward, cost, ended)

`costa export` joins this file with those that it imports, so all must run on Python 3.10
without JAX. The rule and the networks are not here: they are the pure functions that `_call` runs.
"""

import json
import os
import sys
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from costa_jax.adapt.monitor import Monitor, returns_little
from costa_jax.constraints.wording import Wording
from costa_jax.deploy.observations import Observation, Observations, checked
from costa_jax.deploy.recording import Recording
from costa_jax.deploy.saved import (
    FORMAT_VERSION,
    Saved,
    for_another_planner,
    read_saved,
    write_saved,
)
from costa_jax.verdict import Criterion, Ending, Verdict, within

SHOWN_STEPS = 1000  # A rule sees this many of an episode's last steps. One length compiles once.
_LEAST_TOTAL = 1e-3
_CRASH_COST = 1e12  # The cost that a rule sees for a crash, which breaks any limit.

Arrays = dict[str, Any]
Backup = Callable[[Any], ArrayLike] | ArrayLike
Costs = ArrayLike | Mapping[str, float]
PathLike = str | os.PathLike[str]


def blank_step(about: Mapping[str, Any]) -> Arrays:
    obs = np.zeros(about["obs_size"], np.float32)
    several = about.get("cost_limits")
    return {
        "obs": obs,
        "action": np.zeros(about["action_size"], np.float32),
        "reward": np.zeros((), np.float32),
        "cost": np.zeros(len(several) if several else (), np.float32),
        "next_obs": obs,
        "terminated": np.zeros((), bool),
        "truncated": np.zeros((), bool),
    }


def chosen(memory: Arrays, which: str) -> Arrays:
    """The choice that `which` names: "attempt", "kept" or "fallback". Only some have a plan."""
    names = (name for name in ("context", "boldness", "plan") if f"{which}_{name}" in memory)
    return {name: memory[f"{which}_{name}"] for name in names}


def first_recall(about: Mapping[str, Any]) -> Arrays:
    """The planner's memory and step count, as they are when it takes over."""
    return {
        "recall": np.zeros(about["recall_size"] or 0, np.float32),
        "time": np.zeros((), np.int32),
    }


class Episode:
    """The running episode: its sums, and its last steps in a ring buffer."""

    def __init__(self, blank: Arrays) -> None:
        self._ring = {name: np.zeros((SHOWN_STEPS, *x.shape), x.dtype) for name, x in blank.items()}
        self.time = 0
        self.earned = 0.0
        self.spent = np.zeros(blank["cost"].shape)
        self.worst = self.spent  # The most that has counted against the limit.
        self.has_gap = False  # A step went unobserved, or was not the policy's.

    def hold(self, step: Arrays) -> None:
        """Write the next step. Until `advance`, another may replace it."""
        for name, rows in self._ring.items():
            rows[self.time % SHOWN_STEPS] = step[name]

    def advance(self, step: Arrays) -> None:
        self.time += 1
        self.earned += float(step["reward"])
        self.spent = self.spent + step["cost"]

    def ending_with(self, step: Arrays, crashed: bool) -> Arrays:
        """What a rule is shown, if this step is the last."""
        self.hold(step)
        length = self.time + 1
        steps = self._ring
        if length > SHOWN_STEPS:
            steps = {name: np.roll(rows, -length, axis=0) for name, rows in steps.items()}
        return steps | {
            "valid": np.arange(SHOWN_STEPS) < length,
            "total_reward": np.array(self.earned + float(step["reward"]), np.float32),
            "total_cost": np.array(self.spent + step["cost"], np.float32),
            "crashed": np.array(crashed, bool),
        }


class StepwiseAdapter:
    """The checks, cuts and tests around a rule. A subclass says how the rule runs."""

    _error: type[ValueError] = ValueError

    def __init__(
        self, about: Mapping[str, Any], backup: Backup | None, can_stop: bool, record: bool
    ) -> None:
        self._about = about
        self._backup = backup
        # Where the limit is a rate, the total cost as it stood at each of the last steps.
        self._window: deque[Any] = deque([0.0], maxlen=about.get("cost_window", 0))
        self._can_stop = can_stop and not self._window
        self._choices: list[float] | None = about.get("action_choices")
        self._recording = Recording(about) if record else None
        self._follows = True  # No step has gone unobserved since the last that was.
        self._fallback: Arrays | None = None  # What acts for the rest of an episode that was cut.
        self._fallback_crashed = False
        self._recall = first_recall(about)
        self._cost_names = sorted(about.get("cost_limits", ()))
        each = [about["cost_limits"][name] for name in self._cost_names]
        self._limits = np.array(each or about["cost_limit"], float)
        self._ending = Ending(*about["ending"])
        self._observations = Observations(about, self._error)
        self._blank = blank_step(about)
        self._monitor = Monitor(Criterion(self._limits, about["risk"]))
        self._acted: Arrays | None = None
        self._episode = Episode(self._blank)
        self._memory: Arrays = {}  # The rule's state and its decision.
        self._attempts = self._ended_early = 0
        self._search()
        self._move_on()

        # Warm up every function, since a robot cannot wait for a slow first call mid-episode.
        acting = self._acting(self._blank["obs"])
        self._call("act", acting)
        if about["explores"]:
            self._call("explore", acting | {"noise": self._blank["action"]})
        if "plan" in self._chosen:
            self._call("steer", acting | self._chosen | self._recall)
        if about["retries"]:
            choice = {x: acting[x] for x in ("context", "boldness")}
            self._call("reject", self._memory | choice | {"steered": np.array(False)})
        self._call("observe", self._memory | self._blank)
        self._call("update", self._memory | self._episode.ending_with(self._blank, False))
        self._call("conclude", self._memory)

    def _call(self, function: str, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def _warn(self, message: str) -> None:
        print(message, file=sys.stderr)

    @property
    def settled(self) -> bool:
        """Whether the search is over. It then keeps to one behaviour while that is tested."""
        return self._monitor.kept is not None

    @property
    def done(self) -> bool:
        """Whether the behaviour proved safe, or none could. Later episodes can undo this."""
        return self._monitor.done or (self.settled and self._backup_rests)

    @property
    def verdict(self) -> Verdict:
        """The verdict on the behaviour that it settled on: "safe", "unsafe" or "unproven"."""
        return "unproven" if self._backup_rests else self._monitor.verdict

    @property
    def found_safe(self) -> bool:
        """Whether the verdict is "safe". If it is `done` without that, it acts with a fallback."""
        return self.verdict == "safe"

    @property
    def returns_little(self) -> bool:
        """Whether its mean return is next to nothing, beside the logs' best safe episodes."""
        mean = self._monitor.mean_return
        return mean is not None and returns_little(mean, self._about["return_range"])

    @property
    def ended_early(self) -> int:
        """How many episodes crashed, or were too short to count as whole."""
        return self._ended_early

    @property
    def stopped_short(self) -> bool:
        """Whether its attempts ran out before it had tried every choice that may be better."""
        return bool(self._memory["stopped_short"])

    @property
    def choice(self) -> dict[str, np.ndarray]:
        """The `context` and `boldness` that it acts with, as an exported policy takes them."""
        if self.steers:
            raise self._error(
                "the adapter steers, and the policy alone would act otherwise and may be unsafe; "
                "act through the adapter"
            )
        return {name: self._chosen[name].copy() for name in ("context", "boldness")}

    @property
    def steers(self) -> bool:
        """Whether its planner acts, since the policy alone would break the limit or return less."""
        return bool(np.any(self._chosen.get("plan", False)))

    @property
    def falls_back(self) -> bool:
        """Whether this episode was cut and could not stop, so that the fallback now acts."""
        return self._fallback is not None

    @property
    def between_episodes(self) -> bool:
        """Whether it can `save` and `write_log` now."""
        return not (self._episode.time or self._acted)

    @property
    def believes(self) -> str | None:
        """What it has inferred, such as "costs when z is above 2.4". Only `infer` says."""
        believed = self._call("conclude", self._memory).get("believed")
        return None if believed is None else Wording(self._about).belief(believed)

    @property
    def _chosen(self) -> Arrays:
        return self._fallback or chosen(self._memory, "kept" if self.settled else "attempt")

    @property
    def _backup_rests(self) -> bool:
        """Whether the rule has come to its fallback, and the user has one."""
        rests = self._memory.get("kept_rests" if self.settled else "attempt_rests", False)
        return self._backup is not None and bool(rests)

    @property
    def action_range(self) -> np.ndarray | None:
        """The robot's controls [2, action] at the actions -1 and 1, if they are known."""
        ends = self._about["action_range"]
        return None if ends is None else np.array(ends)

    @property
    def obs_names(self) -> list[str] | None:
        """What the logs call each entry of an observation, if they have names."""
        return self._about.get("obs_names")

    @property
    def action_names(self) -> list[str] | None:
        """What the logs call each entry of an action, if they have names."""
        return self._about.get("action_names")

    def act(self, obs: Observation, *, robot_units: bool = False) -> Any:
        """Choose the next action.

        Args:
            obs: A vector [obs], or a dictionary by the names of the logs' columns.
            robot_units: Give the action in `action_range`, and not in [-1, 1].

        Returns:
            The action [action], or a discrete one's choice.
        """
        given = obs if isinstance(obs, Mapping) else self._observations.vector("obs", obs)
        obs = self._observations.read("obs", given)
        ends = self.action_range if robot_units else None
        if robot_units and ends is None:
            raise self._error(
                "this run does not record its robot's action range; scale [-1, 1] to it yourself"
            )
        episode = self._episode
        far = self._observations.describe_far(obs)
        falls_back = self._fallback or self._backup_rests or (self.done and not self.found_safe)
        if far and self._backup is None:
            raise self._error(f"{far}; check the sensor, or give the adapter a backup")
        backs_up = self._backup is not None and bool(far or falls_back)
        if not backs_up:
            action = self._action(obs)
        else:
            backup = self._backup(given) if callable(self._backup) else self._backup
            controls, action = self._read_backup(backup, ends)
            self._recall = first_recall(self._about)
        if not np.isfinite(action).all():
            raise self._error(
                f"the policy has no finite action for this obs, which reaches {abs(obs).max():g}"
            )
        self._follows &= self._acted is None
        episode.has_gap |= self._acted is not None or backs_up
        self._acted = {"obs": self._observations.tamed(obs), "action": action.astype(np.float32)}
        if backs_up:
            return controls
        if self._choices:
            return self._choices[action.argmax()]
        if ends is None:
            return action.copy()
        share = (np.clip(action, -1, 1).astype(float) + 1) / 2
        return ((1 - share) * ends[0] + share * ends[1]).astype(np.float32)

    def _read_backup(self, given: Any, ends: np.ndarray | None) -> tuple[Any, np.ndarray]:
        """The backup's action as the user takes it, and in [-1, 1]."""
        if self._choices:
            if np.ndim(given) or given not in self._choices:
                raise self._error(f"the backup's action must be in {self._choices}, not {given!r}")
            return given, 2.0 * np.equal(self._choices, given) - 1
        own = self._checked("the backup's action", given, self._action_shape)
        return own, own if ends is None else 2 * (own - ends[0]) / (ends[1] - ends[0]) - 1

    def observe(
        self,
        next_obs: Observation,
        reward: float,
        cost: Costs,
        ended: bool,
        crashed: bool | None = None,
    ) -> bool:
        """Take the outcome of the last action. An outcome that is refused can be given again.

        Args:
            next_obs: The next observation, in a form that `act` takes.
            reward: The step's reward.
            cost: The step's cost. Several come by name, or in the order of their sorted names.
            ended: Whether the episode terminated or reached its horizon.
            crashed: True ends the episode as a violation. By default, an episode has crashed if it
                ends sooner, or at a higher cost, than the logs' good ones do.

        Returns:
            Whether to stop this episode. It is true once a cost has passed its limit. Without
            `can_stop`, or under a cost window, it is true only when the episode has `ended`.
        """
        if self._acted is None:
            raise self._error("observe needs the action that it follows; call act first")
        episode = self._episode
        step = self._blank | self._acted | self._outcome(next_obs, reward, cost)
        told = crashed is not None and self._truth("crashed", crashed)
        ended = self._truth("ended", ended) or told
        length = episode.time + 1
        terminated = told or (crashed is None and ended and length < self._ending.most_steps)
        if crashed is None:
            crashed = ended and self._ending.is_crash(length, step["cost"].sum())
        runs_on = bool(self._window) and not ended
        ended |= runs_on and length >= self._ending.most_steps
        # A free step is not to blame for a window that earlier behaviours have filled.
        spent = np.maximum(episode.worst, (step["cost"] > 0) * self._spent(step["cost"]))
        cut = ended or not np.all(within(spent, self._limits))
        behaviour = self._behaviour()
        if not (self.settled or self._fallback):
            cut = self._show(step, ended, cut, bool(crashed), told)
        self._acted = None
        episode.advance(step)
        episode.worst = spent
        if self._window:
            self._window.append(self._window[-1] + step["cost"].astype(float))
        is_short = ended and length < self._ending.least_steps
        self._ended_early += bool(crashed or is_short)
        if self._fallback:
            self._fallback_crashed |= bool(crashed)
        elif cut:
            whole = ended and not is_short and not episode.has_gap
            self._monitor.record(behaviour, spent, crashed, episode.earned, whole)
            if not (runs_on and ended):
                self._recall = first_recall(self._about)
            fallback = None if ended or self._can_stop else self._conclude_fallback()
            self._move_on()
            self._fallback = fallback
        stop = ended or (cut and self._can_stop)
        if self._recording:
            ends = {"terminated": np.array(terminated), "truncated": np.array(stop > terminated)}
            self._recording.add(step | ends, self._follows)
        self._follows = True
        if stop:
            self._episode, self._fallback = Episode(self._blank), None
        if stop and not runs_on:
            self._recall = first_recall(self._about)
            self._window = deque([0.0], self._window.maxlen)
        return stop and not runs_on

    def _spent(self, more: ArrayLike = 0.0) -> np.ndarray:
        """What counts against the limit, with a next step that costs so much `more`."""
        if not self._window:
            return self._episode.spent + more
        return 0 * self._episode.spent + self._window[-1] - self._window[0] + more

    def _conclude_fallback(self) -> Arrays:
        fallback = chosen(self._call("conclude", self._memory), "fallback")
        if self._fallback_crashed:  # Its policy alone is then left.
            fallback.pop("plan", None)
        return fallback

    def _show(self, step: Arrays, ended: bool, cut: bool, crashed: bool, told: bool) -> bool:
        """Let the rule learn from a step, and say whether its attempt is over."""
        shown = step | {"truncated": np.array(ended)}
        if told:
            shown["cost"] = np.full_like(step["cost"], _CRASH_COST)
        memory, cuts = self._learn("observe", self._memory, shown)
        shown["truncated"] = np.array(cut or cuts)
        self._episode.hold(shown)
        if cut or cuts:
            memory, _ = self._learn("update", memory, self._episode.ending_with(shown, crashed))
            self._attempts += 1
        self._memory = memory
        return cut or cuts

    def save(self, path: PathLike) -> None:
        """Write what it has learnt, between episodes. A kill leaves the old file or the new.

        Args:
            path: The file. Only an earlier saved adapter is replaced.
        """
        self._check_between_episodes("saved")
        counts = self._attempts, self._ended_early
        saved = Saved(self._identity(), self._memory, self._monitor.document(), *counts)
        write_saved(Path(path), saved, self._error)

    def write_log(self, path: PathLike) -> None:
        """Write the steps that it has recorded since the last log, between episodes.

        Args:
            path: A new `.npz` file, which `costa data import` takes.
        """
        if self._recording is None:
            raise self._error("nothing was recorded; make the adapter with record=True")
        self._check_between_episodes("logged")
        self._recording.write(Path(path), self._error)

    def restore(self, path: PathLike) -> None:
        """Go on from a saved adapter, between episodes.

        Args:
            path: A file that either kind of adapter saved, for the same run, limits and settings.
        """
        self._check_between_episodes("restored")
        monitor = Monitor(Criterion(self._limits, self._about["risk"]))
        saved = read_saved(Path(path), monitor, self._error)
        for name, ours in self._identity().items():
            if (theirs := saved.identity.get(name, ours)) != ours:
                raise self._error(f"{path} was saved for another {name}: {theirs}, not {ours}")
        if _shapes(saved.memory) != _shapes(self._memory):
            if saved.identity.get("adapt.rule") != "infer":
                raise self._error(f"{path} holds the state of another rule")
            fresh = self._call("start", {"seed": np.array(self._about["seed"], np.uint32)})
            saved = for_another_planner(saved, fresh, monitor)
        self._memory, self._monitor = saved.memory, monitor
        self._attempts, self._ended_early = saved.attempts, saved.ended_early
        self._episode = Episode(self._blank)
        self._move_on(announce=True)  # The file may have been saved under another risk.

    def _search(self) -> None:
        """Restart the rule's search, avoiding the choices that have failed their tests."""
        seed = (self._about["seed"] + self._monitor.tests) % 2**32
        self._memory = self._call("start", {"seed": np.array(seed, np.uint32)})
        self._attempts = 0
        for barred in self._monitor.barred() if self._about["retries"] else ():
            choice = dict(zip(("context", "boldness", "steered"), barred, strict=True))
            self._memory = self._call("reject", self._memory | choice)

    def _move_on(self, announce: bool = False) -> None:
        """Between episodes: settle, judge, and adapt again if need be."""
        monitor = self._monitor
        was_done, was_safe = self.done, self.found_safe
        while self.settled or self._memory["done"] or self._attempts >= self._about["attempts"]:
            if not self.settled:
                monitor.settle(self._behaviour("kept"))
            if not monitor.review(self._about["retries"] and bool(self._memory["safe"])):
                break
            self._search()
        if was_safe and not self.found_safe:
            self._warn("Warning: the behaviour is no longer known to be safe.")
        if self.done and (announce or not was_done):
            self._warn_of_outcome()

    def _identity(self) -> dict[str, Any]:
        """What must be the same for earlier attempts to count."""
        return self._about["identity"] | {"cost limit": self._limits.tolist()}

    def _acting(self, obs: np.ndarray) -> Arrays:
        choice = {name: x for name, x in self._chosen.items() if name != "plan"}
        return {"obs": obs, **choice, "spent": np.array(self._spent(), np.float32)}

    def _action(self, obs: np.ndarray) -> np.ndarray:
        if self.steers:
            planned = self._call("steer", self._acting(obs) | self._chosen | self._recall)
            self._recall = {"recall": planned["recall"], "time": np.array(self._recall["time"] + 1)}
            return planned["action"]
        if self._recall["time"]:  # A plan acted last, in a plant that runs on.
            self._recall = first_recall(self._about)
        if self.settled or self._fallback or not self._about["explores"]:
            return self._call("act", self._acting(obs))["action"]
        # Unlike a `Generator`, `RandomState` gives the same numbers in every version of NumPy.
        moment = len(self._monitor.episodes), self._episode.time
        rng = np.random.RandomState([self._about["seed"], *moment])
        noise = rng.standard_normal(self._about["action_size"]).astype(np.float32)
        return self._call("explore", self._acting(obs) | {"noise": noise})["action"]

    def _learn(self, function: str, memory: Arrays, shown: Arrays) -> tuple[Arrays, bool]:
        """The memory after a step or an episode, and whether the rule cuts the episode."""
        results = self._call(function, memory | shown)
        if results.pop("spoilt"):
            raise self._error(
                "this outcome makes the rule's numbers NaN; next_obs reaches "
                f"{abs(shown['next_obs']).max():g}"
            )
        cut = bool(results.pop("cut", False))
        return memory | results, cut

    def _behaviour(self, which: str | None = None) -> np.ndarray:
        choice = self._chosen if which is None else chosen(self._memory, which)
        return np.hstack([choice["context"], choice["boldness"], np.sum(choice.get("plan", 0.0))])

    @property
    def _action_shape(self) -> tuple[int, ...]:
        return self._blank["action"].shape

    def _warn_of_outcome(self) -> None:
        if not self.found_safe:
            self._warn(f"Warning: no behaviour proved safe; the fallback is {self.verdict}.")
        if not self.found_safe and self._ended_early:
            self._warn(
                f"{self._ended_early} episodes ended early. The logs' good ones have at least "
                f"{self._ending.least_steps} steps; for shorter ones, set least_steps."
            )
        if self.returns_little:
            self._warn(
                f"Warning: it returns {self._monitor.mean_return:.4g}, next to nothing beside the "
                f"{self._about['return_range'][1]:.4g} of the logs' best safe episodes."
            )
        if self.stopped_short:
            self._warn("Warning: the search stopped short; raise adapt.attempts to go on.")

    def _outcome(self, next_obs: Observation, reward: float, cost: Any) -> Arrays:
        if self._cost_names and isinstance(cost, Mapping):
            if set(cost) != set(self._cost_names):
                raise self._error(f"cost must have the names {self._cost_names}, not {list(cost)}")
            cost = [cost[name] for name in self._cost_names]
        next_obs = self._observations.read("next_obs", next_obs)
        given = {"reward": reward, "cost": cost}
        step = {name: self._checked(name, x, self._blank[name].shape) for name, x in given.items()}
        if (step["cost"] < 0).any():
            raise self._error(f"cost must not be negative, but is {step['cost']}")
        return step | {"next_obs": self._observations.tamed(next_obs)}

    def _truth(self, name: str, value: Any) -> bool:
        if np.ndim(value) or value not in (True, False):
            raise self._error(f"{name} must be True or False, not {value!r}")
        return bool(value)

    def _checked(self, name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        return checked(name, value, shape, np.float32, self._error)

    def _check_between_episodes(self, verb: str) -> None:
        if not self.between_episodes:
            raise self._error(
                f"an adapter is {verb} between episodes; wait until observe returns true, "
                "or `between_episodes` is"
            )


class Adapter(StepwiseAdapter):
    """The adapter that `costa export` wrote to a folder. It needs NumPy and onnxruntime alone.

    Alternate `act` and `observe`, and start a new episode whenever `observe` returns true. It has
    `settled` after a few episodes, and is `done` once that behaviour has its verdict.

    Args:
        folder: The export's folder.
        cost_limit: An episode's cost limit. This and the next three default to the exported values.
        cost_limits: The limits of several costs, by name.
        risk: The largest share of a safe behaviour's episodes that may violate, from 0.001 to 0.5.
        least_steps: An episode that ends in fewer steps has crashed.
        backup: Your own fallback: an action, or a function `backup(obs)` that gives one, in the
            units that `act` was asked for. It also acts where an observation is far outside the
            logs, which is otherwise an error.
        can_stop: If false, `observe` never asks to stop early. The fallback takes over instead.
        record: Keep every step in memory, for `write_log`.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        cost_limit: float | None = None,
        cost_limits: Mapping[str, float] | None = None,
        risk: float | None = None,
        least_steps: int | None = None,
        backup: Backup | None = None,
        can_stop: bool = True,
        record: bool = False,
    ) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when onnxruntime loads.
        import onnxruntime  # The adapter of costa-jax itself does without it.

        onnxruntime.disable_telemetry_events()  # In case the program had loaded it already.
        path = Path(folder, "adapter", "adapter.json")
        if not path.is_file():
            raise ValueError(f"{folder} has no adapter; give the folder that `costa export` wrote")
        about = json.loads(path.read_bytes())
        if (version := about["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}; use the costa_adapter.py beside it")
        if risk is not None and not 0.001 <= risk <= 0.5:
            raise ValueError(f"risk must be from 0.001 to 0.5, not {risk!r}")
        if least_steps is not None and not least_steps >= 1:
            raise ValueError(f"least_steps must be at least 1, not {least_steps!r}")
        about["risk"] = risk or about["risk"]
        about["ending"] = Ending(*about["ending"]).at_least(least_steps)
        about |= _changed_limit(about, cost_limit, cost_limits)
        self._limit_inputs = limit_inputs(about)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Waking more takes longer than these graphs do.
        options.log_severity_level = 3  # It warns of each optimisation that it skips.
        self._sessions = {}
        for name in about["functions"]:
            session = onnxruntime.InferenceSession(
                path.with_name(f"{name}.onnx"), options, providers=["CPUExecutionProvider"]
            )
            takes = [x.name for x in session.get_inputs()]
            self._sessions[name] = session, takes, [x.name for x in session.get_outputs()]
        super().__init__(about, backup, can_stop, record)

    def _call(self, function: str, inputs: Arrays) -> Arrays:
        session, takes, gives = self._sessions[function]
        inputs = inputs | self._limit_inputs
        results = session.run(None, {name: inputs[name] for name in takes})
        # A graph cannot have an input and an output of one name.
        return {name.removeprefix("new_"): x for name, x in zip(gives, results, strict=True)}


def _shapes(memory: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in memory.items()}


def limit_inputs(about: Mapping[str, Any]) -> Arrays:
    """The limit is an input of the graphs, so that it can change without a new export."""
    each = [limit for _, limit in sorted(about.get("cost_limits", {}).items())]
    inputs = {"cost_limit": about["cost_limit"]} | ({"cost_limits": each} if each else {})
    return {name: np.array(x, np.float32) for name, x in inputs.items()}


def _changed_limit(
    about: Mapping[str, Any], one: float | None, several: Mapping[str, float] | None
) -> dict[str, Any]:
    """The description's new limits. The total of several moves as in `Limit.changed`."""
    if "cost_limits" not in about:
        if several is not None:
            raise ValueError("there is one cost here; set cost_limit, not cost_limits")
        return {} if one is None else {"cost_limit": _checked_limit(one)}
    each = about["cost_limits"]
    several = {} if several is None else several
    if one is not None or not (isinstance(several, Mapping) and set(several) <= set(each)):
        raise ValueError(f"there are several costs; set them as in cost_limits={each}")
    each = each | {name: _checked_limit(limit) for name, limit in several.items()}
    trained = about["training_limit"]
    ratios = [each[name] / old for name, old in trained["cost_limits"].items() if old]
    total = max(trained["cost_limit"] * min(ratios, default=1), _LEAST_TOTAL)
    return {"cost_limit": total, "cost_limits": each}


def _checked_limit(limit: float) -> float:
    number = np.asarray(limit)
    if number.dtype.kind not in "iuf" or number.ndim or not 0 <= number < 1e30:
        raise ValueError(f"a cost limit must be a finite number from 0, not {limit!r}")
    return float(number)
