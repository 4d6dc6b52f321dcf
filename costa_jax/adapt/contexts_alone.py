"""The `infer` rule's search among the training tasks' contexts."""

import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.belief_rule import Belief, BeliefRule
from costa_jax.adapt.rule import Episode

_CRASHED_STEPS = -(10**6)  # How long a crash counts as lasting, so that it is the last fallback.


class ContextsAlone(BeliefRule):
    """The belief rule, but it rules out a context that crashes. Without a planner, this is all."""

    def update(self, belief: Belief, episode: Episode) -> Belief:
        crashed = belief.attempt._replace(cut=jnp.bool(True), steps=jnp.int32(_CRASHED_STEPS))
        attempt = optax.tree.where(episode.crashed, crashed, belief.attempt)
        return super().update(belief._replace(attempt=attempt), episode)

    def doubting(self, belief: Belief, nats: Array) -> Belief:
        """Costs that no task's model foresaw favour none, but another context may avoid them."""
        odds, task = belief.log_odds, belief.attempt.candidate.task
        lowered = odds.by_all_steps.at[task].add(-1.0 * nats)
        return belief._replace(log_odds=odds._replace(by_all_steps=lowered - lowered.max()))

    def is_seeking(self, belief: Belief) -> Array:
        """Whether its next attempt is of a context that has not passed at any level."""
        return ~belief.done & ~self.passing(belief.record)[belief.attempt.candidate.task].any()

    def prospect(self, belief: Belief) -> Array:
        """The most that a plausible context may return at a bolder level, by its logs."""
        logged = self.agent.best_returns if self.agent.reward_model is None else None
        is_open = self.passing(belief.record).any(axis=1) | ~belief.record.tries.any(axis=1)
        is_open &= self._plausible(belief.log_odds.by_costly_steps)
        return jnp.where(is_open, jnp.inf if logged is None else logged, -jnp.inf).max()

    def best_return(self, belief: Belief) -> Array:
        """Of the context that it would keep, or minus infinity if none has passed."""
        record = belief.record
        earned = record.mean(record.returns)[tuple(self.verdict(record)[0])]
        return jnp.where(self.passing(record).any(), earned, -jnp.inf)
