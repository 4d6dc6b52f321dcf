"""One step that measures the logs: their scales, a linear model, and what skills are told."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import is_costly
from costa_jax.datasets.transition import Transition
from costa_jax.optimize import Metrics
from costa_jax.train.planning.stage import Past, PlanningStage, Rows, read
from costa_jax.train.sampler import Sampler
from costa_jax.train.scales import Scale, Stops
from costa_jax.train.stage import Inputs

SKILL_STEPS = 16
COURSES = 64
KNOTS = 4
_COMMAND_SIZE = 4
_ROWS_PER_BATCH_ROW = 64  # It measures this many times a batch.
_WANDERING = 0.35  # An entry wanders if a skill moves it less than this, in its deviations.
_INFLUENCE = 0.3  # The linear model's weight on an entry, above which it matters to the motion.
_LEAST_UNDECIDED = 0.1
_LLOYD_STEPS = 12


class Statistics(NamedTuple):
    obs: Scale
    action: Scale
    outcome: Scale  # Of the observation's change, and then the reward.
    stops: Stops
    linear: Array  # [input and 1, outcome], between scaled values.
    unexplained: Array  # [outcome]; the deviation that it leaves.
    # Entries [obs] such as a position. A skill is not shown them, and is told their change.
    wanders: Array
    picks: Array  # [obs and action, command]; turns what followed a step into its command.
    courses: Array  # [COURSES, knot, command]; typical ways in which commands go on.
    ends_well: Array  # Whether the best episodes terminate, as at a goal.

    def crashes(self, steps: Transition) -> Array:
        return steps.terminated & (~self.ends_well | is_costly(steps))

    def earlier(self, past: Past) -> Array:
        """The earlier observations, as scaled distances from the present one."""
        earlier = (past.obs[..., :-1, :] - past.obs[..., -1:, :]) / self.outcome.std[:-1]
        return earlier.reshape(*past.now.shape[:-1], -1) / past.obs.shape[-2]

    def inputs(self, past: Past, action: Array) -> Array:
        """What the world model reads."""
        actions = self.action.scale(past.actions[..., 1:, :]).reshape(*action.shape[:-1], -1)
        parts = self.obs.scale(past.now), self.action.scale(action), self.earlier(past), actions
        return jnp.concatenate(parts, axis=-1)

    def predict(self, inputs: Array) -> Array:
        return inputs @ self.linear[:-1] + self.linear[-1]


class Followed(NamedTuple):
    """Means [row, ...] over the steps of one skill."""

    obs: Array
    change: Array
    action: Array

    @classmethod
    def of(cls, data: Dataset, rows: Rows) -> "Followed":
        steps, end = data.steps, rows.later(SKILL_STEPS - 1)
        some = jnp.minimum(rows.at[..., None] + np.arange(3, SKILL_STEPS, 4), rows.last[..., None])
        moved = read(steps.next_obs, end.at) - read(steps.obs, rows.at)
        change = moved / (end.at + 1 - rows.at).reshape(-1, 1)
        action = jnp.clip(read(steps.action, some), -1, 1).mean(axis=1)
        return cls(read(steps.next_obs, some).mean(axis=1), change, action)

    def scaled(self, statistics: Statistics) -> Array:
        """[row, obs and action]"""
        change = (self.change - statistics.outcome.mean[:-1]) / statistics.outcome.std[:-1]
        seen = jnp.where(statistics.wanders, change, statistics.obs.scale(self.obs))
        return jnp.hstack([seen, statistics.action.scale(self.action)])


class StatisticsStage(PlanningStage):
    @property
    def needs(self) -> tuple[str, ...]:
        """It reads none. Coming last, the planner's stages can be added to a finished run."""
        return ("policy",)

    def steps(self, rows: int) -> int:
        return 1

    def init(self, key: Array) -> Statistics:
        obs, actions = self.problem.obs_size, self.problem.action_size
        inputs = (self.planning.history + 1) * (obs + actions)
        size = min(_COMMAND_SIZE, obs + actions)
        return Statistics(
            obs=Scale(*jnp.ones((4, obs))),
            action=Scale(*jnp.ones((4, actions))),
            outcome=Scale(*jnp.ones((4, obs + 1))),
            stops=Stops(jnp.zeros(obs), jnp.zeros(obs), jnp.zeros(obs, bool)),
            linear=jnp.zeros((inputs + 1, obs + 1)),
            unexplained=jnp.ones(obs + 1),
            wanders=jnp.zeros(obs, bool),
            picks=jnp.zeros((obs + actions, size)),
            courses=jnp.zeros((COURSES, KNOTS, size)),
            ends_well=jnp.bool(False),
        )

    def draw(self, sampler: Sampler, key: Array) -> Array:
        return jax.random.key_data(key)

    @jax.default_matmul_precision("highest")
    def update(self, state: Statistics, key: Array, inputs: Inputs) -> tuple[Statistics, Metrics]:
        old = state
        data, count = inputs.sampler.data, _ROWS_PER_BATCH_ROW * self.config.batch_size
        rows = self.rows(inputs.sampler, jax.random.wrap_key_data(key), count)
        past, steps = (
            self.past(data.steps, rows),
            jax.tree.map(lambda x: read(x, rows.at), data.steps),
        )
        action = jnp.clip(steps.action, -1, 1)
        outcome = jnp.column_stack([steps.next_obs - steps.obs, steps.reward])
        seen = jnp.vstack([steps.obs, steps.next_obs])
        state = state._replace(
            obs=Scale.fit(seen),
            action=Scale.fit(action),
            outcome=Scale.fit(outcome),
            stops=Stops.fit(seen),
            ends_well=_ends_well(data),
        )

        x, y = state.inputs(past, action), state.outcome.scale(outcome)
        state = state._replace(linear=_regress(x, y))
        unexplained = jnp.maximum(jnp.std(y - state.predict(x), axis=0), 1e-3)

        followed = Followed.of(data, rows)
        moved = SKILL_STEPS * jnp.sqrt(jnp.mean(followed.change**2, axis=0)) / state.obs.std
        influence = abs(state.linear[: len(moved), :-1]).max(axis=1)
        state = state._replace(wanders=(moved < _WANDERING) & (influence < _INFLUENCE))
        means = followed.scaled(state)
        # A command is the few means that vary most, but for any that the present all but decides.
        now = state.obs.scale(past.now)
        undecided = jnp.var(means - now @ _regress(now, means)[:-1], axis=0)
        variety = jnp.minimum(means.var(axis=0), undecided / _LEAST_UNDECIDED)
        # A robot's way matters more than its pose, and a flag is no skill's to set.
        weights = (1.0 + state.wanders) * ~state.stops.is_flag
        variety *= jnp.pad(weights, (0, action.shape[1]), constant_values=1)
        picks = jnp.eye(len(variety))[:, jax.lax.top_k(variety, state.picks.shape[1])[1]]

        some = jax.tree.map(lambda x: x[:, ::4], rows)
        later = jax.vmap(
            lambda x: Followed.of(data, some.later(x)).scaled(state) @ picks, out_axes=1
        )
        knots = later(knot_times(self.config.horizon).round().astype(int))
        courses = centres(knots.reshape(some.at.size, -1), COURSES)
        state = state._replace(
            unexplained=unexplained, picks=picks, courses=courses.reshape(state.courses.shape)
        )
        # Models that go on from an earlier run keep their units, and only the ranges grow.
        ranges = {
            name: getattr(old, name)._replace(low=x.low, high=x.high)
            for name, x in state._asdict().items()
            if isinstance(x, Scale)
        }
        kept = old._replace(stops=state.stops, **ranges)
        return optax.tree.where(old.linear.any(), kept, state), {}


