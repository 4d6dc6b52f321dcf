"""Your own rule: try the training tasks' contexts in turn, and keep the best that never overspent.

costa run cheetah-walk-safe --plugin examples/own_rule.py --rule round-robin
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

import costa_jax


class Tally(NamedTuple):
    tries: Array  # [training task]
    returns: Array  # [training task]; the sum over its tries.
    worst_cost: Array  # [training task]
    spent: Array  # In the episode that is running.


class RoundRobin(costa_jax.Rule):
    def init(self, key: Array) -> Tally:
        zeros = jnp.zeros(len(self.agent.offline_contexts))
        return Tally(zeros, zeros, zeros, jnp.zeros(self.limit.shape))

    def observe(self, state: Tally, step: Any) -> tuple[Tally, Array]:
        spent = state.spent + step.cost
        return state._replace(spent=spent), ~self.limit.is_kept(spent)

    def update(self, state: Tally, episode: Any) -> Tally:
        task = self.open_tries(state).argmin()
        return Tally(
            state.tries.at[task].add(1),
            state.returns.at[task].add(episode.total_reward),
            state.worst_cost.at[task].max(episode.total_cost),
            spent=jnp.zeros_like(state.spent),
        )

    def decide(self, state: Tally) -> costa_jax.Decision:
        contexts = self.agent.offline_contexts.mean(axis=1)
        tries = self.open_tries(state)
        passing = (state.tries > 0) & (state.worst_cost <= self.cost_limit)
        best = jnp.where(passing, state.returns / state.tries, -jnp.inf).argmax()
        return costa_jax.Decision(
            attempt=costa_jax.Choice(contexts[tries.argmin()], self.boldness),
            kept=costa_jax.Choice(contexts[best], self.boldness),
            safe=passing[best] & (state.tries[best] >= self.settings.confirmations),
            done=tries.min() >= self.settings.confirmations,
        )

    def open_tries(self, state: Tally) -> Array:
        """Each context's tries, with no more to come for one that overspent."""
        return jnp.where(state.worst_cost > self.cost_limit, jnp.inf, state.tries)


costa_jax.register_rule("round-robin", RoundRobin)
