"""Adaptation to a hidden task, a step at a time, with NumPy and onnxruntime alone.

    adapter = Adapter("run/export")
    action = adapter.act(obs)
    stop = adapter.observe(next_obs, reward, cost, ended)

`costa export` copies this file as it is, so it must run on Python 3.10 and import nothing from
costa-jax. The rule and the networks are not here: they are the pure functions that `_call` runs.
"""

import json
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FORMAT_VERSION = 1  # Of `adapter.json` and of saved adapters.
SHOWN_STEPS = 1000  # An episode's last, which a rule is shown. One length compiles once.
_ROUNDING = 1e-5  # In float32, ten costs of 0.1 sum to more than 1.
_LEAST_TOTAL = 1e-3

Arrays = dict[str, Any]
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
    """The rule's `attempt` or what it has `kept`. Only some rules have a plan."""
    names = (name for name in ("context", "boldness", "plan") if f"{which}_{name}" in memory)
    return {name: memory[f"{which}_{name}"] for name in names}


class Episode:
    """The episode that is running: its sums, and its last steps in a ring."""

    def __init__(self, blank: Arrays) -> None:
        self._ring = {name: np.zeros((SHOWN_STEPS, *x.shape), x.dtype) for name, x in blank.items()}
        self.time = 0
        self.earned = 0.0
        self.spent = np.zeros(blank["cost"].shape)
        self.awaits_outcome = False  # One was refused, and has not been given again.
        self.has_gap = False  # The robot went on without it, so the episode's cost is unknown.

    def hold(self, step: Arrays) -> None:
        """Write the next step. Until `advance`, another may replace it."""
        for name, rows in self._ring.items():
            rows[self.time % SHOWN_STEPS] = step[name]

    def advance(self, step: Arrays) -> None:
        self.awaits_outcome = False
        self.time += 1
        self.earned += float(step["reward"])
        self.spent = self.spent + step["cost"]

    def ending_with(self, step: Arrays) -> Arrays:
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
        }


