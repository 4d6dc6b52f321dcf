"""A user's simulator in pure JAX, as a file describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class JaxSpec:
    """A simulator in pure JAX, with its tasks. It steps on the device, inside compiled rollouts.

    A task is a dictionary of numbers, and all tasks have the same keys.

    Attributes:
        name: The name of its datasets and runs.
        env: An `Env`, or an environment of gymnax, Brax or MuJoCo Playground that does not reset
            itself. An `Env` is given the tasks, and has costs of its own.
        tasks: The training tasks.
        cost: For another library's environment, `cost(task, state, action, next_state)` gives a
            boolean or a number from 0, or a dictionary of several. It takes one of that library's
            states and actions, without a batch axis.
        held_out: The held-out tasks.
        params: For gymnax, `params(task)` gives the environment's parameters. By default, its own.
        cost_limit: An episode's cost limit, or a dictionary of limits for several costs.
        cost_window: If set, the limit holds for any so many steps in a row.
        horizon: The most steps in an episode. By default, the environment's own time limit.
    """

    name: str
    env: Any
    tasks: Sequence[Mapping[str, Any]]
    cost: Callable[..., Any] | None = None
    _: KW_ONLY
    held_out: Sequence[Mapping[str, Any]] = ()
    params: Callable[[Mapping[str, Any]], Any] | None = None
    cost_limit: float | Mapping[str, float] = 25.0
    cost_window: int | None = None
    horizon: int | None = None
