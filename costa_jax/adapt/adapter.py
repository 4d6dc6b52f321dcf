"""Adaptation a step at a time, for a robot or an environment that we do not simulate."""

from collections import deque
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.rule import Decision, Episode, Rule, act, decide, make_rule
from costa_jax.config.plugins import RULES
from costa_jax.config.requirements import configure
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.progress import notify
from costa_jax.runs.restored import Run

_SHOWN_STEPS = 1000  # An episode's last, which a rule is shown. One length compiles once.


class Adapter:
    """Adapts a run to one hidden task, by the belief rule unless it is told another.

    Alternate `act` and `observe`, and start a new episode whenever `observe` returns true. Once
    `done`, it acts with what it chose. Keywords replace the run's `adapt` settings, as in
    `cost_limit=10`.
    """

    def __init__(self, run: Run, **settings: Any) -> None:
        if run.config.method == "costa" and run.config.adapt.rule in RULES.built_in:
            settings = {"rule": "belief", **settings}
        config = configure(run.config, {"adapt": settings}).adapt
        problem = run.trainer.problem
        agent = Agent.of(run.trainer, run.state, config)
        self._obs_size = problem.obs_size
        self._limit = agent.limit.total
        self._confirmations = config.confirmations
        self._rule = jax.device_put(make_rule(agent, config, problem.limit))
        rule_key, self._key = jax.random.split(jax.random.key(run.config.seed))
        self._state, self._decision = _start(self._rule, rule_key)
        self._attempts: list[tuple[Choice, bool]] = []  # With whether each proved it safe.
        self._acted: tuple[np.ndarray, np.ndarray] | None = None
        self._done = bool(self._decision.done) or not self._rule.attempts
        self._start_episode()

        # A robot cannot wait for the compiler in the middle of an episode.
        obs = np.zeros(self._obs_size, np.float32)
        step = _transition(obs, self._action(obs), 0, 0, obs, False)
        _observe(self._rule, self._state, step)
        _update(self._rule, self._state, _episode([step], 0, 0))
        _act_kept(self._rule, self._decision, obs, np.float32(0))

    @property
    def done(self) -> bool:
        """Adaptation is over."""
        return self._done

    @property
    def found_safe(self) -> bool:
        """What it keeps has met the limit in enough whole episodes. If not, that is a fallback.

        The rule's word is not enough: some keep a context that they never tried.
        """
        kept = self._decision.kept
        trials = [safe for tried, safe in self._attempts if all(map(np.array_equal, tried, kept))]
        return bool(self._decision.safe) and all(trials) and len(trials) >= self._confirmations

    @property
    def choice(self) -> dict[str, np.ndarray]:
        """The `context` and `boldness` that it acts with, as an exported policy takes them."""
        choice = self._decision.kept if self.done else self._decision.attempt
        return jax.device_get(choice)._asdict()

    def act(self, obs: ArrayLike) -> np.ndarray:
        """The action, in [-1, 1]."""
        obs = _checked("obs", obs, (self._obs_size,))
        self._acted = obs, self._action(obs)
        return self._acted[1].copy()

    def observe(self, next_obs: ArrayLike, reward: float, cost: float, ended: bool) -> bool:
        """Take the outcome of the last action, and return whether to stop this episode.

        `ended` says that the episode terminated or reached its horizon. Whatever the rule, and
        after adaptation too, an episode is stopped when its cost passes the limit.
        """
        if self._acted is None:
            raise InputError("observe needs the action that it follows; call act first")
        next_obs = _checked("next_obs", next_obs, (self._obs_size,))
        reward = _checked("reward", reward, ()).item()
        cost = _checked("cost", cost, ()).item()
        if cost < 0:
            raise InputError(f"cost must not be negative, but is {cost}")
        step = _transition(*self._acted, reward, cost, next_obs, ended)
        self._acted = None
        self._time += 1
        self._earned += reward
        self._spent += cost
        stop = ended or self._spent > self._limit
        if not self.done:
            self._state, cut = _observe(self._rule, self._state, step)
            stop = stop or bool(cut)
            self._steps.append(step._replace(truncated=np.bool(stop)))
            if stop:
                self._end_attempt(whole=ended)
        if stop:
            self._start_episode()
        return bool(stop)

    def _start_episode(self) -> None:
        self._steps: deque[Transition] = deque(maxlen=_SHOWN_STEPS)
        self._time = 0
        self._earned = 0.0
        self._spent = 0.0

    def _end_attempt(self, whole: bool) -> None:
        safe = whole and self._spent <= self._limit and not self._rule.explores
        self._attempts.append((jax.device_get(self._decision.attempt), safe))
        episode = _episode(list(self._steps), self._earned, self._spent)
        self._state, self._decision = _update(self._rule, self._state, episode)
        self._done = bool(self._decision.done) or len(self._attempts) >= self._rule.attempts
        if self.done and not self.found_safe:
            notify("Warning: no context proved safe; acting with a fallback.")

    def _action(self, obs: np.ndarray) -> np.ndarray:
        inputs = self._rule, self._decision, obs, np.float32(self._spent)
        if self.done:
            return np.asarray(_act_kept(*inputs))
        return np.asarray(_act(*inputs, self._key, len(self._attempts), self._time))


@jax.jit
def _start(rule: Rule, key: Array) -> tuple[Any, Decision]:
    state = rule.init(key)
    return state, decide(rule, state)


@jax.jit
def _act(
    rule: Rule, decision: Decision, obs: Array, spent: Array, key: Array, turn: Array, time: Array
) -> Array:
    keys = jax.random.fold_in(key, turn)[None]
    choice, obs, spent = jax.tree.map(lambda x: x[None], (decision.attempt, obs, spent))
    return act(rule, choice, keys, obs, time, spent)[0]


@jax.jit
def _act_kept(rule: Rule, decision: Decision, obs: Array, spent: Array) -> Array:
    return rule.agent.act(obs, decision.kept, spent)


@jax.jit
def _observe(rule: Rule, state: Any, step: Transition) -> tuple[Any, Array]:
    return rule.observe(state, step)


@jax.jit
def _update(rule: Rule, state: Any, episode: Episode) -> tuple[Any, Decision]:
    state = rule.update(state, episode)
    return state, decide(rule, state)


def _episode(steps: list[Transition], reward: float, cost: float) -> Episode:
    def padded(*rows: np.ndarray) -> np.ndarray:
        return np.stack([*rows, *[np.zeros_like(rows[0])] * (_SHOWN_STEPS - len(rows))])

    valid = np.arange(_SHOWN_STEPS) < len(steps)
    return Episode(Transition(*map(padded, *steps)), valid, np.float32(reward), np.float32(cost))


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
