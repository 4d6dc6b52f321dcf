"""Stage 4: batches for the policy's learner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.train.budget import Budget
from costa_jax.train.learner import Batch, Learner
from costa_jax.train.sampler import Sampler
from costa_jax.trees import join

# What each of some steps [task, batch] costs in its task, as `CostModelStage.label` says.
Label = Callable[[Transition], Array]


class Rows(NamedTuple):
    """A batch, as far as it depends on no model."""

    steps: Transition
    merit: Any
    unlabelled: Transition | None


def budget_of(learner: Learner) -> Budget | None:
    limit = learner.problem.cost_limit
    return Budget(limit, limit) if learner.settings.budget_in_state else None


def blank_batch(learner: Learner, context_size: int) -> Batch:
    steps = jax.tree.map(lambda x: x[None], learner.problem.blank_steps())
    return Batch(_as_shown(learner, steps, jnp.zeros(())), jnp.zeros((1, 1, context_size)))


def draw_rows(learner: Learner, sampler: Sampler, key: Array) -> Rows:
    rows, merit = sampler.rows(key, learner.sample_rows)
    steps = _as_shown(learner, sampler.take(rows), sampler.spent(rows))
    count = learner.settings.prior_ratio * learner.settings.batch_size
    return Rows(steps, merit, None if sampler.prior is None else sampler.unlabelled(key, count))


def make_batch(learner: Learner, rows: Rows, context: Array, label: Label) -> Batch:
    """The learner's own choice of rows, and after them any unlabelled ones."""
    steps, merit, unlabelled = rows
    if unlabelled is not None:
        extra = label_prior(learner, unlabelled, label)
        steps = join(steps, extra)
        merit = jax.tree.map(lambda *x: jnp.concatenate(x, -1), merit, learner.prior_merit(extra))
    return Batch(steps, context, merit=merit)


def label_prior(learner: Learner, steps: Transition, label: Label) -> Transition:
    """Unlabelled steps [task, batch] cost where the task's cost model says so."""
    problem = learner.problem
    cost = label(steps) if problem.cost_sizes else label(steps) * steps.cost
    return steps._replace(cost=problem.limit.blend(cost))


def _as_shown(learner: Learner, steps: Transition, spent: Array) -> Transition:
    """With one cost, and with any budget in the observations."""
    steps = steps._replace(cost=learner.problem.limit.blend(steps.cost))
    if (budget := budget_of(learner)) is None:
        return steps
    return steps._replace(
        obs=budget.append(steps.obs, spent),
        next_obs=budget.append(steps.next_obs, spent + steps.cost),
    )
