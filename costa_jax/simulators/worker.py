"""The process in which copies of a user's simulator step, as one Gymnasium vector environment.

It may run under another interpreter, back to Python 3.8 and Gymnasium 0.26. So it imports nothing
of this package, and its messages hold only Python's own types, with arrays as float32 bytes.
"""

from __future__ import annotations

import collections
import faulthandler
import inspect
import json
import pickle
import random
import runpy
import socket
import sys
import time
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

import gymnasium
import numpy as np
from gymnasium import spaces


class Refusal(Exception):
    """The simulator works, but not in a way that can be used."""


class Channel:
    def __init__(self, descriptor: int, pulse_seconds: float) -> None:
        end = socket.socket(fileno=descriptor)
        end.set_inheritable(False)  # A program that the simulator starts would hide its death.
        self._file = end.makefile("rwb")
        self._pulse_seconds = pulse_seconds
        self._last = time.monotonic()

    def receive(self) -> Any:
        message = pickle.load(self._file)
        self._last = time.monotonic()
        return message

    def send(self, kind: str, content: object = None) -> None:
        self._file.write(pickle.dumps((kind, content), protocol=4))
        self._file.flush()
        self._last = time.monotonic()

    def pulse(self) -> None:
        """Send a heartbeat between copies, so that many slow ones are not taken for a hang."""
        if time.monotonic() - self._last > self._pulse_seconds:
            self.send("alive")


class Slot(gymnasium.Env):
    """One row of a batch, which holds a copy of whichever task it was last given.

    A vector environment steps and restarts every copy, but here the rollout decides both. So a slot
    rests if it gets no seed or a NaN action, and it never ends: it observes the whole step, as
    [obs, reward, terminated, truncated, costs].
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._env: Any = None
        self._made: tuple[int, bool] | None = None
        self.wanted = (0, False)  # A task, and whether it must render.
        self.observation_space = spaces.Box(-np.inf, np.inf, (server.width,))
        self.action_space = spaces.Box(-np.inf, np.inf, (len(server.facts["low"]),))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        if seed is None:
            return self._rest(), {}
        if self._made != self.wanted:
            self.discard()
            self._env = self._server.make(*self.wanted)
            self._made = self.wanted
        seed_globally(seed)
        first = self._env.reset(seed=seed)
        if not (isinstance(first, tuple) and len(first) == 2):
            raise Refusal("its reset must give an observation and an info")
        return self._record(first[0], np.zeros(self._server.width - self._obs_size)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self._rest() if np.isnan(action[0]) else self._advance(action), 0.0, False, False, {}

    def picture(self) -> tuple[tuple[int, int], bytes]:
        pixels = np.asarray(self._env.render())
        if pixels.ndim != 3 or pixels.shape[2] < 3 or pixels.dtype != np.uint8:
            raise Refusal("its render gives no RGB picture")
        self._server.channel.pulse()
        return (pixels.shape[1], pixels.shape[0]), pixels[..., :3].tobytes()

    def discard(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = self._made = None

    @property
    def identity(self) -> int:
        return id(self._env.unwrapped)

    @property
    def _obs_size(self) -> int:
        return self._server.facts["obs_size"]

    def _rest(self) -> np.ndarray:
        return np.zeros(self._server.width, np.float32)

    def _advance(self, action: np.ndarray) -> np.ndarray:
        step = self._env.step(_as_taken(action, self._env.action_space))
        obs, reward, cost, terminated, truncated, info = six_values(step)
        costs = read_costs(cost, info, self._server.cost_names)
        return self._record(obs, [_number("reward", reward), terminated, truncated, *costs])

    def _record(self, obs: Any, rest: Any) -> np.ndarray:
        flat = spaces.flatten(self._env.observation_space, obs)
        if len(flat) != self._obs_size:
            raise Refusal(f"it observes {len(flat)} numbers, but its space has {self._obs_size}")
        record = np.concatenate([np.asarray(flat) - self._server.origin, rest]).astype(np.float32)
        if not np.isfinite(record).all():
            raise Refusal(f"task {self.wanted[0]} gave a number that is not finite")
        self._server.channel.pulse()
        return record


def _as_taken(action: np.ndarray, space: Any) -> Any:
    """A discrete action comes as a score for each choice."""
    if isinstance(space, spaces.Discrete):
        return int(space.start + action.argmax())
    action = np.clip(action.reshape(space.shape), space.low, space.high)
    return (action if space.dtype.kind == "f" else action.round()).astype(space.dtype)


def six_values(step: tuple[Any, ...]) -> tuple[Any, ...]:
    """A step as Safety-Gymnasium gives it, with the cost third. That is None if there is none."""
    if len(step) not in (5, 6):
        raise Refusal(f"its step gives {len(step)} values, and not Gymnasium's 5 or 6")
    return step if len(step) == 6 else (*step[:2], step[-1].get("cost"), *step[2:])


def read_costs(cost: Any, info: Mapping[str, Any], names: list[str]) -> list[float]:
    """A step's costs, none missing or negative. Several are in a dictionary, or in `info`."""
    if isinstance(cost, Mapping) and sorted(cost) != names:
        given = ", ".join(sorted(cost))
        raise Refusal(f"its costs are {given}, but cost_limit is for {', '.join(names) or 'one'}")
    named = cost if isinstance(cost, Mapping) else info
    costs = {name: named.get(name) for name in names} or {"cost": cost}
    for name, value in costs.items():
        if value is None:
            raise Refusal(f'a step gave no info["{name}"]; every step needs it, even if it is 0')
        if _number(name, value) < 0:
            raise Refusal(f"a step's {name} is {value}, but a cost must not be negative")
    return [_number(name, value) for name, value in costs.items()]


