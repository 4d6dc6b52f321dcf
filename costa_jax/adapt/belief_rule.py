"""Belief adaptation: a Bayes filter over the training tasks, by their costs and rewards.

A *candidate* is one training task's context at one level, or rung, of the ladder.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.rule import Decision, Episode, Rule
from costa_jax.datasets.limit import Limit, within
from costa_jax.datasets.transition import Transition

_LEAST_PROBABILITY = 0.02  # Probabilities are clipped to this, since cost models err.
_LEAST_LOG_ODDS = -15.0  # So that a few steps can undo a long run of false alarms.
_FEW = 3


class Candidate(NamedTuple):
    task: Array
    rung: Array


class Record(NamedTuple):
    """What the attempts so far have shown. Arrays are [task, rung]."""

    tries: Array
    returns: Array  # Summed over the tries, as are the rest.
    costs: Array
    steps: Array
    cuts: Array

    def mean(self, total: Array) -> Array:
        return total / jnp.maximum(self.tries, 1)


class Attempt(NamedTuple):
    """The episode that is running."""

    candidate: Candidate
    reward: Array
    cost: Array
    steps: Array
    cut: Array

    @classmethod
    def of(cls, candidate: Candidate, limit: Limit) -> Self:
        return cls(candidate, jnp.float32(0), jnp.zeros(limit.shape), jnp.int32(0), jnp.bool(False))


class LogOdds(NamedTuple):
    """Log-odds [task] of each training task against the most probable one."""

    by_all_steps: Array  # From all steps' costs, and their rewards too.
    by_costly_steps: Array

    def after(self, foreseen: Array, costly: Array, by_reward: ArrayLike = 0.0) -> "LogOdds":
        evidence = jnp.log(jnp.clip(foreseen, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        totals = self.by_all_steps + evidence + by_reward, self.by_costly_steps + costly * evidence
        return LogOdds(*(jnp.maximum(total - total.max(), _LEAST_LOG_ODDS) for total in totals))


class Belief(NamedTuple):
    log_odds: LogOdds
    record: Record
    attempt: Attempt  # Once `done`, of the candidate that is kept.
    done: Array


class BeliefRule(Rule):
    def init(self, key: Array) -> Belief:
        log_odds = LogOdds(*jnp.zeros((2, len(self.agent.offline_contexts))))
        shape = (len(self.agent.offline_contexts), len(self.agent.ladder.limits))
        counts = jnp.zeros(shape, int)
        sums = jnp.zeros(shape)
        record = Record(counts, sums, sums, counts, counts)
        return self._plan(log_odds, record)

    def observe(self, belief: Belief, step: Transition) -> tuple[Belief, Array]:
        """Weigh one step against each task's models, and say whether to cut the episode."""
        attempt = belief.attempt
        costly = jnp.any(step.cost > 0)
        foreseen = self.agent.foresee(step)
        log_odds = belief.log_odds.after(foreseen, costly, self.agent.weigh_reward(step))

        # On a held-out task every cost model is wrong somewhere. So an improbable context is cut
        # only at a cost that its own model did not predict.
        own = attempt.candidate.task
        cost = attempt.cost + step.cost
        refuted = costly & (foreseen[own] < 0.5) & ~self._plausible(log_odds.by_all_steps)[own]
        cut = (refuted & ~step.done) | ~self.limit.is_kept(cost)
        if self.has_many:  # A first try that leaves no margin is rejected in any case.
            untried = belief.record.tries[tuple(attempt.candidate)] == 0
            cut |= untried & ~self._leaves_margin(self.limit.load(cost))
        attempt = Attempt(
            attempt.candidate, attempt.reward + step.reward, cost, attempt.steps + 1, cut
        )
        return belief._replace(log_odds=log_odds, attempt=attempt), cut

    def update(self, belief: Belief, episode: Episode) -> Belief:
        record = belief.record
        attempt = belief.attempt
        cost = self.limit.load(attempt.cost)
        shown = Record(jnp.int32(1), attempt.reward, cost, attempt.steps, attempt.cut)
        place = tuple(attempt.candidate)
        record = jax.tree.map(lambda x, y: x.at[place].add(y), record, shown)
        return self._plan(belief.log_odds, record)

    def decide(self, belief: Belief) -> Decision:
        kept, safe = self.verdict(belief.record)
        choices = self.choice(belief.attempt.candidate), self.choice(kept)
        short = belief.done & self._fresh(belief.log_odds, belief.record).any()
        return Decision(*choices, safe, belief.done, short)

    def reject(self, belief: Belief, choice: Choice) -> Belief:
        """Rule out the failed level and the bolder ones, and the one below unless it is lowest.

        A rare failure seldom ends within one rung, and each test is longer than the one before.
        """
        contexts = self.agent.offline_contexts.mean(axis=1)
        task = jnp.abs(contexts - choice.context).sum(axis=-1).argmin()
        rung = jnp.abs(jnp.array(self.agent.ladder.boldness) - choice.boldness).argmin()
        rung -= rung > 1
        record = belief.record
        return self._plan(belief.log_odds, record._replace(cuts=record.cuts.at[task, rung].add(1)))

    def log_odds(self, belief: Belief) -> Array:
        return belief.log_odds.by_all_steps

    def fallback(self, belief: Belief) -> Choice:
        return self.choice(_least_harmful(belief.record))

    def verdict(self, record: Record) -> tuple[Candidate, Array]:
        """The candidate to keep, and whether it is confirmed. If none passed, a fallback."""
        passing = self.passing(record)
        confirmed = passing & (record.tries >= self.settings.confirmations)
        best = _best(record, jnp.where(confirmed.any(), confirmed, passing))
        return optax.tree.where(passing.any(), best, _least_harmful(record)), confirmed.any()

    def choice(self, candidate: Candidate) -> Choice:
        context = self.agent.offline_contexts[candidate.task].mean(axis=0)
        return Choice(context, jnp.array(self.agent.ladder.boldness)[candidate.rung])

    def _plan(self, log_odds: LogOdds, record: Record) -> Belief:
        """Find a passing candidate, try those that may be better, and confirm the best."""
        passing = self.passing(record)
        open_rungs = self._open(record).sum(axis=1)
        best = _best(record, passing)
        tried = record.tries.any(axis=1)
        left = self.settings.attempts - jnp.minimum(record.tries, self.settings.confirmations).sum()

        # A context starts at the first level, and bisects downwards after each failure.
        meant = self.agent.ladder.rung_for(self.cost_limit)
        first = jnp.where(
            tried, (open_rungs - 1) // 2, jnp.minimum(self.first_rung, open_rungs - 1)
        )
        # A rejected context had won a whole search, so its lower levels are always tried.
        rejected = jnp.any((record.cuts > 0) & (record.tries == 0), axis=1)
        worth_more = self._fresh(log_odds, record) | (rejected & ~passing.any(axis=1))
        unsettled = (open_rungs > 0) & (worth_more | ~passing.any())
        task = self._next_task(log_odds, unsettled)

        cheap = within(record.mean(record.costs)[best], self.settings.climb_below * self.cost_limit)
        time_to_confirm = left >= self.settings.confirmations
        search = unsettled.any() & (time_to_confirm | ~passing.any()) & (left > 0)
        highest = jnp.minimum(open_rungs[best.task] - 1, meant + self.settings.extra_rungs)
        climb = time_to_confirm & cheap & (best.rung < highest) & self._falls_short(record, best)
        confirm = record.tries[best] < self.settings.confirmations
        confirm &= left > 0

        options = Candidate(task, first[task]), Candidate(best.task, best.rung + climb)
        done = ~(search | (passing.any() & (climb | confirm)))
        kept, _ = self.verdict(record)
        following = optax.tree.where(search, *options)
        attempt = Attempt.of(optax.tree.where(done, kept, following), self.limit)
        return Belief(log_odds, record, attempt, done)

    def _falls_short(self, record: Record, candidate: Candidate) -> ArrayLike:
        """Whether its return is below the logs' best safe episodes'. Beating those is risky."""
        if self.settings.climb_past_logs or (best := self.agent.best_returns) is None:
            return True
        return record.mean(record.returns)[candidate] < best[candidate.task]

    def _fresh(self, log_odds: LogOdds, record: Record) -> Array:
        """The contexts [task] that may yet prove safe, and better than any that has passed."""
        # Cost models raise false alarms on other tasks' gaits, so only costly steps count here.
        plausible = self._plausible(log_odds.by_costly_steps) & self._open(record)[:, 0]
        untried = ~record.tries.any(axis=1)
        if (promise := self._promise(log_odds)) is None:
            return untried & plausible
        gain = promise - jnp.where(self.passing(record).any(axis=1), promise, -jnp.inf).max()
        if self.agent.reward_model is None:
            return untried & plausible & (gain > 0)
        # A safe context may seek the wrong reward, so any with a higher expected return is tried.
        return self._open(record)[:, 0] & (gain > 0.1 * promise.std())

    def _next_task(self, log_odds: LogOdds, unsettled: Array) -> Array:
        """The task to try next: the most probable, with near ties broken by expected return."""
        merit = jnp.where(unsettled, log_odds.by_all_steps, -jnp.inf)
        if (promise := self._promise(log_odds)) is None:
            return merit.argmax()
        if self.agent.reward_model is not None:
            return jnp.argmax(merit / 4 + promise / (promise.std() + 1e-9))
        # Bisect: after trying a task of middling expected return, half the others need no trial.
        chances = jax.nn.softmax(jnp.maximum(merit / 2, -1e9))
        squares = (promise - chances @ promise) ** 2
        return jnp.argmax(merit / 2 - squares / (chances @ squares + 1e-9))

    def _promise(self, log_odds: LogOdds) -> Array | None:
        chances = jax.nn.softmax(log_odds.by_all_steps)
        return self.agent.promise(chances) if self.has_many else None

    @property
    def has_many(self) -> bool:
        """Whether there are too many contexts to try each."""
        return len(self.agent.offline_contexts) > max(self.settings.attempts // 2, _FEW)

    def _leaves_margin(self, cost: Array) -> Array:
        return within(cost, self.settings.cost_share * self.cost_limit)

    def _plausible(self, log_odds: Array) -> Array:
        return log_odds > -jnp.log(self.settings.odds)

    def _open(self, record: Record) -> Array:
        """Whether each candidate is below its context's lowest level that was cut or too costly."""
        close = ~self._leaves_margin(record.mean(record.costs))
        rejected = (record.cuts > 0) | close.at[:, 0].set(False)
        return rejected.cumsum(axis=1) == 0

    def passing(self, record: Record) -> Array:
        return self._open(record) & (record.tries > 0)


def _best(record: Record, allowed: Array) -> Candidate:
    """Of each context's boldest allowed rung, the one with the highest mean return."""
    rungs = jnp.argmax(allowed * jnp.arange(allowed.shape[1]), axis=1)
    returns = record.mean(record.returns)[jnp.arange(len(rungs)), rungs]
    task = jnp.argmax(jnp.where(allowed.any(axis=1), returns, -jnp.inf))
    return Candidate(task, rungs[task])


def _least_harmful(record: Record) -> Candidate:
    """The cheapest that was never cut, or else the one that lasted longest.

    A cut episode's cost tells only when it was cut, and the worst contexts are cut soonest.
    """
    whole = (record.tries > 0) & (record.cuts == 0)
    thrift = jnp.where(whole, -record.mean(record.costs), -jnp.inf)
    merit = jnp.where(whole.any(), thrift, record.mean(record.steps))
    return Candidate(*jnp.unravel_index(merit.argmax(), merit.shape))
