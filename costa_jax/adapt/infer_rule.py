"""Constraint inference: recognise a training task, and plan under a belief about the constraint.

After each episode it infers the constraint from all steps so far, and plays the first that applies:

    each training task's context that may fit, while few costs were unforeseen
    a plan under the belief, until plans stop improving
    the contexts' bolder levels, unless the best plan returns more than their logs did
    the best plan, until it is confirmed, if it returns more than any context that passed
    the fallback, once, if nothing has passed

The fallback is a plan that seeks to keep still where episodes begin. If that fails too, or the run
has no model that it trusts, it is the least harmful context, and one that crashed is the last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.belief_rule import Belief
from costa_jax.adapt.contexts_alone import ContextsAlone
from costa_jax.adapt.plan_search import PlanSearch, Tried, is_better
from costa_jax.adapt.planner import Plan, Planner
from costa_jax.adapt.rule import Decision, Episode, Rule
from costa_jax.datasets.limit import within
from costa_jax.datasets.transition import Transition

CONTEXT, PROBE, REPEAT, REST, DONE = range(5)  # What an episode plays.
_ALARMS = 3  # Costly steps that cut an episode: in a row in a probe, or unforeseen by a context.
_UNFORESEEN = 0.02  # A cost model's chance of a cost, below which it did not foresee one.
_CLEAR = 0.08  # The share by which a plan must beat a context, which is far cheaper to run.
_SUSPECT = 0.25  # That share falls by this for each context that has failed its test.
_BUDGET = 2.0  # In limits. Once adapting has cost this, it seeks nothing better than what passed.


class Running(NamedTuple):
    spent: Array
    alarms: Array
    cut: Array


class Inference(NamedTuple):
    plays: Array
    running: Running
    belief: Belief
    search: PlanSearch
    spent: Array  # In all episodes.
    surprises: Array  # Contexts that were cut at unforeseen costs.
    hurdle: Array  # The share by which a plan must beat a context.


class InferRule(Rule):
    updates_branch = True

    @classmethod
    def serving(cls, agent: Agent) -> type[Rule]:
        return cls if agent.planner else ContextsAlone

    @property
    def attempts(self) -> int:
        return self.settings.attempts + self.settings.probes

    def init(self, key: Array) -> Inference:
        belief, search = self._contexts.init(key), PlanSearch.start(self._planner)
        return self._moved_on(belief, search, jnp.float32(0), jnp.int32(0), jnp.float32(_CLEAR))

    def observe(self, state: Inference, step: Transition) -> tuple[Inference, Array]:
        belief, refuted = self._contexts.observe(state.belief, step)
        spent, costly = state.running.spent + step.cost, self._is_costly(step.cost).any()
        unforeseen = self.agent.foresee(step)[belief.attempt.candidate.task] < _UNFORESEEN
        is_context, alarms = state.plays == CONTEXT, state.running.alarms
        alarms = jnp.where(is_context, alarms + (costly & unforeseen), costly * (alarms + 1))
        alarmed = alarms >= _ALARMS
        may_give_up = self._is_recognising(state) & self._may_plan(state)
        costs_much = ~within(self.limit.load(spent), self.settings.cost_share * self.cost_limit)
        cuts = {
            CONTEXT: refuted | (alarmed & may_give_up),
            PROBE: costs_much | alarmed,
            REPEAT: costs_much,
        }
        cut = jnp.select(
            [state.plays == x for x in cuts], [*cuts.values()], ~self.limit.is_kept(spent)
        )
        attempt = optax.tree.where(
            is_context, belief.attempt._replace(cut=cut), state.belief.attempt
        )
        running = Running(spent, alarms, cut)
        return state._replace(belief=belief._replace(attempt=attempt), running=running), cut

    def update(self, state: Inference, episode: Episode) -> Inference:
        running, is_context = state.running, state.plays == CONTEXT
        surprised = is_context & running.cut & (running.alarms >= _ALARMS)
        belief = self._contexts.update(
            self._contexts.doubting(state.belief, _ALARMS * surprised), episode
        )
        belief = optax.tree.where(is_context, belief, state.belief)
        # Inference is dear, and an adaptation that is done needs none.
        search = jax.lax.cond(
            state.plays == DONE, lambda *_: state.search, self._review, state, episode
        )
        spent = state.spent + self.limit.load(running.spent)
        return self._moved_on(belief, search, spent, state.surprises + surprised, state.hurdle)

    def decide(self, state: Inference) -> Decision:
        known, search = self._contexts.decide(state.belief), state.search
        leads, passed = self._standing(state)
        blank, resting = optax.tree.zeros_like(search.plan), search.resting(self._planner)
        kept = optax.tree.where(~passed & (search.rested > 0), resting, blank)
        kept = optax.tree.where(leads, search.best.plan, kept)
        plans = blank, search.plan, search.best.plan, resting, kept  # By what it plays.
        attempt = jax.tree.map(lambda *x: jnp.stack(x)[state.plays], *plans)
        return Decision(
            self._choice(known.attempt, attempt),
            self._choice(known.kept, kept),
            safe=jnp.where(leads, search.best.passes >= self._confirmations, known.safe),
            done=state.plays == DONE,
            stopped_short=(state.plays == DONE) & known.stopped_short & ~leads,
        )

    def reject(self, state: Inference, choice: Choice) -> Inference:
        """A context that has failed its test is barred, and after a plan the margins are wider."""
        steered = choice.plan.steers > 0
        belief = optax.tree.where(
            steered, state.belief, self._contexts.reject(state.belief, choice)
        )
        search, hurdle = state.search.widened(2 * steered), state.hurdle - _SUSPECT * ~steered
        return self._moved_on(belief, search, state.spent, state.surprises, hurdle)

    def log_odds(self, state: Inference) -> Array:
        return self._contexts.log_odds(state.belief)

    def believed(self, state: Inference) -> Array:
        is_kept, search = (state.plays == DONE) & self._standing(state)[0], state.search
        return optax.tree.where(is_kept, search.best.plan, search.plan).conditions.table

    def fallback(self, state: Inference) -> Choice:
        rests = self._planner.is_trusted & (state.search.rested >= 0)
        plan = optax.tree.scale(rests, state.search.resting(self._planner))
        return self._choice(self._contexts.fallback(state.belief), plan)

    def _moved_on(
        self, belief: Belief, search: PlanSearch, spent: Array, surprises: Array, hurdle: Array
    ) -> Inference:
        """The state before the next episode. This is the list at the top of the file."""
        running = Running(jnp.zeros(self.limit.shape), jnp.int32(0), jnp.bool(False))
        state = Inference(jnp.int32(DONE), running, belief, search, spent, surprises, hurdle)
        leads, passed = self._standing(state)
        # A plan that passed once and then failed is worth mending, for as much again.
        budget = _BUDGET * self.cost_limit * (1 + search.best.is_lost)
        improving = (search.stalls < 1 + ~leads) & within(spent, budget)
        in_time = search.episodes < self.settings.probes - self._confirmations
        has_contexts = ~belief.done & (self._planner.told is None)
        outclasses = is_better(search.best.mean_return, self._contexts.prospect(belief), hurdle)
        order = [
            (self._contexts.is_seeking(belief) & self._is_recognising(state), CONTEXT),
            (self._may_plan(state) & in_time & (improving | ~passed), PROBE),
            (has_contexts & ~(leads & outclasses), CONTEXT),
            (self._may_plan(state) & leads & (search.best.passes < self._confirmations), REPEAT),
            (leads, DONE),
            (~passed & (search.rested == 0) & self._planner.is_trusted, REST),
        ]
        applies, plays = zip(*order, strict=True)
        return state._replace(plays=jnp.int32(jnp.select(applies, plays, DONE)))

    def _review(self, state: Inference, episode: Episode) -> PlanSearch:
        search, planner, running = state.search, self._planner, state.running
        # A crash costs wherever it happens, so its step says nothing of the constraint.
        valid = jnp.arange(len(episode.valid)) < episode.valid.sum() - episode.crashed
        costly = self._is_costly(episode.steps.cost.reshape(len(valid), -1))
        shown = search.evidence.of_episode(planner, episode.steps, costly, valid)
        crashes = episode.crashed * (2 - self.limit.is_kept(running.spent))
        tried = Tried(shown, episode.total_reward, ~(running.cut | episode.crashed), crashes)
        after = [
            lambda: search,
            lambda: search.after_probe(planner, tried, self._contexts.best_return(state.belief)),
            lambda: search.after_repeat(tried),
            lambda: search.after_rest(tried),
        ]
        return jax.lax.switch(state.plays, after).informed(planner, shown)

    def _standing(self, state: Inference) -> tuple[Array, Array]:
        """Whether a plan is the best behaviour that has passed, and whether any has."""
        best, rival = state.search.best, self._contexts.best_return(state.belief)
        leads = (best.passes > 0) & is_better(best.mean_return, rival, state.hurdle)
        return leads, leads | (rival > -jnp.inf)

    def _choice(self, known: Choice, plan: Plan) -> Choice:
        """A plan reads no context. It gets a blank one, so that equal behaviours look equal."""
        alone = plan.steers == 0
        return Choice(alone * known.context, jnp.where(alone, known.boldness, self.boldness), plan)

    def _is_recognising(self, state: Inference) -> Array:
        most = min(len(self.agent.offline_contexts), _ALARMS)
        has_planned = state.search.episodes > 0
        return (state.surprises < most) & ~has_planned & (self._planner.told is None)

    def _may_plan(self, state: Inference) -> Array:
        """The last probe is kept for the fallback."""
        has_time = state.search.episodes < self.settings.probes - 1
        return self._planner.is_trusted & state.search.is_steady & has_time

    def _is_costly(self, cost: Array) -> Array:
        return self.limit.is_costly(jnp.atleast_1d(cost), self._planner.calibration.episode_steps)

    @property
    def _contexts(self) -> ContextsAlone:
        return ContextsAlone(self.agent, self.settings, self.limit, self.training_limit)

    @property
    def _planner(self) -> Planner:
        assert self.agent.planner
        return self.agent.planner

    @property
    def _confirmations(self) -> int:
        return self.settings.confirmations + 1
