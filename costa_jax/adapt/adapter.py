"""Belief adaptation a step at a time, for a robot or an environment that we do not simulate."""

from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from costa_jax.adapt.agent import Agent
from costa_jax.adapt.belief_rule import Belief, BeliefRule
from costa_jax.config.requirements import configure
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.progress import notify
from costa_jax.runs.restored import Run


class Adapter:
    """Adapts a run to one hidden task by the belief rule.

    Alternate `act` and `observe`, and start a new episode whenever `observe` returns true. Once
    `done`, it acts with what it chose. Keywords replace the run's `adapt` settings, as in
    `cost_limit=10`.
    """

    def __init__(self, run: Run, **settings: Any) -> None:
        if run.config.method != "costa":
            raise InputError(f"an Adapter needs the cost models of costa, not {run.config.method}")
        config = configure(run.config, {"adapt": {"rule": "belief", **settings}}).adapt
        if config.rule != "belief":
            raise InputError(f"an Adapter follows the belief rule, not {config.rule!r}")
        self._obs_size = run.trainer.problem.obs_size
        self._limit = config.limit(run.trainer.problem.cost_limit)
        agent = Agent.of(run.trainer, run.state, config)
        self._rule = BeliefRule(agent, config, self._limit)
        self._belief = _start(self._rule)
        self._acted: tuple[np.ndarray, np.ndarray] | None = None
        self._episode_cost = 0.0

        # A robot cannot wait for the compiler in the middle of an episode.
        blank = np.zeros(self._obs_size, np.float32)
        step = _transition(blank, self._action(blank), 0, 0, blank, False)
        _observe(self._rule, self._belief, step)
        _verdict(self._rule, self._belief.record)

    @property
    def done(self) -> bool:
        """Adaptation is over."""
        return bool(self._belief.done)

    @property
    def found_safe(self) -> bool:
        """Some context has kept the limit in enough episodes. If not, it acts with a fallback."""
        return bool(_verdict(self._rule, self._belief.record)[1])

    @property
    def choice(self) -> dict[str, np.ndarray]:
        """The `context` and `boldness` that it acts with, as an exported policy takes them."""
        return jax.device_get(self._rule.choice(self._belief.attempt.candidate))._asdict()

    def act(self, obs: ArrayLike) -> np.ndarray:
        """The action, in [-1, 1]."""
        obs = _checked("obs", obs, (self._obs_size,))
        self._acted = obs, self._action(obs)
        return self._acted[1].copy()

    def observe(self, next_obs: ArrayLike, reward: float, cost: float, ended: bool) -> bool:
        """Take the outcome of the last action, and return whether to stop this episode.

        `ended` says that the episode terminated or reached its horizon. After adaptation too, an
        episode is stopped when its cost passes the limit.
        """
        if self._acted is None:
            raise InputError("observe needs the action that it follows; call act first")
        next_obs = _checked("next_obs", next_obs, (self._obs_size,))
        reward, cost = _checked("reward", reward, ()).item(), _checked("cost", cost, ()).item()
        if cost < 0:
            raise InputError(f"cost must not be negative, but is {cost}")
        step, self._acted = _transition(*self._acted, reward, cost, next_obs, ended), None
        self._episode_cost += cost
        if self.done:
            stop = ended or self._episode_cost > self._limit
        else:
            self._belief, stop = _observe(self._rule, self._belief, step)
            if self.done and not self.found_safe:
                notify("Warning: no context proved safe; acting with a fallback.")
        if stop:
            self._episode_cost = 0.0
        return bool(stop)

    def _action(self, obs: np.ndarray) -> np.ndarray:
        return np.asarray(_act(self._rule, self._belief, obs, np.float32(self._episode_cost)))


_start = jax.jit(BeliefRule.start)
_verdict = jax.jit(BeliefRule.verdict)


@jax.jit
def _act(rule: BeliefRule, belief: Belief, obs: Array, spent: Array) -> Array:
    return rule.agent.act(obs, rule.choice(belief.attempt.candidate), spent)


@jax.jit
def _observe(rule: BeliefRule, belief: Belief, step: Transition) -> tuple[Belief, Array]:
    belief, cut = rule.observe(belief, step)
    stop = cut | step.done
    return jax.lax.cond(stop, rule.end_episode, lambda same: same, belief), stop


def _transition(
    obs: np.ndarray, action: ArrayLike, reward: float, cost: float, after: np.ndarray, ended: bool
) -> Transition:
    numbers = np.float32(reward), np.float32(cost)
    return Transition(obs, np.asarray(action), *numbers, after, np.False_, np.bool(ended))


def _checked(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.array(value, np.float32)  # A copy, since a driver may reuse its buffer.
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numeric, not {value!r}") from error
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but is {array}")
    return array
