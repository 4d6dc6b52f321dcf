"""The `context` stage: the context encoder, and a decoder that predicts costs from contexts.

COSTA: "Cost-aware Offline Safe Meta Reinforcement Learning with Robust In-Distribution Online Task
Adaptation".
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import Config, ContextConfig
from costa_jax.datasets.limit import columns
from costa_jax.datasets.payoffs import Payoffs
from costa_jax.datasets.transition import Transition
from costa_jax.nets import context_encoder as encoders
from costa_jax.nets.cost_distribution import CostDistribution
from costa_jax.nets.mlp import Mlp, Params
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.train.context_losses import (
    contrastive_loss,
    info_nce_loss,
    metric_loss,
    saturation_loss,
)
from costa_jax.train.hyper import is_on
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Inputs, Stage
from costa_jax.trees import join

# From a task's index and transitions to the costs or rewards that this task's model predicts.
Relabel = Callable[[Array, Transition], Array]
_ENCODERS = {
    "gated": encoders.GatedEncoder,
    "lstm": encoders.LstmEncoder,
    "attention": encoders.AttentionEncoder,
    "mean": encoders.MeanEncoder,
    "gaussian": encoders.GaussianEncoder,
    "none": encoders.NoEncoder,
}


class ContextBatch(NamedTuple):
    """Transitions [task, context, transition].

    The anchors may end with further contexts, each of one episode. Those have no contrast: a safe
    episode often keeps its costs under another task, and would be its own negative.
    """

    anchors: Transition
    positives: Transition | None = None
    negatives: Transition | None = None


class ContextDraw(NamedTuple):
    """The random draws of one batch, before any relabelling."""

    anchors: Transition
    episodes: Transition | None
    shift: Array  # The offset from each task's index to its partner's.
    keeps_cost: Array  # Whether a negative has its anchor's cost.
    coins: Array  # The costs of random negatives.


def make_encoder(
    config: ContextConfig, cost_sizes: tuple[float, ...] = (), payoffs: Payoffs | None = None
) -> encoders.ContextEncoder:
    shared = config.hidden, config.size, config.cost_scale, cost_sizes, payoffs
    if config.encoder == "two_level":
        return encoders.TwoLevelEncoder(*shared, config.aggregator_hidden)
    return _ENCODERS[config.encoder](*shared)


def whole_encoder(context: Trainable, taught_by_critics: Params) -> Params:
    return {"params": context.params["encoder"]["params"] | taught_by_critics}


class ContextStage(Stage):
    config: ContextConfig
    relabels: bool = struct.field(pytree_node=False, default=True)  # As COSTA does.

    @classmethod
    def of(cls, config: Config, problem: Problem) -> "ContextStage":
        own = config.context
        if problem.tasks == 1:  # There is nothing to tell apart.
            own = dataclasses.replace(own, encoder="none", decoder_weight=0.0)
        return cls(own, problem, config.method == "costa")

    @property
    def needs(self) -> tuple[str, ...]:
        return ("cost_model", "reward_model") if self.relabels else ()

    def steps(self, rows: int) -> int:
        return 0 if self.config.encoder in ("gaussian", "none") else self.config.steps

    @property
    def encoder(self) -> encoders.ContextEncoder:
        return make_encoder(self.config, self.problem.cost_sizes, self.problem.payoffs)

    @property
    def decoder(self) -> Mlp:
        outputs = CostDistribution.width(self.problem.cost_count, self.problem.cost_sizes)
        return Mlp(self.config.hidden, outputs)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return self.annealed(optax.constant_schedule(1.0))

    def annealed(self, annealing: optax.Schedule) -> optax.GradientTransformation:
        rate = optax.exponential_decay(self.config.learning_rate, 2000, 0.9, staircase=True)
        return Adam(lambda step: rate(step) * annealing(step), eps=1e-5, weight_decay=0.01)

    def init(self, key: Array) -> Trainable:
        encoder_key, decoder_key = prng.split(key)
        blank = self.problem.blank_steps()
        context = jnp.zeros(self.config.size)
        modules = self.encoder.init(encoder_key, blank).get("params", {})
        taught = self.encoder.taught_by_critics
        params: Params = {
            "encoder": {"params": {x: modules[x] for x in modules if x not in taught}}
        }
        if is_on(self.config.decoder_weight):
            params["decoder"] = self.decoder.init(decoder_key, *_decoder_inputs(blank, context))
        return Trainable.create(params, self.optimizer)

    def init_taught(self, key: Array) -> Trainable:
        """Initialise the encoder's layers that the critics train. Most encoders have none."""
        names = self.encoder.taught_by_critics
        modules = self.encoder.init(key, self.problem.blank_steps())["params"] if names else {}
        return Trainable.create({name: modules[name] for name in names}, self.optimizer)

    def draw(self, sampler: Sampler, key: Array) -> ContextDraw:
        config = self.config
        anchor_key, partner_key, episode_key = prng.split(key, 3)
        anchors = sampler.random(anchor_key, config.contexts_per_task, config.transitions)
        episodes = None
        if config.episode_contexts:
            episodes = sampler.exemplars(episode_key, config.episode_contexts, config.transitions)
            episodes = hide_costly_steps(episodes, jnp.arange(config.episode_contexts) % 2 == 0)
        shift = prng.randint(partner_key, (), 1, self.problem.tasks)
        keeps_cost, coins = (
            prng.bernoulli(prng.fold_in(partner_key, index), share, anchors.cost.shape)
            for index, share in [(1, jnp.float32(config.logged_share)), (2, 0.5)]
        )
        return ContextDraw(anchors, episodes, shift, keeps_cost, coins)

    def update(
        self, state: Trainable, batch: ContextDraw, inputs: Inputs
    ) -> tuple[Trainable, Metrics]:
        labels = {x: functools.partial(y.stage.label_as, y.state) for x, y in inputs.others.items()}
        whole = self.batch(batch, labels.get("cost_model"), labels.get("reward_model"))
        return state.descend(lambda params: self.loss(params, whole), self.optimizer)

    def batch(
        self, drawn: ContextDraw, relabel: Relabel | None, repay: Relabel | None = None
    ) -> ContextBatch:
        contrasted = is_on(self.config.contrastive_weight)
        contrasts = self._contrasts(drawn, relabel, repay) if contrasted and relabel else ()
        anchors = drawn.anchors if drawn.episodes is None else join(drawn.anchors, drawn.episodes)
        return ContextBatch(anchors, *contrasts)

    def _contrasts(
        self, drawn: ContextDraw, relabel: Relabel, repay: Relabel | None
    ) -> tuple[Transition, Transition]:
        """A task's negatives are its partner's positives, so one relabelling serves both."""
        anchors, _, shift, keeps_cost, coins = drawn
        partners = jnp.roll(jnp.arange(self.problem.tasks), -shift)
        costs = jax.vmap(relabel)(partners, anchors)
        if is_on(self.config.logged_share):
            # A cost model errs far from its own data, and the encoder's gate would exploit that.
            costs = jnp.where(keeps_cost, anchors.cost, costs)
        negatives = anchors._replace(cost=costs)
        if repay:
            negatives = negatives._replace(reward=jax.vmap(repay)(partners, anchors))
        positives = jax.tree.map(lambda x: jnp.roll(x, shift, axis=0), negatives)
        if self.config.negatives == "random":
            negatives = anchors._replace(cost=coins.astype(anchors.cost.dtype))
        return positives, negatives

    def loss(self, params: Params, batch: ContextBatch) -> tuple[Array, Metrics]:
        """The weighted sum of COSTA's losses, or CORRO's."""
        config = self.config
        embed = functools.partial(self.encoder.apply, params["encoder"])
        if config.encoder == "two_level":
            loss = info_nce_loss(embed(batch.anchors, method="codes"), config.temperature)
            return loss, {"info_nce_loss": loss}
        steps = batch.anchors
        terms = {}
        contexts = anchors = embed(steps)
        if is_on(config.contrastive_weight):
            positives = embed(batch.positives)
            negatives = embed(batch.negatives)
            contrastive = contrastive_loss(anchors[:, : negatives.shape[1]], positives, negatives)
            terms["contrastive_loss"] = config.contrastive_weight, contrastive
            contexts = join(anchors, positives)
            # Otherwise tasks with different rewards would be told apart by the states they visit.
            if config.anchor_positives or self.problem.rewards_differ:
                steps = join(steps, batch.positives)
                anchors = contexts
        placed = anchors
        if self.problem.rewards_differ:  # The exported `encoder` is given no rewards.
            first = jax.tree.map(lambda x: x[:, :1], batch.anchors)
            placed = join(anchors, embed(first._replace(reward=None)))
        terms["metric_loss"] = config.metric_weight, metric_loss(placed)
        if is_on(config.saturation_weight):
            terms["saturation_loss"] = config.saturation_weight, saturation_loss(contexts)
        if is_on(config.decoder_weight):
            outputs = self.decoder.apply(params["decoder"], *_decoder_inputs(steps, anchors))
            decoder = CostDistribution.of(outputs, self.problem.cost_sizes).loss(columns(steps))
            terms["decoder_loss"] = config.decoder_weight, decoder
        total = optax.tree.sum([weight * loss for weight, loss in terms.values()])
        return total, {name: loss for name, (_, loss) in terms.items()}


def hide_costly_steps(episodes: Transition, chosen: Array) -> Transition:
    """In the `chosen` contexts of [task, context, transition], swap costly steps for a free one.

    A trained policy's episode often has no cost at all, where the data's best have a little. An
    encoder that leans on those few steps would place it in the wrong task.
    """
    costs = columns(episodes).sum(axis=-1)
    free = costs.argmin(axis=-1, keepdims=True)
    hidden = chosen[:, None] & (costs > 0) & (costs.min(axis=-1, keepdims=True) == 0)
    rows = jnp.where(hidden, free, jnp.arange(hidden.shape[-1]))
    return jax.tree.map(lambda x: jax.vmap(jax.vmap(lambda x, i: x[i]))(x, rows), episodes)


def _decoder_inputs(steps: Transition, context: Array) -> tuple[Array, ...]:
    return steps.obs, steps.action, steps.next_obs, context[..., None, :]
