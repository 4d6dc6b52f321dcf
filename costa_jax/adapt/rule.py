"""The contract of an adaptation rule."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.constraint import Constraint
from costa_jax.adapt.evidence import told
from costa_jax.adapt.planner import Memory
from costa_jax.config.plugins import RULES, STAGES
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.errors import InputError
from costa_jax.trees import PyTree
from costa_jax.verdict import ANY_ENDING, Ending

UNREAD_SETTINGS = (
    *("trials", "episodes", "curve_episodes", "parallel_episodes", "cost_limits"),
    *("risk", "candidates", "least_steps"),
)
_NOISE_STREAM = 2**31  # Keeps the noise apart from the keys that the start state splits off.


class Episode(NamedTuple):
    """One attempt, as a rule sees it."""

    steps: Transition  # [time], with padding at the end.
    valid: AnyArray  # [time]
    total_reward: AnyArray
    total_cost: AnyArray  # One number, to compare with the rule's `cost_limit`.
    crashed: AnyArray = False


class Decision(NamedTuple):
    """What a rule makes of its attempts so far.

    Attributes:
        attempt: The choice to try next.
        kept: The choice to keep, if adaptation ended now.
        safe: Whether the attempts behind `kept` met the limit. A test of it gives the verdict.
        done: Whether to stop. Otherwise adaptation ends after `adapt.attempts` episodes.
        stopped_short: Whether it stopped with choices untried that might have been better.
    """

    attempt: Choice
    kept: Choice
    safe: AnyArray = False
    done: AnyArray = False
    stopped_short: AnyArray = False


class Rule(struct.PyTreeNode):
    """Adapts to one hidden task. Supply `init`, `update` and `decide`, as pure functions.

    The simulator maps them over thousands of adaptations, and `Adapter` calls them a step at a
    time. A rule learns of the task only through the steps that it is shown.

    Attributes:
        needs: The names of the stages that it reads through `agent.trained`. Set it on the class.
        explores: Whether its attempts act with noise. Set it on the class.
        agent: The trained agent.
        settings: The config's `adapt` section.
        limit: The cost limit to keep. `limit.is_kept(costs)` tests an episode's summed costs.
        training_limit: The cost limit that training used.
        ending: How good episodes end, by which a crash is told.
    """

    REQUIRED: ClassVar = ("init", "update", "decide")
    needs: ClassVar[tuple[str, ...]] = ()
    explores: ClassVar[bool] = False
    updates_branch: ClassVar[bool] = False  # If so, a CPU loops over `update` in place of `vmap`.

    agent: Agent
    settings: AdaptConfig
    limit: Limit
    training_limit: float
    ending: Ending = struct.field(pytree_node=False, default=ANY_ENDING)

    @classmethod
    def serving(cls, agent: Agent) -> type["Rule"]:
        """The class that serves this `agent`: itself, unless that lacks a model that it needs."""
        return cls

    def init(self, key: Array) -> PyTree:
        """Start an adaptation.

        Args:
            key: A random key.

        Returns:
            The state before any attempt: any pytree of arrays.
        """
        raise NotImplementedError

    def observe(self, state: PyTree, step: Transition) -> tuple[PyTree, Array]:
        """Learn from one step. By default it does nothing.

        Args:
            state: The rule's state.
            step: One transition, in the environment's units.

        Returns:
            The next state, and whether to cut the episode here.
        """
        return state, jnp.bool(False)

    def update(self, state: PyTree, episode: Episode) -> PyTree:
        """Learn from an episode that has ended or was cut.

        Args:
            state: The rule's state.
            episode: It has padded `steps` [time], `valid` [time], `total_reward`, `total_cost`
                and `crashed`.

        Returns:
            The next state.
        """
        raise NotImplementedError

    def decide(self, state: PyTree) -> Decision:
        """Choose what to try next and what to keep.

        Args:
            state: The rule's state.

        Returns:
            The decision.
        """
        raise NotImplementedError

    def reject(self, state: PyTree, choice: Choice) -> PyTree:
        """Avoid a choice that has failed its test. A rule that defines this may search again.

        Args:
            state: The first state of the new search.
            choice: The choice that failed.

        Returns:
            The state to start from.
        """
        return state

    @property
    def learns_from_rejection(self) -> bool:
        """Whether it defines `reject`. Otherwise a second search would only repeat the first."""
        return type(self).reject is not Rule.reject

    def log_odds(self, state: PyTree) -> Array | None:
        """Log-odds [task] by `state` that the hidden task is each training task, or None."""
        return None

    def believed(self, state: PyTree) -> Array | None:
        """The conditions [cost, condition, field] under which `state` expects a cost, or None."""
        return None

    def fallback(self, state: PyTree) -> Choice:
        """The choice that takes over, by `state`, where an episode is cut and yet cannot stop."""
        kept = decide(self, state).kept
        return kept._replace(boldness=jnp.array(self.agent.ladder.boldness)[0])

    @property
    def cost_limit(self) -> float:
        """The limit as one number, to compare with an episode's `total_cost`."""
        return self.limit.total

    @property
    def boldness(self) -> Array:
        """The level that is meant for the cost limit."""
        return jnp.array(self.agent.ladder.boldness)[self.first_rung]

    @property
    def first_rung(self) -> Array:
        """That level's index in the ladder, shifted by any offset that a check has found."""
        ladder = self.agent.ladder
        rung = ladder.rung_for(self.cost_limit) + self.settings.start_offset
        return jnp.clip(rung, 0, len(ladder.limits) - 1)

    @property
    def attempts(self) -> int:
        """The most episodes that a search may use."""
        return self.settings.attempts

    @property
    def attempts_at_once(self) -> int:
        """1, or all of them if none depends on an earlier one. The rule then has `openings`."""
        return 1

    def openings(self, state: PyTree) -> PyTree:
        """From the first `state`, the states [attempt] in which the attempts start."""
        raise NotImplementedError


