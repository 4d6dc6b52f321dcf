"""What the planner's stages share: their settings, and windows of logged steps."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.config.schema import Config, PlannerConfig
from costa_jax.constraints.candidates import Prior
from costa_jax.constraints.conditions import Conditions, Units, quantities
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.planning import Planning
from costa_jax.datasets.transition import Transition
from costa_jax.optimize import Adam
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Stage

_HELD_OUT = 10  # One episode in so many tests the models.
_RANK_WEIGHT = 1.0  # Better episodes show better gaits, so they are drawn more often.


class Past(NamedTuple):
    """The latest steps, oldest first. Before an episode, its first observation and actions of 0."""

    obs: Array  # [..., history + 1, obs]; the last is the present one.
    actions: Array  # [..., history + 1, action]; those that led to them.

    @classmethod
    def start(cls, obs: Array, history: int, action_size: int) -> Self:
        return cls(jnp.tile(obs, (history + 1, 1)), jnp.zeros((history + 1, action_size)))

    @property
    def now(self) -> Array:
        return self.obs[..., -1, :]

    def after(self, action: Array, next_obs: Array) -> "Past":
        pairs = zip(self, (next_obs, action), strict=True)
        return Past(*(jnp.concatenate([x[..., 1:, :], new[..., None, :]], -2) for x, new in pairs))


class Rows(NamedTuple):
    """Rows [task, row] of the logs, with the first and last of each one's episode."""

    at: Array
    first: Array
    last: Array

    def later(self, steps: Array | int) -> "Rows":
        return self._replace(at=jnp.minimum(self.at + steps, self.last))


def read(logged: Array, rows: Array) -> Array:
    """A column [task, row, ...] at `rows` [task, row, ...], with those two axes joined."""
    return jax.lax.collapse(jax.vmap(lambda x, rows: x[rows])(logged, rows), 0, 2)


class PlanningStage(Stage):
    """Its models are shared by all tasks, and take observations in the environment's units."""

    config: PlannerConfig

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Stage | None:
        return cls(config.planner, problem) if problem.planning else None

    @property
    def planning(self) -> Planning:
        assert self.problem.planning
        return self.problem.planning

    @property
    def optimizer(self) -> optax.GradientTransformation:
        rate = optax.cosine_decay_schedule(1, 1)  # It takes no traced length.
        return Adam(lambda count: self.config.learning_rate * rate(count / self.config.steps))

    def prior(self, units: Units, logged: Conditions | None = None) -> Prior:
        """Over conditions, given the training tasks' own. One on a constant would tell nothing."""
        size = self.problem.obs_size
        allowed = self.planning.allowed(size) & (units.stride > 1e-4 * units.spread)
        is_control = jnp.tile(jnp.arange(size + self.problem.action_size) >= size, 2)
        return Prior.of(units, allowed, is_control, logged or Conditions.none(1, 1))

    def blank_past(self) -> Past:
        obs = jnp.zeros(self.problem.obs_size)
        return Past.start(obs, self.planning.history, self.problem.action_size)

    def rows(self, sampler: Sampler, key: Array, count: int, held_out: bool = False) -> Rows:
        """About `count` rows in all. A log of few episodes holds none out."""

        def of_task(task: Dataset, key: Array) -> Rows:
            episodes = task.episodes
            tests = (jnp.arange(len(episodes.length)) + 1) % _HELD_OUT == 0
            used = (tests == held_out) | ~jnp.any(tests & (episodes.length > 0))
            weights = used * episodes.length * jnp.exp(_RANK_WEIGHT * episodes.rank)
            chosen, rows = task.episode_rows(key, weights, -(-count // self.problem.tasks), 1)
            first = episodes.start[chosen]
            return Rows(rows[:, 0], first, first + episodes.length[chosen] - 1)

        return sampler.rows(key, of_task)

    def past(self, steps: Transition, rows: Rows) -> Past:
        """The windows [row] that lead to `rows` of `steps` [task, row]."""
        at = rows.at[..., None] - jnp.arange(self.planning.history, -1, -1)
        first = rows.first[..., None]
        actions = jnp.clip(read(steps.action, jnp.maximum(at - 1, first)), -1, 1)
        acted = jax.lax.collapse(at > first, 0, 2)[..., None]
        return Past(read(steps.obs, jnp.maximum(at, first)), acted * actions)

    def quantities(self, obs: Array, last_action: Array, action: Array, next_obs: Array) -> Array:
        last, control = map(self.planning.controls, (last_action, action))
        return quantities(obs, last, control, next_obs)

    def logged_quantities(self, steps: Transition, rows: Rows) -> Array:
        """[row, quantity]. An episode's first action counts as no change."""
        before = jnp.maximum(rows.at - 1, rows.first)
        last, action = (jnp.clip(read(steps.action, x), -1, 1) for x in (before, rows.at))
        return self.quantities(
            read(steps.obs, rows.at), last, action, read(steps.next_obs, rows.at)
        )
