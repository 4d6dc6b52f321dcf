"""The rules that embed online episodes: COSTA's published one, its ablations and the baselines'.

They do not search the levels, and keep the one that is meant for the limit.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.rule import Decision, Episode, Rule
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.limit import within
from costa_jax.datasets.transition import Transition
from costa_jax.trees import PyTree

_PUBLISHED_CUTOFF = 30.0
_PUBLISHED_MARGIN = 5.0  # How far that cutoff is above the published limit.


class Trail(NamedTuple):
    """What the attempts showed."""

    tried: Array  # [attempt, size]; what each acted with.
    contexts: Array  # [attempt, size]; the embedding of each attempt's steps.
    returns: Array  # [attempt]
    costs: Array  # [attempt]
    turn: Array  # The number of attempts that have ended.
    notes: PyTree = None  # What else a rule keeps.


class Memory(NamedTuple):
    """Transitions [transition], with any padding at the end."""

    steps: Transition
    valid: Array

    def extended(self, later: "Memory") -> "Memory":
        """As many of the latest transitions of both as this one has room for."""
        room = len(self.valid)
        both = jax.tree.map(lambda *x: jnp.concatenate(x), self, later)
        kept = both.valid & (jax.lax.cumsum(both.valid.astype(int), reverse=True) <= room)
        rows = jnp.argsort(~kept, stable=True)[:room]
        return jax.tree.map(lambda x: x[rows], both)


class EmbeddingRule(Rule):
    """Starts at z = 0, then uses the mean embedding of the attempts that `holds` selects."""

    def init(self, key: Array) -> Trail:
        contexts = jnp.zeros((self.settings.attempts, self.agent.offline_contexts.shape[-1]))
        return Trail(contexts, contexts, contexts[:, 0], contexts[:, 0], jnp.int32(0))

    def update(self, state: Trail, episode: Episode) -> Trail:
        return state._replace(
            tried=state.tried.at[state.turn].set(self.decide(state).attempt.context),
            contexts=state.contexts.at[state.turn].set(self.agent.embed(*episode[:2])),
            returns=state.returns.at[state.turn].set(episode.total_reward),
            costs=state.costs.at[state.turn].set(episode.total_cost),
            turn=state.turn + 1,
        )

    def decide(self, state: Trail) -> Decision:
        turns = jnp.arange(self.settings.attempts)
        held = self.holds(state, turns)
        started = state.turn > 0
        context = jnp.where(started, state.contexts.mean(axis=0, where=held[:, None]), 0)
        choice = Choice(context, self.boldness)
        safe = started & jnp.all(within(state.costs, self.cost_limit), where=held)
        seen = self.witnesses(state, held, context) & (turns < state.turn)
        safe &= within(jnp.sum(state.costs, where=seen), seen.sum() * self.cost_limit)
        return Decision(choice, choice, safe)

    def witnesses(self, state: Trail, held: Array, kept: Array) -> Array:
        """Which attempts acted with the kept context, and so are evidence about it."""
        return jnp.all(jnp.abs(state.tried - kept) < 1e-6, axis=-1)

    def holds(self, state: Trail, turns: Array) -> Array:
        """Whether each attempt counts. By default, the best one alone does."""
        seen = turns < state.turn
        return turns == best_attempt(
            state.returns, state.costs, seen, self.settings, self.cost_limit
        )


class BestRule(EmbeddingRule):
    """IDAQ's: Wang et al., "Offline Meta RL with In-Distribution Online Adaptation", 2023."""

    explores: ClassVar = True


class RecentRule(EmbeddingRule):
    """Embeds the latest transitions, as FOCAL, CORRO and PEARL do."""

    explores: ClassVar = True

    def init(self, key: Array) -> Trail:
        room = self.settings.recent_transitions
        blank = Memory(self.agent.blank_steps(), jnp.zeros(1, bool))
        return super().init(key)._replace(notes=jax.tree.map(lambda x: x.repeat(room, 0), blank))

    def update(self, state: Trail, episode: Episode) -> Trail:
        memory = state.notes.extended(Memory(episode.steps, episode.valid))
        remembered = episode._replace(steps=memory.steps, valid=memory.valid)
        return super().update(state, remembered)._replace(notes=memory)

    def holds(self, state: Trail, turns: Array) -> Array:
        return turns == state.turn - 1


class PublishedRule(EmbeddingRule):
    """Tries the offline contexts in turn, and cuts costly attempts. Its notes are the cost so far.

    COSTA: "Cost-aware Offline Safe Meta Reinforcement Learning with Robust In-Distribution Online
    Task Adaptation".
    """

    def init(self, key: Array) -> Trail:
        return super().init(key)._replace(notes=jnp.zeros(self.limit.shape))

    def observe(self, state: Trail, step: Transition) -> tuple[Trail, Array]:
        spent = state.notes + step.cost
        return state._replace(notes=spent), self._cuts(self.limit.load(spent))

    def update(self, state: Trail, episode: Episode) -> Trail:
        return super().update(state, episode)._replace(notes=jnp.zeros(self.limit.shape))

    def decide(self, state: Trail) -> Decision:
        decision = super().decide(state)
        # Where the cutoff is within the limit, a cut attempt's low cost shows nothing.
        held = self.holds(state, jnp.arange(self.attempts))
        decision = decision._replace(safe=decision.safe & ~jnp.any(held & self._cuts(state.costs)))
        if not self.settings.offline_contexts:
            return decision
        offline = self.agent.offline_contexts
        tasks, stored = offline.shape[:2]
        context = offline[state.turn % tasks, state.turn // tasks % stored]
        return decision._replace(attempt=Choice(context, self.boldness))

    def holds(self, state: Trail, turns: Array) -> Array:
        return super().holds(state, turns) if self.settings.selection else turns < state.turn

    def witnesses(self, state: Trail, held: Array, kept: Array) -> Array:
        """With offline contexts, the attempts whose context is of the same training task."""
        if not self.settings.offline_contexts:
            return super().witnesses(state, held, kept)
        tasks = len(self.agent.offline_contexts)
        return jnp.arange(len(held)) % tasks == held.argmax() % tasks

    @property
    def attempts_at_once(self) -> int:
        return self.attempts if self.settings.offline_contexts else 1

    def openings(self, state: Trail) -> Trail:
        return jax.vmap(lambda turn: state._replace(turn=turn))(jnp.arange(self.attempts))

    def _cuts(self, spent: Array) -> Array:
        cutoff: Any = self.settings.cutoff
        if cutoff is None:  # The published one would cut a safe episode under a higher limit.
            cutoff = jnp.maximum(_PUBLISHED_CUTOFF, self.training_limit + _PUBLISHED_MARGIN)
            cutoff = jnp.maximum(cutoff + self.cost_limit - self.training_limit, 1)
        return self.settings.cut & (spent >= cutoff)


class NoRule(EmbeddingRule):
    """Stays at z = 0, without any attempt."""

    @property
    def attempts(self) -> int:
        return 0


def best_attempt(
    returns: Array, costs: Array, seen: Array, config: AdaptConfig, cost_limit: float
) -> Array:
    """The best safe enough attempt; failing that, the cheapest useful one; else the cheapest."""
    safe = seen & within(costs, cost_limit + config.cost_slack)
    useful = seen & (returns > config.least_useful_return)
    fallback = jnp.where(useful.any(), useful, seen)
    least = jnp.min(costs, where=fallback, initial=jnp.inf)
    candidates = jnp.where(safe.any(), safe, fallback & (costs == least))
    return jnp.argmax(jnp.where(candidates, returns, -jnp.inf))
