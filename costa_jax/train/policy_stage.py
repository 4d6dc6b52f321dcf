"""The `policy` stage: batches with their contexts, for a `Learner`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax import prng
from costa_jax.config.plugins import LEARNERS
from costa_jax.config.schema import Config, PolicyConfig
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.context import ContextStage, make_encoder, whole_encoder
from costa_jax.train.learners.actor_critic import ActorCriticLearner
from costa_jax.train.learners.anchored_cpq import AnchoredCpq
from costa_jax.train.learners.budget import Budget
from costa_jax.train.learners.learner import Batch, Learner
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Inputs, Stage
from costa_jax.trees import PyTree, join

# From steps [task, batch] to their costs, as each task's cost model predicts them.
Label = Callable[[Transition], Array]


class Rows(NamedTuple):
    """The sampled part of a batch, before any model has labelled it."""

    steps: Transition
    merit: PyTree
    unlabelled: Transition | None


class PolicyState(NamedTuple):
    learner: PyTree
    encoder: Trainable  # The part of the context encoder that the critics' losses train.


class _Draw(NamedTuple):
    rows: Rows
    context_steps: Transition  # [task, 1, transition]
    context_noise: Array
    key: Array  # The learner's own.


class PolicyStage(Stage):
    config: PolicyConfig
    learner: Learner
    context: ContextStage

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Stage:
        learner = learner_class(config).of(config, problem)
        return cls(config.policy, problem, learner, ContextStage.of(config, problem))

    @property
    def needs(self) -> tuple[str, ...]:
        labeller = ("cost_model",) * self.context.relabels  # It labels the unlabelled logs.
        return "context", *labeller, *self.learner.needs

    def init(self, key: Array) -> PolicyState:
        batch = blank_batch(self.learner, self.context.config.size)
        encoder = self.context.init_taught(prng.fold_in(key, 2**31))
        return PolicyState(self.learner.init(key, batch), encoder)

    def draw(self, sampler: Sampler, key: Array) -> _Draw:
        row_key, context_key, key = prng.split(key, 3)
        config, tasks = self.context.config, self.problem.tasks
        noise_key = prng.fold_in(context_key, tasks)  # An index that no task's own key uses.
        return _Draw(
            draw_rows(self.learner, sampler, row_key),
            sampler.random(context_key, 1, config.transitions),
            prng.normal(noise_key, (tasks, 1, config.size)),
            key,
        )

    def update(
        self, state: PolicyState, batch: _Draw, inputs: Inputs
    ) -> tuple[PolicyState, Metrics]:
        learner, others = self.learner, inputs.others

        def label(steps: Transition) -> Array:
            stage, models = others["cost_model"]
            label_as = functools.partial(stage.label_as, models)
            return jax.vmap(label_as)(jnp.arange(self.problem.tasks), steps)

        def embed(taught: Params) -> tuple[Array, Array]:
            """A context [task, 1, size] from fresh transitions, and its mean KL to the prior."""
            params = whole_encoder(others["context"].state, taught)
            drawn = batch.context_steps, batch.context_noise
            context, kl = self.context.encoder.apply(params, *drawn, method="draw")
            return context, kl.mean()

        (context, kl), pull_back = jax.vjp(embed, state.encoder.params)
        read = {name: others[name] for name in learner.needs if name in others}
        shown = make_batch(learner, batch.rows, context, label)
        shown = shown._replace(step=inputs.step, others=read)
        if not isinstance(learner, ActorCriticLearner):
            learned, metrics = learner.update(state.learner, shown, batch.key)
            return state._replace(learner=learned), metrics

        learned, metrics, by_context = learner.update_and_teach(state.learner, shown, batch.key)
        (grads,) = pull_back((by_context, jnp.float32(self.context.config.kl_weight)))
        if self.context.config.encoder == "gaussian":
            metrics["context_kl"] = kl
        # Anneal with the learner, or the encoder would drift from the contexts the actor knows.
        encoder = state.encoder.step(grads, self.context.annealed(learner.annealing))
        return PolicyState(learned, encoder), metrics


def learner_class(config: Config) -> type[Learner]:
    anchored = config.learner == "cpq" and config.cpq.anchored
    learner = AnchoredCpq if anchored else LEARNERS.get(config.learner)
    is_taught = make_encoder(config.context).taught_by_critics
    if is_taught and not issubclass(learner, ActorCriticLearner):
        raise InputError(
            f"{config.method}'s encoder learns from the critics of a built-in learner, "
            f"not {config.learner}; choose another --method"
        )
    return learner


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
        more = learner.prior_merit(extra)
        if len({jax.tree.structure(x) for x in (merit, more)}) > 1:
            raise InputError(
                f"to learn from --prior, {type(learner).__name__}.prior_merit must return the "
                "same structure as the merit from its sample_rows"
            )
        merit = jax.tree.map(lambda *x: jnp.concatenate(x, -1), merit, more)
    return Batch(steps, context, merit=merit)


def label_prior(learner: Learner, steps: Transition, label: Label) -> Transition:
    """Unlabelled steps [task, batch] cost where the task's cost model says so."""
    problem = learner.problem
    cost = label(steps) if problem.cost_sizes else label(steps) * steps.cost
    return steps._replace(cost=problem.limit.blend(cost))


def _as_shown(learner: Learner, steps: Transition, spent: Array) -> Transition:
    """Steps as a learner sees them: with one blended cost, and any budget in `obs`."""
    steps = steps._replace(cost=learner.problem.limit.blend(steps.cost))
    if (budget := budget_of(learner)) is None:
        return steps
    return steps._replace(
        obs=budget.append(steps.obs, spent),
        next_obs=budget.append(steps.next_obs, spent + steps.cost),
    )
