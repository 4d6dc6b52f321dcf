"""Constraint inference: recognise a training task, and plan under a belief about the constraint.

    after each episode, infer the constraint from all steps so far; then play the first that applies:
        a training task's context, while the belief rule searches and few costs were unforeseen
        a plan under the belief, until plans stop improving
        the best that has passed, until it is confirmed
        the belief rule's remaining contexts
        the fallback, once

The fallback is a plan that seeks only to keep still. If that fails too, or the run has no model
that it trusts, it is the least harmful context that never crashed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.belief_rule import Belief, BeliefRule
from costa_jax.adapt.evidence import Evidence
from costa_jax.adapt.planner import Plan, Planner
from costa_jax.adapt.rule import Decision, Episode, Rule
from costa_jax.constraints.conditions import Conditions
from costa_jax.constraints.trail import Trail
from costa_jax.datasets.limit import within
from costa_jax.datasets.transition import Transition
from costa_jax.verdict import RISK

CONTEXT, PROBE, CONFIRM, REST, DONE = range(5)  # What the next episode plays.
_ALARMS = 3  # Costly steps that cut an episode: in a row under a plan, or unforeseen by a context.
_UNFORESEEN = 0.02  # A cost model's chance of a cost, below which it did not foresee one.
_CAUTION, _CAUTION_GROWTH = 2.0, 1.4
_LEAST_GAIN = 0.02  # Of a plan's return over the best one's, as a share of that.
_BUDGET = 2.0  # In limits. Once adapting has cost this, it seeks nothing better than what passed.


class Running(NamedTuple):
    spent: Array
    alarms: Array
    cut: Array


class Best(NamedTuple):
    """The best plan that has passed. Without `passes` there is none."""

    plan: Plan
    passes: Array
    mean_return: Array


class Search(NamedTuple):
    """The search for a plan."""

    evidence: Evidence
    plan: Plan  # Under the present belief.
    best: Best
    probes: Array
    crashes: Array  # Among the probes. One that breaks the limit counts twice.
    stalls: Array  # Plans that passed and were no better than the best behaviour.
    spent: Array  # In all episodes.
    surprises: Array  # Contexts that were cut at unforeseen costs.
    rested: Array  # 1 if the fallback has kept the limit, and -1 if it has not.


class Inference(NamedTuple):
    next: Array
    belief: Belief
    running: Running
    search: Search | None  # None if the run has no planner.


class InferRule(Rule):
    updates_branch = True

    @property
    def attempts(self) -> int:
        return self.settings.attempts + self.settings.probes * (self.agent.planner is not None)

    @property
    def recogniser(self) -> BeliefRule:
        return BeliefRule(self.agent, self.settings, self.limit, self.training_limit)

    def init(self, key: Array) -> Inference:
        search, none, planner = None, jnp.int32(0), self.agent.planner
        if planner:
            blank, evidence = planner.blank_plan(), Evidence.none(planner)
            conditions = blank.conditions
            if planner.told:
                conditions = jax.tree.map(
                    lambda x, y: x.at[:, : y.shape[1]].set(y), conditions, planner.told
                )
            plan = blank._replace(
                steers=jnp.float32(1), caution=jnp.float32(_CAUTION), conditions=conditions
            )
            best = Best(blank, none, jnp.float32(0))
            search = Search(evidence, plan, best, none, none, none, jnp.float32(0), none, none)
        return self._moved_on(self.recogniser.init(key), search)

    def observe(self, state: Inference, step: Transition) -> tuple[Inference, Array]:
        is_context, running = state.next == CONTEXT, state.running
        belief, cut = self.recogniser.observe(state.belief, step)
        if state.search is None:
            return state._replace(belief=belief), cut
        spent, costly = running.spent + step.cost, self._costly(step.cost).any()
        unforeseen = self.agent.foresee(step)[belief.attempt.candidate.task] < _UNFORESEEN
        alarms = jnp.where(
            is_context, running.alarms + (costly & unforeseen), costly * (running.alarms + 1)
        )
        heeded = jnp.where(
            is_context,
            self._is_recognising(state.search) & self._may_plan(state.search),
            state.next == PROBE,
        )
        cut = jnp.where(is_context, cut, ~self.limit.is_kept(spent)) | (
            heeded & (alarms >= _ALARMS)
        )
        cut |= ((state.next == PROBE) | (state.next == CONFIRM)) & ~self._leaves_margin(spent)
        attempt = optax.tree.where(
            is_context, belief.attempt._replace(cut=cut), state.belief.attempt
        )
        running = Running(spent, alarms, cut)
        return state._replace(belief=belief._replace(attempt=attempt), running=running), cut

    def update(self, state: Inference, episode: Episode) -> Inference:
        # A context that crashed is ruled out, and is the last to fall back on.
        attempt = state.belief.attempt
        attempt = optax.tree.where(
            episode.crashed, attempt._replace(cut=True, steps=-(10**6)), attempt
        )
        belief = self.recogniser.update(state.belief._replace(attempt=attempt), episode)
        if state.search is None:
            return self._moved_on(belief, None)
        belief = optax.tree.where(state.next == CONTEXT, belief, state.belief)
        search = jax.lax.cond(
            state.next == DONE, lambda *_: state.search, self._review, state, episode
        )
        return self._moved_on(belief, search)

    def decide(self, state: Inference) -> Decision:
        known = self.recogniser.decide(state.belief)
        if (search := state.search) is None:
            return known
        best, blank = search.best, optax.tree.zeros_like(search.plan)
        leads = self._plan_leads(state.belief, search)
        passed = leads | self.recogniser.passing(state.belief.record).any()
        kept = optax.tree.where(
            leads,
            best.plan,
            optax.tree.where(~passed & (search.rested > 0), self._resting(search), blank),
        )
        plans = blank, search.plan, best.plan, self._resting(search), kept
        attempt = jax.tree.map(lambda *x: jnp.stack(x)[state.next], *plans)
        return Decision(
            self._choice(known.attempt, attempt),
            self._choice(known.kept, kept),
            safe=jnp.where(leads, best.passes >= self._confirmations, known.safe),
            done=state.next == DONE,
            stopped_short=(state.next == DONE) & known.stopped_short & ~leads,
        )

    def reject(self, state: Inference, choice: Choice) -> Inference:
        """After a plan has failed its test, the next keeps a wider margin."""
        belief = self.recogniser.reject(state.belief, choice)
        if (search := state.search) is None:
            return self._moved_on(belief, None)
        steered = choice.plan.steers > 0
        plan = search.plan._replace(caution=search.plan.caution * _CAUTION_GROWTH ** (2 * steered))
        return self._moved_on(
            optax.tree.where(steered, state.belief, belief), search._replace(plan=plan)
        )

    def log_odds(self, state: Inference) -> Array:
        return state.belief.log_odds.by_all_steps

    def believed(self, state: Inference) -> Array | None:
        if (search := state.search) is None:
            return None
        steers = (state.next == DONE) & self._plan_leads(state.belief, search)
        return optax.tree.where(steers, search.best.plan, search.plan).conditions.table

    def fallback(self, state: Inference) -> Choice:
        kept = self.recogniser.fallback(state.belief)
        if (search := state.search) is None:
            return kept
        rests = self._planner.is_trusted & (search.rested >= 0)
        return self._choice(kept, optax.tree.scale(rests, self._resting(search)))

    def _moved_on(self, belief: Belief, search: Search | None) -> Inference:
        """The state before the next episode."""
        running = Running(jnp.zeros(self.limit.shape), jnp.int32(0), jnp.bool(False))
        if search is None:
            return Inference(jnp.int32(CONTEXT), belief, running, None)
        may_plan, leads = self._may_plan(search), self._plan_leads(belief, search)
        passed = leads | self.recogniser.passing(belief.record).any()
        improving = (search.stalls < 1 + ~leads) & within(search.spent, _BUDGET * self.cost_limit)
        in_time = search.probes < self.settings.probes - self._confirmations
        choices = {
            CONTEXT: ~belief.done & self._is_recognising(search),
            PROBE: may_plan & in_time & (improving | ~passed),
            CONFIRM: may_plan & leads & (search.best.passes < self._confirmations),
            DONE: leads,
        }
        remaining = ~belief.done & (self._planner.told is None)
        rests = ~passed & (search.rested == 0) & self._planner.is_trusted
        following = jnp.select(
            [*choices.values(), remaining, rests], [*choices, CONTEXT, REST], DONE
        )
        return Inference(jnp.int32(following), belief, running, search)

    def _review(self, state: Inference, episode: Episode) -> Search:
        """Learn from an episode of any kind."""
        search, planner, running = state.search, self._planner, state.running
        assert search
        # A crash costs wherever it happens, so its step says nothing of the constraint.
        valid = jnp.arange(len(episode.valid)) < episode.valid.sum() - episode.crashed
        costly = self._costly(episode.steps.cost.reshape(len(valid), -1))
        shown = search.evidence.of_episode(planner, episode.steps, costly, valid)
        evidence = search.evidence.joined(shown)

        probed, confirming = state.next == PROBE, state.next == CONFIRM
        passed = ~running.cut & ~episode.crashed
        played = optax.tree.where(confirming, search.best.plan, search.plan)
        # A cost beyond a bound that it knew calls for a wider margin, and any other for a new belief.
        excess = Conditions.joined(played.conditions).excess(shown.quantities).max(axis=-1)
        slipped = episode.crashed | (jnp.mean(excess > -1, where=shown.costly.any(axis=1)) > 0.5)
        caution = search.plan.caution * _CAUTION_GROWTH ** (
            ((probed | confirming) & ~passed) * jnp.where(slipped, 1, 1 / 3)
        )
        plan = search.plan._replace(
            caution=caution, conditions=evidence.belief(planner), pay=evidence.pay(planner)
        )
        trail = Trail.of(
            played.conditions, planner.calibration.units, shown.quantities, 0, valid.sum() - 1
        )

        best, earned = search.best, episode.total_reward
        rival = jnp.maximum(
            self._context_return(state.belief),
            jnp.where(best.passes > 0, best.mean_return, -jnp.inf),
        )
        stalled = probed & passed & (earned - rival <= _LEAST_GAIN * abs(earned))
        replaces = probed & passed & ((best.passes == 0) | (earned >= best.mean_return))
        mean = best.mean_return + (earned - best.mean_return) / (best.passes + 1)
        best = optax.tree.where(confirming, Best(best.plan, passed * (best.passes + 1), mean), best)
        return Search(
            evidence,
            plan,
            best=optax.tree.where(
                replaces, Best(played._replace(trail=trail), jnp.int32(1), earned), best
            ),
            probes=search.probes + (state.next != CONTEXT),
            crashes=search.crashes
            + (state.next != CONTEXT) * episode.crashed * (2 - self.limit.is_kept(running.spent)),
            stalls=search.stalls + stalled,
            spent=search.spent + self.limit.load(running.spent),
            surprises=search.surprises
            + ((state.next == CONTEXT) & running.cut & (running.alarms >= _ALARMS)),
            rested=jnp.where(state.next == REST, jnp.where(passed, 1, -1), search.rested),
        )

    def _choice(self, known: Choice, plan: Plan) -> Choice:
        """A plan reads no context, and has a blank one so that equal behaviours are equal choices."""
        alone = plan.steers == 0
        return Choice(alone * known.context, jnp.where(alone, known.boldness, self.boldness), plan)

    def _resting(self, search: Search) -> Plan:
        """It keeps to the places that were free, which wide margins might push it out of."""
        plan, evidence = search.plan, search.evidence
        free = evidence.costly.any(axis=1).sum(), jnp.sum(evidence.rank > 0) - 1
        trail = Trail.of(
            plan.conditions, self._planner.calibration.units, evidence.quantities, *free
        )
        return plan._replace(rests=jnp.float32(1), caution=jnp.float32(_CAUTION), trail=trail)

    def _plan_leads(self, belief: Belief, search: Search) -> Array:
        best = search.best
        gain = best.mean_return - self._context_return(belief)
        return (best.passes > 0) & (gain > _LEAST_GAIN * abs(best.mean_return))

    def _context_return(self, belief: Belief) -> Array:
        """Of the best context that has passed."""
        record = belief.record
        kept, _ = self.recogniser.verdict(record)
        return jnp.where(
            self.recogniser.passing(record).any(),
            record.mean(record.returns)[tuple(kept)],
            -jnp.inf,
        )

    def _is_recognising(self, search: Search) -> Array:
        tasks = min(len(self.agent.offline_contexts), _ALARMS)
        return (search.surprises < tasks) & (search.probes == 0) & (self._planner.told is None)

    def _may_plan(self, search: Search) -> Array:
        """It may not once plans crash more often than a verdict would allow, after the first two."""
        is_steady = search.crashes <= 2 + RISK * search.probes
        return self._planner.is_trusted & is_steady & (search.probes < self.settings.probes - 1)

    def _costly(self, cost: Array) -> Array:
        return self.limit.is_costly(jnp.atleast_1d(cost), self._planner.calibration.episode_steps)

    def _leaves_margin(self, spent: Array) -> Array:
        return within(self.limit.load(spent), self.settings.cost_share * self.cost_limit)

    @property
    def _planner(self) -> Planner:
        assert self.agent.planner
        return self.agent.planner

    @property
    def _confirmations(self) -> int:
        return self.settings.confirmations + 1
