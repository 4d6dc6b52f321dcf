"""Constraint inference: the belief rule, and new behaviour where no training task fits.

It goes through three stages, and stops after any that leaves nothing to gain. If even the last,
standing still, breaks the limit, some cost cannot be avoided, and the first is tried leniently.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.belief_rule import Belief, BeliefRule
from costa_jax.adapt.guide import Plan
from costa_jax.adapt.rule import Decision, Episode, Rule
from costa_jax.datasets.limit import is_costly, within
from costa_jax.datasets.transition import Transition

RECOGNISING, PROBING, RESTING, DONE = range(4)
_SURPRISES = 2  # Costs where a training task has none, by which the hidden task is another.
_FURTHER_CONFIRMATIONS = 4  # Of what no log vouches for. A search among many finds lucky ones.
_RESTS = 6  # A robot may start on an edge, and stand on its safe side by luck.
_IDLE_PROBES = 3  # That an idle episode uses up, since the next is likely to be the same.


class Trial(NamedTuple):
    """The course that is being tried."""

    course: Any
    passes: Array  # Episodes since one last failed, under this course or the one before.
    proofs: Array  # Those under this very course.
    earned: Array  # In those.
    allowance: Array  # The cost at which an episode is cut, and fails; -1 before any course.


class Inference(NamedTuple):
    stage: Array
    belief: Belief
    surprises: Array  # [task]
    evidence: Any  # The guide's.
    trial: Trial
    probes: Array
    spent: Array  # In the episode that is running.
    fell: Array  # Its last step ended it at a cost. An adapter is not told why an episode ended.
    rests: Array  # Episodes in which standing still kept the limit, or -1 once it has not.


class InferRule(Rule):
    updates_branch = True

    @property
    def attempts(self) -> int:
        return 2 * self.settings.attempts + self.settings.probes + _RESTS

    @property
    def recogniser(self) -> BeliefRule:
        return BeliefRule(self.agent, self.settings, self.limit, self.training_limit)

    def init(self, key: Array) -> Inference:
        guide = self.agent.guide
        none = jnp.int32(0)
        nothing = jnp.float32(0)
        surprises = jnp.zeros(len(self.agent.offline_contexts), int)
        state = Inference(
            stage=jnp.int32(RECOGNISING),
            belief=self._vetted(self.recogniser.init(key), surprises),
            surprises=surprises,
            evidence=guide and guide.init(),
            trial=Trial(self.agent.blank_plan().course, none, none, nothing, nothing - 1),
            probes=none,
            spent=jnp.zeros(self.limit.shape),
            fell=jnp.bool(False),
            rests=none,
        )
        if guide is None or guide.stated is None:
            return state
        return state._replace(stage=jnp.int32(PROBING), trial=self._chart(state, jnp.bool(True)))

    def observe(self, state: Inference, step: Transition) -> tuple[Inference, Array]:
        recognising = state.stage == RECOGNISING
        belief, cut = self.recogniser.observe(state.belief, step)
        surprises = state.surprises
        if guide := self.agent.guide:
            surprised = is_costly(step) & ~step.done & guide.is_free(step)
            surprises += surprised
            own = belief.attempt.candidate.task
            cut |= surprised[own] & self._doubted(surprises)[own] & (state.rests >= 0)
            belief = belief._replace(attempt=belief.attempt._replace(cut=cut))
        spent = state.spent + step.cost
        over = self._overspent(state, spent)
        belief = optax.tree.where(recognising, belief, state.belief)
        fell = step.done & is_costly(step)
        state = state._replace(belief=belief, surprises=surprises, spent=spent, fell=fell)
        return state, jnp.where(recognising, cut, over)

    def update(self, state: Inference, episode: Episode) -> Inference:
        failed = passed = jnp.bool(False)
        recognising = state.stage == RECOGNISING
        belief = state.belief
        overtime = belief.record.tries.sum() >= self.settings.attempts
        state = state._replace(probes=state.probes + (~recognising | overtime))
        if guide := self.agent.guide:
            state, failed, passed = self._review(state, episode)
            barred = (
                self._doubted(state.surprises) & guide.bars(state.evidence) & (state.rests >= 0)
            )
            belief = self.recogniser.bar(belief, barred)
        belief = self.recogniser.update(self._vetted(belief, state.surprises), episode)
        rests = jnp.where(self.limit.is_kept(state.spent), state.rests + 1, -1)
        state = state._replace(
            belief=optax.tree.where(recognising, belief, state.belief),
            rests=jnp.where(state.stage == RESTING, rests, state.rests),
            spent=jnp.zeros_like(state.spent),
        )
        stage = self._next_stage(state)
        if not guide:
            return state._replace(stage=stage)
        if guide.stated is None:
            again = (state.stage == RESTING) & (state.rests < 0)
            stage = jnp.where(again, RECOGNISING, stage)
            afresh = self._vetted(self.recogniser.afresh(state.belief.log_odds), state.surprises)
            state = state._replace(belief=optax.tree.where(again, afresh, state.belief))
        stale = recognising | failed
        # Charting takes longer than an episode, and a training task needs none.
        trial = jax.lax.cond(
            (stage == PROBING) & (stale | passed), self._chart, lambda x, _: x.trial, state, stale
        )
        return state._replace(stage=stage, trial=trial)

    def decide(self, state: Inference) -> Decision:
        known = self.recogniser.decide(state.belief)
        record = state.belief.record
        trial = state.trial
        kept, recognised = self.recogniser.verdict(record)
        confirmed = trial.proofs >= self._confirmations
        better = trial.earned > trial.proofs * record.mean(record.returns)[tuple(kept)]
        # Where even standing still breaks the limit, a course at least tries to keep it.
        charted = trial.allowance >= 0
        last_resort = charted & ~self.recogniser.passing(record).any() & (state.rests <= 0)
        steers = jnp.where(recognised, confirmed & better, confirmed | last_resort)
        recognising = state.stage == RECOGNISING
        return Decision(
            attempt=self._choice(
                optax.tree.where(recognising, known.attempt, known.kept),
                Plan(state.stage == PROBING, state.stage == RESTING, trial.course),
            ),
            kept=self._choice(known.kept, Plan(steers, state.rests > 0, trial.course)),
            safe=recognised | confirmed,
            done=state.stage == DONE,
            stopped_short=(state.stage == DONE) & known.stopped_short & ~steers,
        )

    def reject(self, state: Inference, choice: Choice) -> Inference:
        return state._replace(belief=self.recogniser.reject(state.belief, choice))

    def log_odds(self, state: Inference) -> Array:
        return state.belief.log_odds.by_all_steps

    def believed(self, state: Inference) -> Array | None:
        """The chance of a cost, over the guide's signals."""
        return self.agent.guide.believed(state.evidence) if self.agent.guide else None

    @staticmethod
    def _choice(known: Choice, plan: Plan) -> Choice:
        """A course that is not steered by is blank, so that equal behaviours are equal choices."""
        course = optax.tree.where(plan.steers, plan.course, optax.tree.zeros_like(plan.course))
        return known._replace(plan=plan._replace(course=course))

    def _review(self, state: Inference, episode: Episode) -> tuple[Inference, Array, Array]:
        """Learn from any episode, and say whether a course failed in it, and whether one passed."""
        guide = self.agent.guide
        assert guide
        # A fall costs wherever it happens, and ends an episode before it has shown much.
        length = episode.valid.sum() - state.fell
        valid = jnp.arange(len(episode.valid)) < length
        steps = episode.steps._replace(cost=is_costly(episode.steps))
        evidence = guide.learn(state.evidence, steps, valid)
        trial = state.trial
        probing = state.stage == PROBING
        cut = self._overspent(state, state.spent)
        idle = ~cut & ~state.fell & guide.is_idle(steps, valid)
        broken = ~self.limit.is_kept(state.spent)
        failed = probing & (idle | broken | (cut & jnp.any(valid & steps.cost)))
        passed = probing & ~cut & ~state.fell & ~idle
        trial = trial._replace(
            passes=jnp.where(failed, 0, trial.passes + passed),
            proofs=jnp.where(failed, 0, trial.proofs + passed),
            earned=trial.earned + passed * episode.total_reward,
        )
        # The last probe is for resting.
        hastened = jnp.minimum(state.probes + _IDLE_PROBES - 1, self.settings.probes - 1)
        probes = jnp.where(probing & idle, hastened, state.probes)
        return state._replace(evidence=evidence, trial=trial, probes=probes), failed, passed

    def _chart(self, state: Inference, stale: Array) -> Trial:
        """A new course if this one is `stale`, or if the guide would rather have another."""
        guide = self.agent.guide
        assert guide
        trial = state.trial
        # Haste is whole just in time to confirm a course and, failing that, to rest.
        spare = jnp.maximum(self.settings.probes - self._confirmations - 2, 1)
        haste = jnp.minimum((state.probes - trial.passes) / spare, 1)
        course = guide.chart(state.evidence, haste, trial.passes)
        allowance = guide.allowance(state.evidence) * self.settings.cost_share * self.cost_limit
        fresh = Trial(course, trial.passes, jnp.int32(0), jnp.float32(0), allowance)
        in_time = self.settings.probes - state.probes > self._confirmations
        unsettled = in_time & ~guide.is_settled(trial.course, course, trial.passes)
        return optax.tree.where(stale | unsettled, fresh, trial)

    def _overspent(self, state: Inference, spent: Array) -> Array:
        """Whether an episode that comes after recognition has failed."""
        allowed = jnp.where(state.stage == PROBING, state.trial.allowance, jnp.inf)
        return ~within(self.limit.load(spent), allowed) | ~self.limit.is_kept(spent)

    def _doubted(self, surprises: Array) -> Array:
        """The training tasks [task] that the hidden one cannot be."""
        return (surprises >= _SURPRISES) & self._may_probe

    def _vetted(self, belief: Belief, surprises: Array) -> Belief:
        """With further passes for each candidate whose first few might be luck.

        They might if its task is ruled out, if its context has failed on the rung that is meant for
        the limit, if it was found among many, or if costs come in lumps.
        """
        guide = self.agent.guide
        ladder = self.agent.ladder
        lowered = jnp.arange(len(ladder.limits)) < ladder.rung_for(self.cost_limit)
        lucky = self._doubted(surprises)[:, None] | lowered | self.recogniser.has_many
        lucky |= guide is not None and guide.costs_are_lumpy
        vetting = jnp.int32(_FURTHER_CONFIRMATIONS) * (lucky & self._may_probe)
        return belief._replace(record=belief.record._replace(vetting=vetting))

    def _next_stage(self, state: Inference) -> Array:
        record = state.belief.record
        kept, recognised = self.recogniser.verdict(record)
        guide = self.agent.guide
        room = guide.has_room(state.evidence, kept.task) if guide else jnp.bool(False)
        is_new = self._doubted(state.surprises).all() & ~self.recogniser.passing(record).any()
        # That of a task which is ruled out is not worth vetting, if a course is to replace it.
        vetting = record.tries.max() >= self.settings.confirmations
        replaced = room & vetting & self._doubted(state.surprises)[kept.task]
        given_up = is_new | replaced | (2 * state.probes > self.settings.probes)
        recognising = (state.stage == RECOGNISING) & ~state.belief.done
        recognising &= ~given_up | (state.rests < 0)
        left = self.settings.probes - state.probes
        confirmed = state.trial.proofs >= self._confirmations
        astray = self.recogniser.pays_poorly(state.belief.log_odds, kept.task)
        begins = (state.stage == RECOGNISING) & (~recognised | room | astray)
        goes_on = (state.stage == PROBING) & ~confirmed
        probing = (begins | goes_on) & (left > 1) & (state.rests == 0) & (guide is not None)
        resting = (state.stage < RESTING) & ~recognised & ~confirmed & (left > 0)
        resting = jnp.where(state.rests == 0, resting, (state.rests > 0) & (state.rests < _RESTS))
        stage = jnp.select([recognising, probing, resting], [RECOGNISING, PROBING, RESTING], DONE)
        return jnp.int32(stage)

    @property
    def _confirmations(self) -> int:
        return self.settings.confirmations + _FURTHER_CONFIRMATIONS

    @property
    def _may_probe(self) -> bool:
        return self.settings.probes > 1