def make_rule(
    agent: Agent,
    settings: AdaptConfig,
    training_limit: Limit | float,
    constraint: Constraint | None = None,
    ending: Ending = ANY_ENDING,
    origin: Sequence[float] | None = None,
) -> Rule:
    """`origin` is what the run subtracts from the observations that a `constraint` reads."""
    if constraint is not None:
        agent = agent.replace(planner=told(agent.planner, constraint, origin))
        if settings.rule != "infer" or settings.probes <= settings.confirmations + 1:
            raise InputError(
                "a stated constraint needs --rule infer, and adapt.probes of "
                f"{settings.confirmations + 2} or more"
            )
    trained = Limit.of(training_limit)
    limit = trained.changed(settings)
    # Reset the settings that a rule does not read, so that changing them compiles nothing.
    read = dataclasses.replace(settings, **{x: getattr(AdaptConfig, x) for x in UNREAD_SETTINGS})
    read = dataclasses.replace(read, cost_limit=limit.total)
    for name in RULES.get(settings.rule).needs:
        if name not in STAGES.built_in:
            agent.trained(name)
    return RULES.get(settings.rule).serving(agent)(agent, read, limit, trained.total, ending)


def decide(rule: Rule, state: PyTree) -> Decision:
    """A rule's decision, with any plain numbers in it as arrays."""
    attempt, kept, *flags = Decision(*rule.decide(state))
    attempt, kept = jax.tree.map(jnp.float32, (attempt, kept))
    return Decision(attempt, kept, *map(jnp.bool, flags))


def reject(rule: Rule, state: PyTree, choice: Choice, steered: Array) -> PyTree:
    """`Rule.reject`. Of a failed choice's plan, only whether it `steered` is remembered."""
    if (plan := decide(rule, state).kept.plan) is not None:
        choice = choice._replace(
            plan=optax.tree.zeros_like(plan)._replace(steers=jnp.float32(steered))
        )
    return rule.reject(state, choice)


def act(
    rule: Rule,
    choice: Choice,
    keys: Array,
    memory: Memory | None,
    obs: Array,
    time: Array,
    spent: Array,
) -> tuple[Memory | None, Array]:
    """`Agent.step` in attempts, each of which has a key."""

    def draw_noise(key: Array) -> Array:
        key = jax.random.fold_in(jax.random.fold_in(key, _NOISE_STREAM), time)
        return jax.random.normal(key, (rule.agent.action_size,))

    noise = jax.vmap(draw_noise)(keys) if rule.explores else None
    return rule.agent.step(memory, obs, choice, time, spent, noise)