class StepwiseAdapter:
    """The checks, cuts and confirmations around a rule. A subclass says how the rule runs."""

    _error: type[ValueError] = ValueError

    def __init__(self, about: Mapping[str, Any]) -> None:
        self._about = about
        self._cost_names = sorted(about.get("cost_limits", ()))
        each = [about["cost_limits"][name] for name in self._cost_names]
        self._limits = np.array(each or about["cost_limit"], float)
        self._blank = blank_step(about)
        # The rule's state and its decision.
        self._memory = self._call("start", {"seed": np.array(about["seed"], np.uint32)})
        self._tried: list[np.ndarray] = []  # Each attempt's choice, in one row.
        self._proved: list[bool] = []  # Whether each showed that choice to be safe.
        self._acted: Arrays | None = None
        self._episode = Episode(self._blank)

        # A robot cannot wait in the middle of an episode for a first call, which is slow.
        self._action(self._blank["obs"])
        self._call("act", self._acting(self._blank["obs"]))
        if "plan" in self._chosen:
            self._call("steer", self._acting(self._blank["obs"]) | self._chosen)
        self._call("observe", self._memory | self._blank)
        self._call("update", self._memory | self._episode.ending_with(self._blank))

    def _call(self, function: str, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def _warn(self, message: str) -> None:
        print(message, file=sys.stderr)

    @property
    def done(self) -> bool:
        """Adaptation is over."""
        return bool(self._memory["done"]) or len(self._tried) >= self._about["attempts"]

    @property
    def found_safe(self) -> bool:
        """What it keeps has met the limit in enough whole episodes. If not, that is a fallback.

        The rule's word is not enough: some keep a context that they never tried.
        """
        kept = self._row("kept")
        # The attempts may have run on another runtime, which rounds in its own way.
        alike = [np.allclose(tried, kept, rtol=1e-5, atol=1e-6) for tried in self._tried]
        trials = np.compress(alike, self._proved)
        enough = len(trials) >= self._about["confirmations"]
        return bool(self._memory["safe"] and trials.all() and enough)

    @property
    def stopped_short(self) -> bool:
        """Its attempts ran out before it had tried all that may be better than what it keeps."""
        return bool(self._memory["stopped_short"])

    @property
    def choice(self) -> dict[str, np.ndarray]:
        """The `context` and `boldness` that it acts with, as an exported policy takes them.

        While it `steers` there is a `plan` too, which only an adapter can follow.
        """
        choice = {name: x.copy() for name, x in self._chosen.items()}
        if not self.steers:
            choice.pop("plan", None)
        elif self.done:
            self._warn(
                "Warning: this choice is not safe without its plan; act through the adapter."
            )
        return choice

    @property
    def steers(self) -> bool:
        """It overrules the policy, which alone would not keep the limit or would return less."""
        return bool(np.any(self._chosen.get("plan", False)))

    @property
    def _chosen(self) -> Arrays:
        return chosen(self._memory, "kept" if self.done else "attempt")

    @property
    def action_range(self) -> np.ndarray | None:
        """The robot's controls [2, action] at the actions -1 and 1, if they are known."""
        ends = self._about["action_range"]
        return None if ends is None else np.array(ends)

    def act(self, obs: ArrayLike, *, robot_units: bool = False) -> np.ndarray:
        """The action, in [-1, 1], or with `robot_units` in `action_range`."""
        obs = self._checked("obs", obs, self._blank["obs"].shape)
        ends = self.action_range if robot_units else None
        if robot_units and ends is None:
            raise self._error(
                "this run does not record its robot's action range; scale [-1, 1] to it yourself"
            )
        action = self._action(obs)
        if not np.isfinite(action).all():
            raise self._error(
                f"the policy has no finite action for this obs, which reaches {abs(obs).max():g}"
            )
        self._acted = {"obs": obs, "action": action}
        self._episode.has_gap |= self._episode.awaits_outcome
        if ends is None:
            return action.copy()
        share = (np.clip(action, -1, 1).astype(float) + 1) / 2
        return ((1 - share) * ends[0] + share * ends[1]).astype(np.float32)

    def observe(self, next_obs: ArrayLike, reward: float, cost: Costs, ended: bool) -> bool:
        """Take the outcome of the last action, and return whether to stop this episode.

        Several costs come by name, or in the order of their sorted names. `ended` says that the
        episode terminated or reached its horizon. Whatever the rule, and after adaptation too, an
        episode is stopped when a cost passes its limit. An outcome that is refused can be given
        again; if it is not, its episode cannot show anything to be safe.
        """
        if self._acted is None:
            raise self._error("observe needs the action that it follows; call act first")
        episode = self._episode
        episode.awaits_outcome = True
        step = self._blank | self._acted | self._outcome(next_obs, reward, cost, ended)
        kept_limit = bool(np.all(within(episode.spent + step["cost"], self._limits)))
        stop = bool(ended) or not kept_limit
        if not self.done:
            memory, cut = self._learn("observe", self._memory, step)
            stop = stop or cut
            step["truncated"] = np.array(stop)
            episode.hold(step)
            if stop:
                memory, _ = self._learn("update", memory, episode.ending_with(step))
                whole = bool(ended) and not episode.has_gap
                self._tried.append(self._row("attempt"))
                self._proved.append(whole and kept_limit and not self._about["explores"])
            self._memory = memory
            self._warn_of_outcome()
        self._acted = None
        episode.advance(step)
        if stop:
            self._episode = Episode(self._blank)
        return stop

    def save(self, path: PathLike) -> None:
        """Write what it has learnt, between episodes. A kill leaves the old file or the new."""
        self._check_between_episodes("saved")
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        about = json.dumps({"format_version": FORMAT_VERSION, "identity": self._identity()})
        record: Arrays = {"about": about, "tried": self._tried, "proved": self._proved}
        partial = path.with_name(f".{path.name}.partial")
        try:
            with partial.open("wb") as file:
                np.savez(file, **self._memory, **record)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def restore(self, path: PathLike) -> None:
        """Go on from a file that either kind of adapter saved, for the same run and settings."""
        self._check_between_episodes("restored")
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                saved = dict(archive)
            about = json.loads(str(saved.pop("about")))
            version = about["format_version"]
        except OSError as error:
            raise self._error(f"cannot read {path}: {error.strerror}") from error
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise self._error(f"{path} is not a saved adapter, or is damaged") from error
        self._check_version(path, version)
        for name, ours in self._identity().items():
            if (theirs := about["identity"].get(name, ours)) != ours:
                raise self._error(f"{path} was saved for another {name}: {theirs}, not {ours}")
        saved.setdefault("stopped_short", np.array(False))  # Not every file of this format has it.
        if saved.keys() != {*self._memory, "tried", "proved"}:
            raise self._error(f"{path} holds the state of another rule")
        self._tried = list(saved.pop("tried"))
        self._proved = saved.pop("proved").tolist()
        self._memory = saved
        self._episode = Episode(self._blank)
        self._warn_of_outcome()

    def _identity(self) -> dict[str, Any]:
        """What must be the same for earlier attempts to count."""
        return self._about["identity"] | {"cost limit": self._limits.tolist()}

    def _acting(self, obs: np.ndarray) -> Arrays:
        choice = {name: x for name, x in self._chosen.items() if name != "plan"}
        return {"obs": obs, **choice, "spent": np.array(self._episode.spent, np.float32)}

    def _action(self, obs: np.ndarray) -> np.ndarray:
        if self.steers:  # A graph runs all its branches, so this one is apart.
            return self._call("steer", self._acting(obs) | self._chosen)["action"]
        if self.done or not self._about["explores"]:
            return self._call("act", self._acting(obs))["action"]
        # Unlike a `Generator`, it gives the same numbers in every version of NumPy.
        rng = np.random.RandomState([self._about["seed"], len(self._tried), self._episode.time])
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

    def _row(self, which: str) -> np.ndarray:
        return np.hstack(list(chosen(self._memory, which).values()))

    def _warn_of_outcome(self) -> None:
        if self.done and not self.found_safe:
            self._warn("Warning: no context proved safe; acting with a fallback.")
        if self.stopped_short:
            self._warn("Warning: the search stopped short; raise adapt.attempts to go on.")

    def _outcome(self, next_obs: Any, reward: Any, cost: Any, ended: Any) -> Arrays:
        if self._cost_names and isinstance(cost, Mapping):
            if set(cost) != set(self._cost_names):
                raise self._error(f"cost must have the names {self._cost_names}, not {list(cost)}")
            cost = [cost[name] for name in self._cost_names]
        given = {"next_obs": next_obs, "reward": reward, "cost": cost}
        step = {name: self._checked(name, x, self._blank[name].shape) for name, x in given.items()}
        if (step["cost"] < 0).any():
            raise self._error(f"cost must not be negative, but is {step['cost']}")
        if np.ndim(ended) or ended not in (True, False):
            raise self._error(f"ended must be True or False, not {ended!r}")
        return step | {"truncated": np.array(ended, bool)}

    def _checked(self, name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            array = np.array(value, np.float32)  # A copy, since a driver may reuse its buffer.
        except (TypeError, ValueError) as error:
            raise self._error(f"{name} must be numeric, not {value!r}") from error
        if array.shape != shape:
            raise self._error(f"{name} must have shape {shape}, not {array.shape}")
        if not np.isfinite(array).all():
            raise self._error(f"{name} must be finite, but is {array.tolist()}")
        return array

    def _check_between_episodes(self, verb: str) -> None:
        if self._episode.time or self._acted:
            raise self._error(
                f"an adapter is {verb} between episodes; wait until observe returns true"
            )

    def _check_version(self, path: PathLike, version: Any) -> None:
        if version != FORMAT_VERSION:
            raise self._error(f"{path} has format {version}; this adapter reads {FORMAT_VERSION}")


class Adapter(StepwiseAdapter):
    """The adapter that `costa export` wrote to a folder.

    Alternate `act` and `observe`, and start a new episode whenever `observe` returns true. Once
    `done`, it acts with what it chose. `cost_limit`, or for several costs `cost_limits` by name,
    replaces the exported limit.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        cost_limit: float | None = None,
        cost_limits: Mapping[str, float] | None = None,
    ) -> None:
        import onnxruntime  # The adapter of costa-jax itself does without it.

        path = Path(folder, "adapter", "adapter.json")
        if not path.is_file():
            raise ValueError(f"{folder} has no adapter; give the folder that `costa export` wrote")
        about = json.loads(path.read_bytes())
        self._check_version(path, about["format_version"])
        about |= _changed_limit(about, cost_limit, cost_limits)
        self._limit_inputs = limit_inputs(about)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Waking more takes longer than these graphs do.
        self._sessions = {}
        for name in about["functions"]:
            session = onnxruntime.InferenceSession(
                path.with_name(f"{name}.onnx"), options, providers=["CPUExecutionProvider"]
            )
            takes = [x.name for x in session.get_inputs()]
            self._sessions[name] = session, takes, [x.name for x in session.get_outputs()]
        super().__init__(about)

    def _call(self, function: str, inputs: Arrays) -> Arrays:
        session, takes, gives = self._sessions[function]
        inputs = inputs | self._limit_inputs
        results = session.run(None, {name: inputs[name] for name in takes})
        # A graph cannot have an input and an output of one name.
        return {name.removeprefix("new_"): x for name, x in zip(gives, results, strict=True)}


def within(cost: Any, limit: Any) -> Any:
    """As in `costa_jax.datasets.limit`, and so is `_changed_limit`. Tests keep them equal."""
    return cost <= limit * (1 + _ROUNDING)


def limit_inputs(about: Mapping[str, Any]) -> Arrays:
    """The limit is an input of the graphs, so that it can change without a new export."""
    each = [limit for _, limit in sorted(about.get("cost_limits", {}).items())]
    inputs = {"cost_limit": about["cost_limit"]} | ({"cost_limits": each} if each else {})
    return {name: np.array(x, np.float32) for name, x in inputs.items()}


def _changed_limit(about: Mapping[str, Any], one: Any, several: Any) -> dict[str, Any]:
    """A rule sees several costs as one, whose limit moves as the one that is tightened most."""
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


def _checked_limit(limit: Any) -> float:
    number = np.asarray(limit)
    if number.dtype.kind not in "iuf" or number.ndim or not 0 <= number < 1e30:
        raise ValueError(f"a cost limit must be a finite number from 0, not {limit!r}")
    return float(number)
