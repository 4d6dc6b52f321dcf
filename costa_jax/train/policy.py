"""Stage 4: what the two policy learners share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.transition import Transition
from costa_jax.nets.actor import Actor
from costa_jax.nets.mlp import Ensemble, Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.budget import Budget
from costa_jax.train.ladder import Ladder
from costa_jax.train.problem import Problem

# The behaviour models' KL [task, ...] from observations and actions [task, ..., feature].
BehaviourKl = Callable[[Array, Array], Array]


class PolicyBatch(NamedTuple):
    steps: Transition  # [task, batch]
    context: Array  # [task, 1, size]
    merit: Array | None  # [task, end, batch]; the log of each row's weight as an example.


class PolicyState(NamedTuple):
    model: Trainable  # Its parameters hold "actor", "critics" and whatever else the learner needs.
    target_critics: Params
    encoder: Trainable  # The part of the context encoder that the critics teach.


@dataclass(frozen=True)
class PolicyLearner:
    """A learner supplies `optimizer`, `init_params` and `loss`."""

    config: Config
    problem: Problem

    @property
    def actor(self) -> Actor:
        return Actor(self.config.policy.hidden, self.problem.action_size)

    @property
    def ladder(self) -> Ladder:
        return Ladder((0.0,), (self.problem.cost_limit,))

    @property
    def budget(self) -> Budget | None:
        limit = self.problem.cost_limit
        return Budget(limit, limit) if self.config.policy.budget_in_state else None

    def ensemble(self, members: int) -> Ensemble:
        return Ensemble(self.config.policy.hidden, members)

    @property
    def annealing(self) -> optax.Schedule:
        """The factor on the learning rates, by policy step."""
        return optax.constant_schedule(1.0)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def init_params(self, key: Array, obs: Array, context: Array, action: Array) -> Params:
        """Every parameter but the actor's."""
        raise NotImplementedError

    def loss(
        self,
        params: Params,
        target_critics: Params,
        batch: PolicyBatch,
        key: Array,
        step: Array,
        behaviour_kl: BehaviourKl,
    ) -> tuple[Array, Metrics]:
        """The sum of all terms, each of which has a gradient only in its own parameters.

        The critics' own losses, and no others, also have one in the context.
        """
        raise NotImplementedError

    def sample_rows(self, task: Dataset, key: Array) -> tuple[Array, Array | None]:
        """One task's rows for a batch, and their merit if the learner imitates them."""
        return task.random_rows(key, self.config.policy.batch_size), None

    def prior_merit(self, steps: Transition) -> Array:
        """The merit of unlabelled steps [task, batch], if the learner imitates."""
        raise NotImplementedError

    def init(self, key: Array, encoder: Trainable) -> PolicyState:
        actor_key, key = jax.random.split(key)
        blank, context = self.problem.blank_steps(), jnp.zeros(self.config.context.size)
        obs = blank.obs if self.budget is None else self.budget.append(blank.obs, 0)
        params = {
            "actor": self.actor.init(actor_key, obs, context),
            **self.init_params(key, obs, context, blank.action),
        }
        return PolicyState(Trainable.create(params, self.optimizer), params["critics"], encoder)

    def update(
        self,
        state: PolicyState,
        batch: PolicyBatch,
        key: Array,
        step: Array,
        behaviour_kl: BehaviourKl,
    ) -> tuple[PolicyState, Metrics, Array]:
        """The next state, the metrics, and the gradient in the context."""

        def loss(params: Params, context: Array) -> tuple[Array, Metrics]:
            inputs = batch._replace(context=context)
            return self.loss(params, state.target_critics, inputs, key, step, behaviour_kl)

        gradient = jax.grad(loss, argnums=(0, 1), has_aux=True)
        (grads, by_context), metrics = gradient(state.model.params, batch.context)
        model = state.model.step(grads, self.optimizer)
        targets = optax.incremental_update(
            model.params["critics"], state.target_critics, self.config.policy.target_rate
        )
        return state._replace(model=model, target_critics=targets), metrics, by_context