def knot_times(horizon: int) -> np.ndarray:
    """The steps at which a plan is given. They are closer together at first."""
    return np.linspace(0, 1, KNOTS) ** 1.5 * (horizon - 1)


def _ends_well(data: Dataset) -> Array:
    episodes = data.episodes
    terminated = read(data.steps.terminated, episodes.start + episodes.length - 1)
    return jnp.mean(terminated, where=(episodes.imitable & (episodes.rank > 0.75)).ravel()) > 0.5


def _regress(x: Array, y: Array) -> Array:
    """Weights [input and 1, output], by least squares with a slight ridge."""
    with_one = jnp.pad(x, [(0, 0), (0, 1)], constant_values=1)
    gram = with_one.T @ with_one / len(x) + 1e-5 * jnp.eye(with_one.shape[1])
    return jnp.linalg.solve(gram, with_one.T @ y / len(x))


def centres(points: Array, count: int) -> Array:
    """By k-means."""

    def lloyd(_: int, centres: Array) -> Array:
        nearest = jnp.argmin(jnp.sum(centres**2, axis=1) - 2 * points @ centres.T, axis=1)
        members = jax.nn.one_hot(nearest, len(centres))
        return (members.T @ points + centres) / (members.sum(axis=0) + 1)[:, None]

    first = points[np.linspace(0, len(points) - 1, count).astype(int)]
    return jax.lax.fori_loop(0, _LLOYD_STEPS, lloyd, first)
