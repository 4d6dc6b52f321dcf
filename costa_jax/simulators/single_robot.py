"""One robot as pure functions of NumPy arrays, which can be pickled and called after a fork."""

import dataclasses
import functools
import multiprocessing
import os
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import cloudpickle
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.env import Spec, Tasks
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.state import PhysicsState
from costa_jax.simulators import jax_would_hang
from costa_jax.simulators.processes import LONG_TIMEOUT, Workers
from costa_jax.simulators.registry import get_family, shared
from costa_jax.trees import PyTree

State = list[np.ndarray]  # The leaves of a batch of one.


class Facts(NamedTuple):
    spec: Spec
    step_seconds: float
    positions: int
    velocities: int


class SingleRobot:
    """A picklable proxy for `_Functions`. In a forked worker they run in a fresh CPU process."""

    def __init__(self, family: Family, backend: Backend) -> None:
        self._family = family
        self._backend = backend

    def call(self, method: str, *arguments: Any) -> Any:
        # Any accelerator is the parent's: a child would find it locked, or its memory taken.
        is_child = multiprocessing.parent_process() is not None
        if jax_would_hang() or (is_child and jax.config.values["jax_platforms"] != "cpu"):
            return _in_a_fresh_process(self._family, self._backend, os.getpid())(method, *arguments)
        return getattr(shared(_Functions, self._family, self._backend), method)(*arguments)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a user's family too, since the process that loads it may not have run its file."""
        family = self._family
        if family.name in ENVIRONMENT_NAMES:
            return _unpickle, (family.name, self._backend)
        # `replace` drops their cached properties.
        bare = dataclasses.replace(family, robot=dataclasses.replace(family.robot))
        return _unpickle, (cloudpickle.dumps(bare), self._backend)


@functools.cache
def _unpickle(family: str | bytes, backend: Backend) -> SingleRobot:
    return SingleRobot(
        get_family(family) if isinstance(family, str) else pickle.loads(family), backend
    )


class _Functions:
    def __init__(self, family: Family, backend: Backend) -> None:
        self._env = env = shared(RobotEnv, family, backend, False, None)
        self._structure = jax.tree.structure(jax.eval_shape(self._first, np.uint32(0), 0))

        def step(state: State, action: np.ndarray, task: ArrayLike) -> PyTree:
            before = jax.tree.unflatten(self._structure, state)
            after, outcome = env.step(before, action[None], self._tasks(task), np.array([True]))
            return self._seen(after), [x[0] for x in outcome[:4]]

        def place(qpos: np.ndarray, qvel: np.ndarray, task: ArrayLike) -> PyTree:
            return self._seen(env.place(qpos[None], qvel[None], self._tasks(task)))

        self.reset = _on_host(lambda seed, task: self._seen(self._first(seed, task)))
        self._step = _on_host(step)
        self.place = _on_host(place)

    def step(self, *arguments: Any) -> Any:
        with self._env.running():
            return self._step(*arguments)

    def facts(self) -> Facts:
        env = self._env
        return Facts(env.spec, env.step_seconds, env.model.nq, env.model.nv)

    def draw(self, state: State, size: tuple[int, int]) -> np.ndarray:
        return np.array(self._env.draw(jax.tree.unflatten(self._structure, state)).resize(size))

    def _tasks(self, task: ArrayLike) -> Tasks:
        return self._env.tasks(jax.numpy.reshape(task, 1))

    def _first(self, seed: ArrayLike, task: ArrayLike) -> PhysicsState:
        return self._env.reset(jax.random.key(seed)[None], self._tasks(task))

    def _seen(self, state: PhysicsState) -> tuple[State, Array]:
        return jax.tree.leaves(state), self._env.observe(state)[0]


def _on_host(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    compiled = jax.jit(function)
    return lambda *arguments: jax.tree.map(np.array, compiled(*arguments))


@functools.cache
def _in_a_fresh_process(family: Family, backend: Backend, _pid: int) -> Callable[..., Any]:
    """Not by `multiprocessing`, with which a vector environment's workers may not start one."""
    workers = Workers(LONG_TIMEOUT, JAX_PLATFORMS="cpu")
    name, robot = family.name, SingleRobot(family, backend)

    def call(*arguments: Any) -> Any:
        with workers.lock:
            (worker,) = workers.hire(1)
            if not worker.loaded:
                workers.call(name, {worker: (0, "hold", pickle.dumps(robot), workers.path)})
                worker.loaded.add(0)
            return workers.call(name, {worker: (0, "call", "call", *arguments)})[0]

    return call