def _number(name: str, value: object) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise Refusal(f"a step's {name} must be one number, not {value!r}")
    return array.item()


def seed_globally(seed: int) -> None:
    """Some simulators, such as Bullet-Safety-Gym, ignore the seed that they are given."""
    np.random.seed(seed)
    random.seed(seed)


def _describe(env: Any) -> dict[str, Any]:
    """The observation size and action bounds, which all tasks must share."""
    observed = getattr(env, "observation_space", None)
    box = getattr(env, "action_space", None)
    if not isinstance(observed, spaces.Space):
        raise Refusal(f"make must give an environment with Gymnasium's spaces, not {env!r}")
    if not observed.is_np_flattenable:
        raise Refusal(f"it observes {observed}, which is not an array of fixed size")
    facts = {"obs_size": int(spaces.flatdim(observed)), "choices": None}
    if isinstance(box, spaces.Discrete):
        choices = list(range(box.start, box.start + box.n))
        return {**facts, "choices": choices, "low": [0.0] * box.n, "high": [1.0] * box.n}
    if not (isinstance(box, spaces.Box) and box.is_bounded()):
        raise Refusal(f"it acts in {box}, but only a Discrete or a bounded Box will do")
    low, high = (end.astype(float).ravel().tolist() for end in (box.low, box.high))
    return {**facts, "low": low, "high": high}


