"""What CPQ and IQL share: an actor, critics with targets, and one gradient step on all of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.config.schema import CpqConfig, InSampleConfig
from costa_jax.datasets.device import Dataset
from costa_jax.nets.actor import Actor
from costa_jax.nets.mlp import Ensemble, Params
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.train.learners.learner import Batch, Learner


def bellman_loss(
    value: Array, signal: Array, next_value: Array, ended: Array, discount: float
) -> Array:
    """The squared Bellman error. All arrays broadcast together.

    Args:
        value: The critic's Q [...] of the logged actions.
        signal: The steps' rewards or costs [...].
        next_value: The value [...] of the next states. No gradient passes through it.
        ended: Booleans [...], true where the next value does not count.
        discount: The discount factor.

    Returns:
        The mean square of value - (signal + discount · next_value).
    """
    backup = signal + discount * ~ended * jax.lax.stop_gradient(next_value)
    return jnp.mean((value - backup) ** 2)


def imitation_rows(task: Dataset, key: Array, shares: Array, count: int) -> tuple[Array, Array]:
    """Sample rows [count], with log importance weights [part, count] for each imitation target.

    `shares` [part, episode] are each target's distribution over episodes. Rows come from an equal
    mixture of those and the uniform distribution that the critics need.
    """
    mixture = shares.sum(axis=0) + task.episodes.length / task.size
    chosen, rows = task.episode_rows(key, mixture, count, 1)
    return rows[:, 0], jnp.log(shares[:, chosen] / mixture[chosen])


class ActorCriticState(NamedTuple):
    model: Trainable  # Its parameters hold "actor", "critics" and whatever else the learner needs.
    target_critics: Params


class ActorCriticLearner(Learner):
    """A subclass supplies `init_params` and `loss`."""

    config: CpqConfig | InSampleConfig

    @property
    def actor(self) -> Actor:
        return Actor(self.settings.hidden, self.problem.action_size)

    def ensemble(self, members: int) -> Ensemble:
        return Ensemble(self.settings.hidden, members)

    def annealing(self, step: ArrayLike) -> ArrayLike:
        """The factor on the learning rates."""
        # Optax's schedule takes no traced length.
        return optax.cosine_decay_schedule(1.0, 1)(step / self.settings.steps)

    @property
    def critic_limit(self) -> float:
        """The cost limit, in the unit of the costs that `loss` is shown."""
        return self.problem.cost_limit / self.problem.critic_units[1]

    @property
    def target_rate(self) -> float:
        return self.settings.target_rate

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return Adam(lambda step: self.config.learning_rate * self.annealing(step))

    def init_params(self, key: Array, obs: Array, context: Array, action: Array) -> Params:
        """Every parameter but the actor's."""
        raise NotImplementedError

    def loss(
        self, params: Params, target_critics: Params, batch: Batch, key: Array
    ) -> tuple[Array, Metrics]:
        """The sum of all terms, each of which has a gradient only in its own parameters.

        Only the critics' own losses also have a gradient in the context.
        """
        raise NotImplementedError

    def init(self, key: Array, batch: Batch) -> ActorCriticState:
        actor_key, key = prng.split(key)
        params = {
            "actor": self.actor.init(actor_key, batch.steps.obs, batch.context),
            **self.init_params(key, batch.steps.obs, batch.context, batch.steps.action),
        }
        return ActorCriticState(Trainable.create(params, self.optimizer), params["critics"])

    def update(
        self, state: ActorCriticState, batch: Batch, key: Array
    ) -> tuple[ActorCriticState, Metrics]:
        return self.update_and_teach(state, batch, key)[:2]

    def update_and_teach(
        self, state: ActorCriticState, batch: Batch, key: Array
    ) -> tuple[ActorCriticState, Metrics, Array]:
        """`update`, and the gradient in the context, which PEARL's and CORRO's encoders follow."""
        steps = batch.steps
        reward_unit, cost_unit = self.problem.critic_units
        steps = steps._replace(reward=steps.reward / reward_unit, cost=steps.cost / cost_unit)
        batch = batch._replace(steps=steps)

        def loss(params: Params, context: Array) -> tuple[Array, Metrics]:
            return self.loss(params, state.target_critics, batch._replace(context=context), key)

        gradient = jax.grad(loss, argnums=(0, 1), has_aux=True)
        (grads, by_context), metrics = gradient(state.model.params, batch.context)
        model = state.model.step(grads, self.optimizer)
        targets = optax.incremental_update(
            model.params["critics"], state.target_critics, self.target_rate
        )
        return ActorCriticState(model, targets), metrics, by_context

    def act(
        self,
        state: ActorCriticState,
        obs: Array,
        context: Array,
        boldness: ArrayLike,
        noise: Array | None,
    ) -> Array:
        return self.actor.apply(state.model.params["actor"], obs, context, boldness, noise)
