"""The tasks of a job: a family's fixed ones, or ones drawn from it by a seed."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from costa_jax.config.schema import Config
from costa_jax.envs_mjx.env import Tasks, check_task
from costa_jax.envs_mjx.family import Family
from costa_jax.errors import InputError
from costa_jax.simulators.user import UserSimulator
from costa_jax.trees import PyTree

Definition = Family | UserSimulator  # A job's environment: a MuJoCo robot or a user's simulator.
Parameters = dict[str, Any]  # One task as JSON: its numbers, by their place in the pytree.
Drawn = Mapping[str, Sequence[Parameters]]  # Under "training" and "held_out", where drawn.
_HALVES = ("training", "held_out")


class Draw(NamedTuple):
    """How many training and held-out tasks to draw. None keeps the family's fixed ones."""

    training: int | None = None
    held_out: int | None = None
    seed: int = 0
    more: tuple[int, ...] = ()  # Held-out tasks that are trained on too.

    @classmethod
    def of(cls, config: Config) -> Self:
        words = config.more_tasks.split(",") if config.more_tasks else []
        if not all(word.strip().isdecimal() for word in words):
            raise InputError(f"more_tasks must be numbers, as in 3,4; not {config.more_tasks!r}")
        return cls(config.tasks, config.held_out_tasks, config.task_seed, tuple(map(int, words)))

    @property
    def label(self) -> str:
        """What folders' names end with, such as `-tasks8-draw0`. Fixed tasks have none."""
        counts = {"tasks": self.training, "held-out": self.held_out}
        label = "".join(f"-{name}{count}" for name, count in counts.items() if count is not None)
        return label and f"{label}-draw{self.seed}"


@dataclass(frozen=True, eq=False)
class TaskSet:
    """Tasks numbered from 0, with the held-out ones last."""

    family: Definition
    draw: Draw
    training: Sequence[PyTree]
    held_out: Sequence[PyTree]

    @classmethod
    def choose(cls, family: Definition, draw: Draw, recorded: Drawn | None = None) -> Self:
        """Tasks that were `recorded` are taken as they were, whatever `sample` gives today."""
        halves = {"training": family.tasks, "held_out": family.held_out}
        for half in _HALVES:
            if (count := getattr(draw, half)) is None:
                continue
            if isinstance(family, UserSimulator):
                raise InputError(
                    f"{family.name} cannot draw tasks; list them in its spec, "
                    "and leave out --tasks and --held-out-tasks"
                )
            known = [_restore(family, x) for x in (recorded or {}).get(half, ())[:count]]
            halves[half] = known + _sample(family, draw.seed, half, range(len(known), count))
        if not halves["training"]:
            raise InputError(f"{family.name} has no fixed tasks; set --tasks to draw some")
        return cls(family, draw, **halves)

    @property
    def training_tasks(self) -> list[int]:
        return list(range(len(self.training)))

    @property
    def held_out_tasks(self) -> list[int]:
        return [len(self.training) + index for index in range(len(self.held_out))]

    @property
    def trained(self) -> list[int]:
        """The tasks that a run has logs of, in the order of its contexts."""
        more = self.draw.more
        if len(set(more) & set(self.held_out_tasks)) < len(more):
            raise InputError(
                f"more_tasks takes each of {self.family.name}'s held-out tasks at most once, "
                f"which are {self.held_out_tasks}"
            )
        return [*self.training_tasks, *more]

    @property
    def drawn(self) -> Drawn:
        """What `choose` takes as `recorded`."""
        halves = [half for half in _HALVES if getattr(self.draw, half) is not None]
        return {half: [_describe(task) for task in getattr(self, half)] for half in halves}

    def check(self, number: int) -> int:
        return check_task(self.family.name, len(self.training) + len(self.held_out), number)

    def take(self, numbers: Sequence[int] | ArrayLike) -> Tasks:
        """The tasks with these numbers [...], as data [...] on the host."""
        rows = self.family.stack([*self.training, *self.held_out])
        return jax.tree.map(lambda column: column[np.asarray(numbers)], rows)

    def parameters(self, number: int) -> Parameters | None:
        """A drawn task's parameters, or None for a fixed task, which its number identifies."""
        if (index := number - len(self.training)) < 0:
            return None if self.draw.training is None else _describe(self.training[number])
        return None if self.draw.held_out is None else _describe(self.held_out[index])

    def identify(self, number: int) -> dict[str, Any]:
        """The entries that identify a task in datasets and results, besides its number."""
        if isinstance(self.family, UserSimulator):
            return {"keywords": self.family.keywords[number]}
        return {"parameters": parameters} if (parameters := self.parameters(number)) else {}


def logged_parameters(drawn: Drawn | None, draw: Draw, count: int) -> list[Parameters | None]:
    """What `TaskSet.parameters` is for each of a run's `count` logs, by what the run recorded."""
    training, held_out = ((drawn or {}).get(half) for half in _HALVES)
    first = count - len(draw.more)
    more = [held_out[task - first] if held_out else None for task in draw.more]
    return [*(training[task] if training else None for task in range(first)), *more]


def are_same(first: Parameters | None, second: Parameters | None) -> bool:
    """Whether two tasks are equal, up to the rounding in which devices differ."""
    if not isinstance(first, dict) or not isinstance(second, dict):
        return first == second
    return first.keys() == second.keys() and all(
        np.shape(first[name]) == np.shape(second[name])
        and np.allclose(first[name], second[name], rtol=1e-4, atol=1e-4)
        for name in first
    )


@functools.cache
def _sample(family: Family, seed: int, half: str, indices: range) -> list[PyTree]:
    """Draw tasks one at a time, so that not even their rounding depends on the count."""
    if indices and family.sample is None:
        raise InputError(
            f"{family.name} cannot draw tasks; define it as a Family with `sample`, "
            "or leave out --tasks and --held-out-tasks"
        )
    stream = _HALVES.index(half)
    tasks = [jax.device_get(_sample_one(family, np.uint32(seed), stream, x)) for x in indices]
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tasks)):
        raise InputError(f"{family.name}: sample gave a number that is not finite")
    return tasks


@functools.partial(jax.jit, static_argnums=0)
def _sample_one(family: Family, seed: ArrayLike, stream: ArrayLike, index: ArrayLike) -> PyTree:
    assert family.sample is not None
    key = jax.random.fold_in(jax.random.key(seed), stream)
    return family.sample(jax.random.fold_in(key, index))


def _named(task: PyTree) -> dict[str, PyTree]:
    leaves = jax.tree.leaves_with_path(task)
    return {jax.tree_util.keystr(at, simple=True, separator=".") or "task": x for at, x in leaves}


def _describe(task: PyTree) -> Parameters:
    return {name: np.asarray(leaf).tolist() for name, leaf in _named(task).items()}


def _restore(family: Family, parameters: Parameters) -> PyTree:
    shapes = _named(family.task_shape)
    then = {name: np.shape(value) for name, value in parameters.items()}
    now = {name: leaf.shape for name, leaf in shapes.items()}
    if then != now:
        raise InputError(f"the run's tasks have the shapes {then}, but {family.name}'s have {now}")
    leaves = [np.array(parameters[name], leaf.dtype) for name, leaf in shapes.items()]
    return jax.tree.unflatten(jax.tree.structure(family.task_shape), leaves)
