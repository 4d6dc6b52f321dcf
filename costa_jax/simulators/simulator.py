"""A `GymnasiumSpec` at work: what a job asks of it, and its `Env`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from costa_jax.datasets.limit import Limit
from costa_jax.envs_mjx.env import Marks, Outcome, Tasks
from costa_jax.errors import InputError
from costa_jax.simulators.gymnasium_spec import GymnasiumSpec
from costa_jax.simulators.host import Host, from_unit_range, seeds_of
from costa_jax.simulators.pool import Pool
from costa_jax.simulators.processes import Workers
from costa_jax.simulators.sharing import Copies, check_independent
from costa_jax.simulators.user import UserEnv, UserSimulator
from costa_jax.trees import PyTree, where_rows

_COPIES_PER_CORE = 16


class Simulator(UserSimulator):
    """A running `GymnasiumSpec`. Making one tries every task."""

    def __init__(
        self, spec: GymnasiumSpec, file: Path | None = None, workers: Workers | None = None
    ) -> None:
        spec.check()
        super().__init__(spec)
        self.pool = Pool(spec, file, workers)
        facts = self.pool.facts
        self.keywords, self.obs_size = facts["keywords"], facts["obs_size"]
        self.action_range = np.array([facts["low"], facts["high"]])
        self.action_choices = facts["choices"]
        self.step_seconds = facts["step_seconds"]
        self.set_horizon(spec.horizon or facts["horizon"])
        for task in self.tasks + self.held_out:
            self.pool.reset([0], [task], renders=False)
            self.tried_step = self.pool.step(self.action_range.mean(axis=0, keepdims=True))
        check_independent(self.name, self._copies(), self.horizon)

    def _copies(self) -> Copies:
        """Copies of the first task and the last, in case a task's keywords are kept globally."""
        ask = self.pool.ask_first
        tasks = (0, len(self.keywords) - 1)

        def step(row: int, value: float) -> tuple[np.ndarray, bool]:
            action = from_unit_range(value, tuple(self.action_range)).tolist()
            record = np.frombuffer(ask("step_copy", row, action), np.float32)
            return record, bool(record[self.obs_size + 1 : self.obs_size + 3].any())

        return Copies(lambda row: ask("reset_copy", row, tasks[row]), step, lambda: ask("close"))

    @property
    def env_class(self) -> type[UserEnv]:
        return SimulatorEnv

    def close(self) -> None:
        self.pool.close()


class SimulatorEnv(UserEnv):
    """Its state is the last observation. The workers hold the rest, so one batch runs at a time."""

    backend = "gymnasium"
    on_one_device = True
    family: Simulator

    def __init__(self, simulator: Simulator, *arguments: Any, **keywords: Any) -> None:
        super().__init__(simulator, *arguments, **keywords)
        self.at_once = _COPIES_PER_CORE * simulator.pool.cores
        self._pool = simulator.pool
        self._host = Host()

    def reset(self, keys: Array, tasks: Tasks) -> Array:
        blank = jnp.zeros((len(keys), self.family.obs_size))
        return self.restart(blank, keys, tasks, jnp.ones(len(keys), bool))

    def restart(self, state: Array, keys: Array, tasks: Tasks, rows: Array) -> Array:
        def reset_some(obs: np.ndarray, inputs: np.ndarray) -> None:
            seeds, numbers = inputs.tolist()
            chosen = [None if seed < 0 else seed for seed in seeds]
            numbers = list(map(self.spec.check_task, numbers))
            records = self._pool.reset(chosen, numbers, self._renders, self._origin)
            obs[...] = records[:, : obs.shape[1]]

        inputs = jnp.stack([jnp.where(rows, seeds_of(keys), -1), tasks])
        return where_rows(rows, self._host.fill(reset_some, state, inputs), state)

    def observe(self, state: Array) -> PyTree:
        return state

    def step(
        self, state: Array, action: Array, tasks: Tasks, active: Array
    ) -> tuple[Array, Outcome]:
        """Once the simulator has failed, episodes end at an infinite cost until `check` raises."""
        limit: Limit = self.spec.limit
        size = self.family.obs_size
        # Each array that goes to the host or back costs a transfer, so there is one each way.
        blank = jnp.zeros((len(active), 1 + size + 3 + (len(limit.each) or 1)))
        inputs = jnp.column_stack([active, action])
        stepped, obs, flags, cost = jnp.split(
            self._host.fill(self._step_all, blank, inputs), [1, 1 + size, 4 + size], axis=1
        )
        reward, terminated, truncated = flags.T
        failed = active & (stepped[:, 0] == 0)
        cost = jnp.where(failed[:, None], jnp.inf, cost).reshape(-1, *limit.shape)
        marks = Marks(jnp.zeros_like(active), obs[:, np.arange(2) % size], active.astype(int))
        outcome = Outcome(reward, cost, failed | (terminated > 0), failed, truncated > 0, marks)
        return where_rows(active, obs, state), outcome

    def _step_all(self, records: np.ndarray, inputs: np.ndarray) -> None:
        active = inputs[:, :1] > 0
        if not np.isfinite(inputs).all(where=active):
            raise InputError(f"the policy gave {self.spec.name} an action that is not finite")
        actions = inputs[:, 1:]
        if not self.family.action_choices:  # Clipped scores would tie.
            actions = from_unit_range(actions, self._bounds)
        records[:, 1:] = self._pool.step(np.where(active, actions, np.nan))
        records[:, 0] = 1

    def pictures(self, state: Array) -> list[Image.Image]:
        self.check()
        return self._pool.pictures()

    def check(self) -> None:
        self._host.check()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._pool.workers.lock:
            try:
                yield
                self.check()
            except BaseException:  # After Ctrl-C, compiled code would play its episodes out.
                self._pool.workers.hang_up()
                with suppress(InputError):
                    self.check()
                self._pool.close()
                raise
