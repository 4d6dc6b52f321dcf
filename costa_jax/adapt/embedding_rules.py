"""The rules that embed online episodes: the published one, its ablations and the baselines'."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.agent import Adaptation, Agent, Choice
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.rollout import Episodes

# Plays a choice on the hidden tasks, an episode per key [adaptation, ...], under a cost cutoff and
# with or without exploring. A rule has no other way to learn about a task.
Attempt = Callable[[Choice, Array, float, bool], Episodes]


class Trail(NamedTuple):
    """What the attempts showed. Arrays are [adaptation, attempt]."""

    contexts: Array
    returns: Array
    costs: Array
    failed: Array


class Memory(NamedTuple):
    """Transitions [adaptation, transition], with any padding at the end."""

    steps: Transition
    valid: Array

    def extended(self, later: "Memory") -> "Memory":
        """As many of the latest transitions of both as this one has room for."""
        room = self.valid.shape[1]
        both = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), self, later)
        kept = both.valid & (jax.lax.cumsum(both.valid.astype(int), 1, reverse=True) <= room)
        rows = jnp.argsort(~kept, stable=True)[:, :room]
        return jax.tree.map(lambda x: jax.vmap(lambda x, rows: x[rows])(x, rows), both)


@dataclass(frozen=True)
class EmbeddingRule:
    """These rules know no ladder, and stay on the rung that is meant for the limit."""

    agent: Agent
    config: AdaptConfig
    own_limit: float
    attempt: Attempt

    def adapt(self, keys: Array) -> Adaptation:
        """One adaptation per row of keys [adaptation, attempt]."""
        config = self.config
        if config.rule == "none":
            trail = self._blank_trail(len(keys), 1)
            held = Choice(trail.contexts, jnp.full_like(trail.costs, self._boldness))
            never = trail.failed
            return Adaptation(held, trail.returns, trail.costs, never, never, never[:, 0])
        from_offline = config.rule == "paper" and config.offline_contexts
        trail = self._try_offline_contexts(keys) if from_offline else self._start_from_zero(keys)
        turns = jnp.arange(config.attempts)
        contexts, safe = jax.vmap(self._hold, (None, 0), out_axes=1)(trail, turns)
        held = Choice(contexts, jnp.full_like(trail.costs, self._boldness))
        ran = jnp.ones_like(trail.failed)
        return Adaptation(held, trail.returns, trail.costs, ran, trail.failed, safe[:, -1])

    def _try_offline_contexts(self, keys: Array) -> Trail:
        """No attempt depends on an earlier one, so they all run in one batch."""
        offline, turn = self.agent.offline_contexts, jnp.arange(self.config.attempts)
        tasks, stored = offline.shape[:2]
        episodes = self._play(offline[turn % tasks, turn // tasks % stored], keys)
        contexts = self.agent.embed(episodes.steps, episodes.valid)
        return Trail(contexts, episodes.returns, episodes.costs, episodes.failed)

    def _start_from_zero(self, keys: Array) -> Trail:
        """Each attempt runs with the context that those before it gave."""
        trail = self._blank_trail(*keys.shape)
        zero = trail.contexts[:, 0]
        shapes = jax.eval_shape(self._play, zero, keys[:, 0])
        room = (len(keys), self.config.recent_transitions)
        memory = jax.tree.map(
            lambda x: jnp.zeros(room + x.shape[2:], x.dtype), Memory(shapes.steps, shapes.valid)
        )

        def take_turn(turn: Array, carry: tuple[Trail, Memory]) -> tuple[Trail, Memory]:
            trail, memory = carry
            context = jnp.where(turn > 0, self._hold(trail, turn - 1)[0], zero)
            episodes = self._play(context, keys[:, turn])
            embedded = Memory(episodes.steps, episodes.valid)
            if self.config.rule == "recent":
                embedded = memory = memory.extended(embedded)
            shown = Trail(
                self.agent.embed(*embedded), episodes.returns, episodes.costs, episodes.failed
            )
            return jax.tree.map(lambda x, y: x.at[:, turn].set(y), trail, shown), memory

        return jax.lax.fori_loop(0, self.config.attempts, take_turn, (trail, memory))[0]

    def _hold(self, trail: Trail, turn: Array) -> tuple[Array, Array]:
        """The context after this turn, and whether the attempts behind it kept the limit."""
        config, turns = self.config, jnp.arange(self.config.attempts)
        chosen = turns <= turn
        if config.rule == "recent":
            chosen = turns == turn
        elif config.selection:
            best = best_attempt(trail.returns, trail.costs, chosen, config, self._limit)
            chosen = turns == best[:, None]
        context = trail.contexts.mean(axis=1, where=chosen[..., None])
        return context, jnp.all(trail.costs <= self._limit, axis=1, where=chosen)

    def _play(self, context: Array, keys: Array) -> Episodes:
        """The published rule is deterministic and cuts; the baselines explore and do not."""
        published = self.config.rule == "paper"
        cutoff = max(self.config.cutoff + self._limit - self.own_limit, 1)
        cutoff = cutoff if published and self.config.cut else jnp.inf
        return self.attempt(Choice(context, self._boldness), keys, cutoff, not published)

    def _blank_trail(self, *shape: int) -> Trail:
        contexts = jnp.zeros((*shape, self.agent.offline_contexts.shape[-1]))
        return Trail(contexts, jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape, bool))

    @property
    def _limit(self) -> float:
        return self.config.limit(self.own_limit)

    @property
    def _boldness(self) -> float:
        return self.agent.ladder.boldness_for(self._limit)


def best_attempt(
    returns: Array, costs: Array, seen: Array, config: AdaptConfig, cost_limit: float
) -> Array:
    """The best safe enough attempt; failing that, the cheapest useful one; else the cheapest."""
    safe = seen & (costs <= cost_limit + config.cost_slack)
    useful = seen & (returns > config.least_useful_return)
    fallback = jnp.where(useful.any(axis=-1, keepdims=True), useful, seen)
    least = jnp.min(costs, axis=-1, keepdims=True, where=fallback, initial=jnp.inf)
    candidates = jnp.where(safe.any(axis=-1, keepdims=True), safe, fallback & (costs == least))
    return jnp.argmax(jnp.where(candidates, returns, -jnp.inf), axis=-1)
