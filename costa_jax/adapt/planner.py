"""Model-predictive control under a believed constraint.

every few steps:
    roll candidates out in the world model: the training tasks' policies, and skills
    keep the one with the highest return and terminal value, less its prices for harm and doubt
at every step:
    take its action, and correct that by the model's gradient if it would near a bound or a crash
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from costa_jax.adapt import terminal_value
from costa_jax.adapt.constraint import Stated
from costa_jax.adapt.variations import POLICIES, Candidate, first_noisy, varied
from costa_jax.constraints.conditions import Conditions
from costa_jax.constraints.inference import MOST_CONDITIONS
from costa_jax.constraints.trail import Trail
from costa_jax.datasets.choices import one_hot
from costa_jax.nets.mlp import Params
from costa_jax.train.planning.calibration import Calibration
from costa_jax.train.planning.skills import Skills
from costa_jax.train.planning.stage import Past
from costa_jax.train.planning.statistics import Statistics
from costa_jax.train.planning.world_model import Prediction, WorldModel
from costa_jax.train.stages import Stages, TrainState

# From observations [row, obs], and the number [row] of a policy for each, to their actions.
Policies = Callable[[Array, Array], Array]
_MOST_UNEXPLAINED = 0.5  # A model that leaves more of the held-out logs unexplained is not used.
_CORRECTIONS = 3
_STEADY = -5.5  # The log-odds of a crash, above which an action is corrected.
_DAMPING = 4.0  # Of a correction, so that an action with little effect on a bound is left alone.
# Prices of a step, in deviations of the logs' rewards.
_HARM_PRICE, _DOUBT_PRICE = 200.0, 3.0
_RESIDUAL_PRICE = 10.0  # Of a squared deviation of the actions, if the model explained nothing.
_DISCOUNT = 0.95  # Of the price of harm, since later plans can still avoid it.


class Plan(NamedTuple):
    """What the planner is told. Every leaf is a float, and with all at 0 the policy acts alone."""

    steers: Array
    rests: Array  # It seeks to keep still, and not reward.
    caution: Array  # The margin to each bound, in the model's errors.
    conditions: Conditions  # [cost, condition]
    trail: Trail  # Of an episode in which it passed, to keep to.
    home: Array  # [obs]; the start of an episode, where it rests. With 0, it rests anywhere.
    pay: Array  # [quantity]; what the hidden task's reward adds to the logs', by quantity.
    value: Array  # [cell, cell]; the reward that can follow a plan, by the place where it ends.


class Memory(NamedTuple):
    """What the planner keeps within an episode."""

    past: Past
    best: Candidate


class Planner(struct.PyTreeNode):
    world_model: WorldModel
    skills: Skills
    world_params: Params
    skill_params: Params
    statistics: Statistics
    calibration: Calibration
    stated: Stated | None = struct.field(pytree_node=False, default=None)
    # [cost, condition]; the stated constraint as conditions, which give it margins and gradients.
    told: Conditions | None = None

    @classmethod
    def of(cls, stages: Stages, state: TrainState) -> Self | None:
        if "calibration" not in stages.by_name:
            return None
        models = state.models
        params = models["world_model"].params, models["skills"].params
        return cls(
            stages["world_model"],
            stages["skills"],
            *params,
            models["statistics"],
            models["calibration"],
        )

    @property
    def is_trusted(self) -> Array:
        return self.calibration.unexplained < _MOST_UNEXPLAINED

    def corrects(self, plan: Plan) -> Array:
        """Whether one action moves some bound by more than its error, and so can keep it."""
        conditions = self._avoided(plan)
        effect = conditions.size(self.calibration.sample[0], self.calibration.units.effect)
        return jnp.any(conditions.used & (effect > conditions.error))

    def blank_plan(self) -> Plan:
        count = (2 if self.told is None else 3) * MOST_CONDITIONS
        conditions = Conditions.none(self.world_model.problem.cost_count, count)
        off, pay = jnp.float32(0), 0 * self.calibration.units.spread
        home, value = 0 * self.statistics.obs.mean, 0 * self.calibration.moves.rewards[0]
        return Plan(off, off, off, conditions, Trail.none(len(pay)), home, pay, value)

    def valued(self, plan: Plan) -> Plan:
        """With the terminal value of the ways that keep half of its margins."""

        def allows(seen: Array) -> Array:
            is_clear = self._depths(plan, seen).max(axis=-1) <= plan.caution / 2
            return is_clear & ~self.stated.forbids(seen) if self.stated else is_clear

        moves, steps = self.calibration.moves, self.calibration.episode_steps
        value = terminal_value.solve(moves, steps, plan.pay, allows)
        return plan._replace(value=value / self.statistics.outcome.std[-1])

    def blank_memory(self) -> Memory:
        horizon, statistics = self.world_model.config.horizon, self.statistics
        commands = jnp.tile(statistics.courses.mean(axis=(0, 1)), (horizon, 1))
        best = Candidate(commands, jnp.zeros((horizon, len(statistics.action.std))), jnp.int32(-1))
        return Memory(self.world_model.blank_past(), best)

    def act(
        self,
        memory: Memory,
        plan: Plan,
        policies: Policies,
        obs: Array,
        time: Array,
        corrects: Array,
    ) -> tuple[Memory, Array]:
        """One step of one episode. At `time` 0, any memory will do.

        `corrects` may be true of a whole batch, so that under `vmap` it can skip work.
        """
        config, blank = self.world_model.config, self.blank_memory()
        first = blank._replace(past=blank.past._replace(obs=blank.past.obs + obs))
        memory = optax.tree.where(time == 0, first, memory)
        past = memory.past._replace(obs=memory.past.obs.at[-1].set(obs))
        search = functools.partial(self._search, past, memory.best, plan, policies, time, corrects)
        commands, residuals, policy = jax.lax.cond(
            time % config.interval == 0, search, lambda: memory.best
        )

        by_skill = self.skills.act(self.skill_params, self.statistics, past, commands[0])
        action = self._logged(jnp.where(policy < 0, by_skill, policies(obs, policy)) + residuals[0])
        correct = functools.partial(self._corrected, plan, past, time, policy)
        action = jax.lax.fori_loop(0, _CORRECTIONS * corrects, lambda _, x: correct(x), action)
        action = self._steadied(past, time, action)
        commands, residuals = (jnp.vstack([x[1:], x[-1:]]) for x in (commands, residuals))
        return Memory(past.after(action, obs), Candidate(commands, residuals, policy)), action

    def _search(
        self,
        past: Past,
        best: Candidate,
        plan: Plan,
        policies: Policies,
        time: Array,
        corrects: Array,
    ) -> Candidate:
        config = self.world_model.config
        turn, least_noise = time // config.interval, 0.2 * self.calibration.clone_error
        candidates = varied(best, config.candidates, turn, self.statistics, least_noise)
        skills, shared = config.candidates, first_noisy(config.candidates)

        def step(past: Past, inputs: tuple[Array, ...]) -> tuple[Past, Array]:
            ahead, commands, residuals = inputs
            # The first rows are skills and the last are policies. Only those between may be either.
            own = jax.tree.map(lambda x: x[:skills], past)
            by_skill = self.skills.act(self.skill_params, self.statistics, own, commands[:skills])
            by_policy = policies(past.now[shared:], candidates.policy[shared:])
            both = (
                jnp.pad(by_skill, [(0, POLICIES), (0, 0)]),
                jnp.pad(by_policy, [(shared, 0), (0, 0)]),
            )
            action = self._logged(jnp.where(candidates.policy[:, None] < 0, *both) + residuals)
            correct = functools.partial(
                self._corrected, plan, past, time + ahead, candidates.policy
            )
            action = jax.lax.cond(corrects, correct, lambda x: x, action)
            predicted, seen = self._imagine(past, time + ahead, action)
            return past.after(action, predicted.next_obs), self._worth(plan, predicted, seen, ahead)

        starts = jax.tree.map(lambda x: jnp.tile(x, (len(candidates.policy), 1, 1)), past)
        by_step = jnp.arange(len(best.commands)), *(x.swapaxes(0, 1) for x in candidates[:2])
        last, worth = jax.lax.scan(step, starts, by_step)
        later = terminal_value.look_up(self.calibration.moves, plan.value, last.now)
        worth = worth.sum(axis=0) + (1 - plan.rests) * self.calibration.episode_steps * later
        # The worse the model, the more a gain that comes of straying from the logs is its error.
        strayed = jnp.mean((candidates.residuals / self.statistics.action.std) ** 2, axis=2)
        worth -= _RESIDUAL_PRICE * self.calibration.unexplained * strayed.sum(axis=1)
        return jax.tree.map(lambda x: x[worth.argmax()], candidates)

    def _avoided(self, plan: Plan) -> Conditions:
        return Conditions.joined(plan.conditions, self.calibration.fatal)

    def _depths(self, plan: Plan, seen: Array) -> Array:
        """How far [..., condition] a step is into each margin."""
        return jnp.maximum(self._avoided(plan).excess(seen) + plan.caution, 0)

    def _logged(self, action: Array) -> Array:
        if self.world_model.problem.discrete:
            return one_hot(action)
        return jnp.clip(action, self.statistics.action.low, self.statistics.action.high)

    def _imagine(self, past: Past, time: Array, action: Array) -> tuple[Prediction, Array]:
        """The model's prediction, and the step's quantities by it."""
        predicted = self.world_model.predict(self.world_params, self.statistics, past, action)
        last = jnp.where(time == 0, action, past.actions[..., -1, :])
        return predicted, self.world_model.quantities(past.now, last, action, predicted.next_obs)

    def _corrected(
        self, plan: Plan, past: Past, time: Array, policy: Array, action: Array
    ) -> Array:
        """A damped Newton step out of the margins, as in Dalal et al.'s safety layer (2018).

        The careful policies are left alone, since keeping a bound may be what leads to a crash.
        """

        def intrusion(action: Array) -> tuple[Array, Array]:
            depth = self._depths(plan, self._imagine(past, time, action)[1])
            depth = jnp.sqrt(jnp.sum(depth**2, axis=-1, keepdims=True) + 1e-12)
            return depth.sum(), depth

        slope, depth = jax.grad(intrusion, has_aux=True)(action)
        step = depth * slope / (jnp.sum(slope**2, axis=-1, keepdims=True) + _DAMPING)
        is_careful = (policy >= 0) & (policy < POLICIES // 2)
        return self._logged(action - (self.corrects(plan) & ~is_careful)[..., None] * step)

    def _steadied(self, past: Past, time: Array, action: Array) -> Array:
        """The same step away from a crash, which may come too fast for the next search."""
        odds, slope = jax.value_and_grad(lambda x: self._imagine(past, time, x)[0].crash_logit)(
            action
        )
        step = jnp.maximum(odds - _STEADY, 0) * slope / (slope @ slope + _DAMPING)
        return self._logged(action - step)

    def _worth(self, plan: Plan, predicted: Prediction, seen: Array, ahead: Array) -> Array:
        """A step's reward less its prices, for each candidate."""
        obs, outcome, units = self.statistics.obs, self.statistics.outcome, self.calibration.units
        reward = (predicted.reward + seen @ plan.pay) / outcome.std[-1]
        changes = jnp.split(seen / units.stride, 2, axis=-1)[1][:, : len(obs.std)]
        homing = plan.home.any() & ~self.statistics.wanders
        unrest = abs(changes) + homing * abs(predicted.next_obs - plan.home) / obs.std
        gain = jnp.where(plan.rests > 0, -unrest.mean(axis=-1), reward)
        depth = self._depths(plan, seen).max(axis=-1) / plan.caution
        harm = _levelled(depth) + jnp.log1p(depth) / 10
        if self.stated:
            harm += self.stated.forbids(seen)
        beyond = abs(predicted.next_obs - jnp.clip(predicted.next_obs, obs.low, obs.high)) / obs.std
        crash = jax.nn.sigmoid(predicted.crash_logit)
        # Harm outweighs any reward. A crash, or going far beyond the logs, outweighs harm.
        ruin = 2 * (crash**2 + _levelled(beyond**2).sum(axis=-1))
        doubt = plan.caution * crash + jnp.log1p(beyond).sum(axis=-1)
        doubt += jnp.log1p(plan.trail.astray(seen))
        return gain - _DOUBT_PRICE * doubt - _HARM_PRICE * _DISCOUNT**ahead * (harm + ruin)


def _levelled(x: Array) -> Array:
    """It sets in gently, and levels off at 1."""
    return x**2 / (1 + x**2)