def _as_json(value: Any) -> Any:
    """A JSON form of a keyword. Not `repr`, whose addresses would differ in each process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (Mapping, Path)):
        return str(value) if isinstance(value, Path) else dict(value)
    return getattr(value, "__name__", type(value).__name__)


class Server:
    """One simulator's copies. Each public method is a request that the pool can send."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.file = ""
        self._slots: list[Slot] = []
        self._vector: Any = None
        self._held: Any = None
        self.origin = np.zeros(())

    def load(self, name: str, source: str | bytes, path: list[str] | None, names: list[str]) -> Any:
        """`source` is the file or a pickle. Only our own interpreter gets our `path`."""
        if path is None:
            sys.modules["costa_jax"] = types.SimpleNamespace(GymnasiumSpec=_Spec)  # type: ignore[assignment]
        else:
            sys.path[:] = path
        if isinstance(source, bytes):
            spec, registered = pickle.loads(source)
            gymnasium.registry.update(registered)
        else:
            self.file = source
            spec = _find_spec(name, source)
        self._make = spec.make
        self._tasks = [*spec.tasks, *spec.held_out]
        self.cost_names = names
        env = self._make(**self._tasks[0])
        self.facts = _describe(env)
        self.width = self.facts["obs_size"] + 3 + (len(names) or 1)
        rate = env.metadata.get("render_fps")
        horizon = getattr(env.spec, "max_episode_steps", None)
        own = {
            "horizon": horizon and int(horizon),
            "step_seconds": float(1 / rate if rate else getattr(env.unwrapped, "dt", 0.05)),
            "keywords": json.loads(json.dumps(self._tasks, default=_as_json), parse_constant=str),
            "layout": env.metadata.get("layout"),
        }
        env.close()
        return {**self.facts, **own}

    def make(self, task: int, renders: bool) -> Any:
        keywords = dict(self._tasks[task])
        if renders and _takes(self._make, "render_mode"):
            keywords["render_mode"] = "rgb_array"
        env = self._make(**keywords)
        if _describe(env) != self.facts:
            raise Refusal(f"task {task} has other observations or actions than task 0")
        if renders and env.render_mode != "rgb_array":  # Another mode may open a window.
            raise Refusal('make must take render_mode="rgb_array" and pass it on')
        return env

    def reset(self, seeds: list[int | None], tasks: list[int], renders: bool, origin: Any) -> bytes:
        self.origin = np.array(origin or 0.0)
        if self._vector is None or self._vector.num_envs != len(seeds):
            makers = [lambda row=row: self._slot(row) for row in range(len(seeds))]
            self._vector = gymnasium.vector.SyncVectorEnv(makers, copy=False)
        self._vector.set_attr("wanted", [(task, renders) for task in tasks])
        return self._vector.reset(seed=seeds)[0].tobytes()

    def step(self, actions: bytes) -> bytes:
        rows = np.frombuffer(actions, np.float32).reshape(self._vector.num_envs, -1)
        return self._vector.step(rows)[0].tobytes()

    def pictures(self) -> Any:
        return self._vector.call("picture")

    def hold(self, source: bytes, path: list[str]) -> None:
        """Take any pickled object, in place of a simulator. Only our own interpreter can."""
        sys.path[:] = path
        self._held = pickle.loads(source)

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of the object that it holds, or else of a spare copy of the first task."""
        if self._held is None:
            self._held = self.make(0, renders=False)
        return getattr(self._held, method)(*arguments)

    def reset_copy(self, row: int, task: int) -> int:
        """This, `step_copy` and `close` are the functions of `sharing.Copies`."""
        slot = self._slot(row)
        slot.wanted = (task, False)
        seed_globally(0)
        slot.reset(seed=row)
        return slot.identity

    def step_copy(self, row: int, action: list[float]) -> bytes:
        seed_globally(0)
        return self._slot(row).step(np.array(action, np.float32))[0].tobytes()

    def close(self) -> None:
        for slot in self._slots:
            slot.discard()

    def _slot(self, row: int) -> Slot:
        self._slots += [Slot(self) for _ in range(row + 1 - len(self._slots))]
        return self._slots[row]


class _Spec:
    """What stands for `GymnasiumSpec` under an interpreter that lacks this package."""

    def __init__(self, name: str, make: Any, tasks: Any, held_out: Any = (), **_: Any) -> None:
        self.name = name
        self.make = make
        self.tasks = tasks
        self.held_out = held_out


def _find_spec(name: str, file: str) -> Any:
    sys.path.append(str(Path(file).parent))
    kind = __import__("costa_jax").GymnasiumSpec
    for value in runpy.run_path(file).values():
        if isinstance(value, kind) and value.name == name:
            return value
    raise Refusal(f"{file} no longer defines it")


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except TypeError:
        return False
    return True


def serve(channel: Channel) -> None:
    servers: dict[int, Server] = collections.defaultdict(lambda: Server(channel))
    while True:
        try:
            number, request, arguments = channel.receive()
        except (EOFError, ConnectionError):
            for server in servers.values():
                server.close()
            return
        server = servers[number]
        try:
            channel.send("done", getattr(server, request)(*arguments))
        except Exception as error:  # The simulator is the user's, and may raise anything.
            # By name, since this script and the package's own modules have separate classes.
            if type(error).__name__ in ("Refusal", "InputError"):
                channel.send("refused", str(error))
                continue
            traceback.print_exc()
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f"line {x.lineno}: " for x in frames if x.filename == server.file]
            channel.send("raised", f"{''.join(lines[-1:])}{type(error).__name__}: {error}")


if __name__ == "__main__":
    faulthandler.enable()
    serve(Channel(int(sys.argv[2]), float(sys.argv[3])))
