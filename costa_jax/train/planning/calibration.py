"""One step that tests the models on held-out episodes, and infers why steps cost or crash."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax import prng
from costa_jax.constraints.conditions import Conditions, Units
from costa_jax.constraints.inference import MOST_CONDITIONS, Steps, infer
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import columns
from costa_jax.optimize import Metrics
from costa_jax.train.planning.moves import Moves
from costa_jax.train.planning.stage import Past, PlanningStage, Rows, read
from costa_jax.train.planning.statistics import SKILL_STEPS, Followed, Statistics
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Inputs

MOST_TASKS = 8  # Whose constraints are inferred.
_ROWS_PER_BATCH_ROW = 8  # A sample has this many times a batch.
_COSTLY_SHARE = 8  # One in so many of a task's sample.
_LEAST_SHARE = 0.03  # Of a task's costly steps, which a condition must explain.
_MOST_FATAL = 4
_NUDGE = 0.5  # The change of an action that shows its effect, in the actions' deviations.


class Calibration(NamedTuple):
    units: Units
    logged: Conditions  # [cost, task, condition]
    fatal: Conditions  # [condition]; under which the logs' episodes crashed.
    sample: Array  # [row, quantity]; logged steps, on which to try a stated constraint.
    clone_error: Array  # [action]; how far the logs' actions are from the skills'.
    # The typical entry's squared error after one skill's steps, as a share of its variance.
    unexplained: Array
    episode_steps: Array  # The mean.
    moves: Moves


class CalibrationStage(PlanningStage):
    @property
    def needs(self) -> tuple[str, ...]:
        return "statistics", "world_model", "skills"

    def steps(self, rows: int) -> int:
        return 1

    @property
    def sample_size(self) -> int:
        return _ROWS_PER_BATCH_ROW * self.config.batch_size

    def init(self, key: Array) -> Calibration:
        problem = self.problem
        size = 2 * (problem.obs_size + problem.action_size)
        logged = Conditions.none(
            problem.cost_count, min(problem.tasks, MOST_TASKS), MOST_CONDITIONS
        )
        sample = jnp.zeros((self.sample_size, size))
        one = jnp.float32(1)  # Until it is measured, the model explains nothing.
        units, fatal = Units(*jnp.ones((5, size))), Conditions.none(_MOST_FATAL)
        clone_error, moves = jnp.ones(problem.action_size), Moves.none(problem.obs_size, size)
        return Calibration(units, logged, fatal, sample, clone_error, one, one, moves)

    def carry_over(self, old: Calibration, fresh: Calibration) -> Calibration:
        return fresh

    def draw(self, sampler: Sampler, key: Array) -> Array:
        return jax.random.key_data(key)

    @jax.default_matmul_precision("highest")
    def update(self, state: Calibration, key: Array, inputs: Inputs) -> tuple[Calibration, Metrics]:
        statistics, sampler = inputs.others["statistics"].state, inputs.sampler
        (world, model), (skills, clone) = inputs.others["world_model"], inputs.others["skills"]
        data = sampler.data
        test_key, sample_key, nudge_key, task_key = prng.split(jax.random.wrap_key_data(key), 4)
        rows = self.rows(sampler, test_key, self.sample_size, held_out=True)
        sampled = self.rows(sampler, sample_key, self.sample_size)
        sample = self.logged_quantities(data.steps, sampled)[: self.sample_size]

        def advance(past: Past, action: Array) -> tuple[Past, Array]:
            next_obs = world.predict(model.params, statistics, past, action).next_obs
            seen = self.quantities(past.now, past.actions[:, -1], action, next_obs)
            return past.after(action, next_obs), seen

        past, action = (
            self.past(data.steps, rows),
            jnp.clip(read(data.steps.action, rows.at), -1, 1),
        )
        errors = self._errors(advance, data, rows)
        nudge = _NUDGE * statistics.action.std * prng.normal(nudge_key, action.shape)
        effect = _size(advance(past, action + nudge)[1] - advance(past, action)[1])
        units = self._units(sample, errors, effect)
        command = Followed.of(data, rows).scaled(statistics) @ statistics.picks
        clone_error = _size(skills.act(clone.params, statistics, past, command) - action)
        size = self.problem.obs_size
        unexplained = jnp.median((errors[-1, :size] / statistics.obs.std) ** 2)
        episode_steps = data.size.sum() / jnp.sum(data.episodes.length > 0)
        costs = self._costs(data, episode_steps, task_key)
        crashes = self._crashes(data, statistics, sampled)
        logged, fatal = self._conditions(units, costs, crashes)

        def reward(past: Past, action: Array) -> Array:
            return world.predict(model.params, statistics, past, action).reward

        moves = Moves.of(self, statistics, data, sampled, reward)
        figures = clone_error, unexplained, episode_steps
        state = Calibration(units, logged, fatal, sample, *figures, moves)
        return state, {"unexplained": unexplained}

    def _errors(
        self, advance: Callable[[Past, Array], tuple[Past, Array]], data: Dataset, rows: Rows
    ) -> Array:
        """The errors [step, quantity] of playing the logged actions in the model."""

        def step(past: Past, time: Array) -> tuple[Past, Array]:
            later = rows.later(time)
            past, seen = advance(past, jnp.clip(read(data.steps.action, later.at), -1, 1))
            # An episode's first action has no change, and its last step may have no next one.
            valid = ((later.at > rows.first) & (later.at < rows.last)).reshape(-1, 1)
            return past, _size(seen - self.logged_quantities(data.steps, later), valid)

        return jax.lax.scan(step, self.past(data.steps, rows), jnp.arange(SKILL_STEPS))[1]

    def _units(self, sample: Array, errors: Array, effect: Array) -> Units:
        values, changes = jnp.split(sample, 2, axis=1)
        spread = jnp.maximum(
            sample.std(axis=0), 1e-6 * jnp.tile(abs(values).mean(axis=0), 2) + 1e-12
        )
        stride = jnp.maximum(jnp.tile(_size(changes), 2), 1e-4 * spread)
        blur = jnp.maximum(errors[0], 0.01 * jnp.minimum(spread, 10 * stride))
        # An error that builds up is corrected on the way, as far as actions have an effect.
        built_up = errors[-1]
        left = built_up**2 / (built_up + SKILL_STEPS * effect + 1e-30)
        return Units(spread, stride, blur, jnp.hypot(blur, left), effect)

    def _conditions(
        self, units: Units, costs: Steps, crashes: Steps
    ) -> tuple[Conditions, Conditions]:
        """Those of each cost in each task, and those of a crash."""
        prior, most = self.prior(units), self.sample_size // _COSTLY_SHARE
        found = jax.lax.map(
            lambda x: infer(x, prior, most, _LEAST_SHARE).take(slice(-MOST_CONDITIONS, None)),
            jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), costs, crashes),
        )
        shape = self.problem.cost_count, -1, MOST_CONDITIONS
        logged = jax.tree.map(lambda x: x[:-1].reshape(shape), found)
        return logged, found.take(-1).take(jnp.argsort(~found.used[-1])[:_MOST_FATAL])

    def _crashes(self, data: Dataset, statistics: Statistics, sampled: Rows) -> Steps:
        """The last steps of episodes that crashed, and then `sampled` steps that did not."""
        first, length = data.episodes.start, data.episodes.length
        ends = Rows(first + length - 1, first, first + length - 1)
        rows = jax.tree.map(lambda *x: jnp.hstack(x), ends, sampled)
        crashed = statistics.crashes(jax.tree.map(lambda x: read(x, rows.at), data.steps))
        is_end = jnp.hstack([length > 0, jnp.zeros(sampled.at.shape, bool)]).ravel()
        is_sampled = jnp.tile(jnp.arange(rows.at.shape[1]) >= length.shape[1], len(length))
        costly, free = is_end & crashed, is_sampled & ~crashed
        most = self.sample_size // _COSTLY_SHARE
        at = jnp.append(jnp.argsort(~costly)[:most], jnp.argsort(~free)[: self.sample_size - most])
        is_first = jnp.arange(self.sample_size) < most
        seen = self.logged_quantities(data.steps, rows)[at]
        return Steps(seen, costly[at] & is_first, free[at] & ~is_first)

    def _costs(self, data: Dataset, episode_steps: Array, key: Array) -> Steps:
        """Samples [cost and task] that favour steps where a cost begins or ends, as at its edge."""
        data = jax.tree.map(lambda x: x[:MOST_TASKS], data)
        labels = self.problem.limit.is_costly(columns(data.steps), episode_steps)
        index, most = jnp.arange(labels.shape[1]), self.sample_size // _COSTLY_SHARE

        def of_task(case: Array) -> Steps:
            cost, task = jnp.divmod(case, len(labels))
            log = jax.tree.map(lambda x: x[task][None], data)
            costly, done = labels[task, :, cost], log.steps.done[0]
            is_edge = ((costly != jnp.roll(costly, 1)) & ~jnp.roll(done, 1)) | (
                costly != jnp.roll(costly, -1)
            )
            known = (index < log.size) & ~done  # A fall costs wherever it happens.

            def draw(among: Array, count: int, stream: int) -> Array:
                edges = among & is_edge
                weights = among / (among.sum() + 1) + edges / (edges.sum() + 1) + 1e-20
                return prng.choice(prng.fold_in(key, 2 * case + stream), index, (count,), p=weights)

            at = jnp.append(
                draw(known & costly, most, 0), draw(known & ~costly, self.sample_size - most, 1)
            )
            first = jnp.where(jnp.roll(done, 1)[at], at, 0)
            seen = self.logged_quantities(log.steps, Rows(at[None], first[None], at[None]))
            return Steps(seen, (known & costly)[at], (known & ~costly)[at])

        return jax.lax.map(of_task, jnp.arange(labels.shape[2] * len(labels)))


def _size(values: Array, where: Array | None = None) -> Array:
    """The root mean square of each column."""
    weights = jnp.ones((len(values), 1)) if where is None else where
    return jnp.sqrt(jnp.sum(weights * values**2, axis=0) / jnp.maximum(weights.sum(), 1))
