"""COSTA's four updates and ours, and what each reads of the others' models."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.config.plugins import LEARNERS
from costa_jax.config.schema import Config
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.actor_critic import ActorCriticLearner
from costa_jax.train.anchored_cpq import AnchoredCpq
from costa_jax.train.context import ContextDraw, ContextStage, make_encoder
from costa_jax.train.cost_model import CostModelStage
from costa_jax.train.cvae import CvaeStage
from costa_jax.train.learner import Learner
from costa_jax.train.policy import Rows, blank_batch, draw_rows, make_batch
from costa_jax.train.problem import Problem
from costa_jax.train.reward_model import RewardModelStage
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import Schedule, Window
from costa_jax.train.steering import Steering

STORED_CONTEXTS = 10
_Update = tuple[dict[str, Any], Metrics]  # The fields of the state that changed, and metrics.


class TrainState(NamedTuple):
    """One run's state, or several runs' along a leading axis of everything but `step`."""

    step: Array
    key: Array  # Raw key data. Each step folds its count into it.
    normalizer: Standardizer
    cvae: Any  # This and the cost model are None where nothing reads them.
    cost_model: Any
    context: Trainable
    policy: Any  # The learner's state.
    taught_encoder: Trainable  # The part of the context encoder that the critics teach.
    offline_contexts: Array  # [task, context, size], so that a checkpoint needs no dataset.
    steering: Any = None  # Where the logs show signals.
    reward_model: Any = None  # Where tasks differ in their rewards.

    @property
    def is_stack(self) -> bool:
        return self.key.ndim > 1

    @property
    def encoder_params(self) -> Params:
        return _whole_encoder(self.context, self.taught_encoder.params)

    def without_step(self) -> "TrainState":
        return self._replace(step=None)  # type: ignore[arg-type]


class _PolicyDraw(NamedTuple):
    rows: Rows
    context_steps: Transition  # [task, 1, transition]
    context_noise: Array
    key: Array  # The learner's own.


def _whole_encoder(context: Trainable, taught_by_critics: Params) -> Params:
    return {"params": context.params["encoder"]["params"] | taught_by_critics}


def learner_class(config: Config) -> type[Learner]:
    anchored = config.learner == "cpq" and config.cpq.anchored
    learner = AnchoredCpq if anchored else LEARNERS.get(config.learner)
    if make_encoder(config.context).taught_by_critics and not issubclass(
        learner, ActorCriticLearner
    ):
        raise InputError(
            f"{config.method}'s encoder learns from the critics of a built-in learner, "
            f"not {config.learner}; choose another --method"
        )
    return learner


class Stages(struct.PyTreeNode):
    cvae: CvaeStage | None
    cost_model: CostModelStage | None
    context: ContextStage
    policy: Learner
    steering: Steering | None = None
    reward_model: RewardModelStage | None = None

    @classmethod
    def of(cls, config: Config, problem: Problem, every_model: bool = False) -> Self:
        learner = learner_class(config).of(config, problem)
        cvae = CvaeStage(config.cvae, problem, config.policy.prior_ratio)
        cost_model = CostModelStage(config.cost_model, problem)
        return cls(
            cvae if every_model or learner.reads_behaviour_model else None,
            cost_model if every_model or config.method == "costa" else None,
            ContextStage(config.context, problem),
            learner,
            Steering.of(config.policy, problem),
            RewardModelStage(config.cost_model, problem) if problem.rewards_differ else None,
        )

    def init(self, seed: ArrayLike = 0, normalizer: Standardizer | None = None) -> TrainState:
        keys = prng.split(jax.random.key(seed), 5)
        problem = self.policy.problem
        context_size = self.context.config.size
        context, taught_encoder = self.context.init(keys[3])
        policy = self.policy.init(keys[4], blank_batch(self.policy, context_size))
        if any(
            jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key)
            for x in jax.tree.leaves(policy)
        ):
            raise InputError("a learner's state cannot hold a typed key; keep its key_data")
        reward_key = prng.fold_in(keys[2], 2**31)
        return TrainState(
            step=jnp.int32(0),
            key=jax.random.key_data(keys[0]),
            normalizer=normalizer or Standardizer.identity(problem.obs_size),
            cvae=self.cvae and self.cvae.init(keys[1]),
            cost_model=self.cost_model and self.cost_model.init(keys[2]),
            context=context,
            policy=policy,
            taught_encoder=taught_encoder,
            offline_contexts=jnp.zeros((problem.tasks, STORED_CONTEXTS, context_size)),
            steering=self.steering and self.steering.init(prng.fold_in(keys[4], 2**31)),
            reward_model=self.reward_model and self.reward_model.init(reward_key),
        )

    @functools.partial(jax.jit, static_argnums=1)  # So that all phases share one trace.
    def draw(self, stage: str, sampler: Sampler, key_data: Array, step: Array) -> Any:
        """What one stage's update takes from the data and from chance. No model has a say in it."""
        known = [name for name in Schedule._fields if getattr(self, name)]
        if stage not in known:
            raise InputError(f"this trainer's stages are {', '.join(known)}, not {stage!r}")
        key = prng.fold_in(_keys(key_data)[0], step)
        key = prng.fold_in(key, Schedule._fields.index(stage))
        return (self._draw_policy if stage == "policy" else getattr(self, stage).draw)(sampler, key)

    @functools.partial(jax.jit, static_argnums=1)
    def update(
        self, stage: str, schedule: Schedule, state: TrainState, sampler: Sampler, drawn: Any
    ) -> _Update:
        """One stage's update. Its metrics are means over the tasks."""
        update = getattr(self, f"_update_{stage}", functools.partial(self._update_alone, stage))
        changed, metrics = update(state, sampler, drawn, getattr(schedule, stage))
        return changed, jax.tree.map(jnp.mean, metrics)

    def offline_contexts(self, state: TrainState, sampler: Sampler) -> Array:
        """Contexts [task, context, size] of random transitions."""
        key = _keys(state.key)[1]
        steps = sampler.random(key, STORED_CONTEXTS, self.context.config.transitions)
        return self.context.encoder.apply(state.encoder_params, steps)

    def _update_alone(
        self, stage: str, state: TrainState, sampler: Sampler, drawn: Any, _: Window
    ) -> _Update:
        """That of a stage which reads only its own part of the state."""
        part, metrics = getattr(self, stage).update(getattr(state, stage), drawn)
        return {stage: part}, metrics

    def _update_cost_model(
        self, state: TrainState, sampler: Sampler, batch: Transition, window: Window
    ) -> _Update:
        assert self.cost_model
        step = state.step - window.start
        update = self.cost_model.update
        model, metrics = update(state.cost_model, batch, sampler, step, window.steps)
        return {"cost_model": model}, metrics

    def _update_context(
        self, state: TrainState, sampler: Sampler, drawn: ContextDraw, _: Window
    ) -> _Update:
        relabel = functools.partial(self.label, state)
        repay = None
        if self.reward_model:
            repay = functools.partial(self.reward_model.label, state.reward_model.model.params)
        context, metrics = self.context.update(state.context, drawn, relabel, repay)
        return {"context": context}, metrics

    def _draw_policy(self, sampler: Sampler, key: Array) -> _PolicyDraw:
        row_key, context_key, key = prng.split(key, 3)
        config = self.context.config
        tasks = self.policy.problem.tasks
        noise_key = prng.fold_in(context_key, tasks)  # Past the tasks' own keys.
        return _PolicyDraw(
            draw_rows(self.policy, sampler, row_key),
            sampler.random(context_key, 1, config.transitions),
            prng.normal(noise_key, (tasks, 1, config.size)),
            key,
        )

    def _update_policy(
        self, state: TrainState, sampler: Sampler, drawn: _PolicyDraw, window: Window
    ) -> _Update:
        learner = self.policy

        def label(steps: Transition) -> Array:
            tasks = jnp.arange(learner.problem.tasks)
            return jax.vmap(functools.partial(self.label, state))(tasks, steps)

        embed = functools.partial(self._embed, state.context, drawn)
        (context, kl), pull_back = jax.vjp(embed, state.taught_encoder.params)
        batch = make_batch(learner, drawn.rows, context, label)
        batch = batch._replace(step=state.step - window.start)
        if self.cvae:
            behaviour_kl = jax.tree_util.Partial(self.cvae.kl_by_task, state.cvae)
            batch = batch._replace(behaviour_kl=behaviour_kl)
        if not isinstance(learner, ActorCriticLearner):
            policy, metrics = learner.update(state.policy, batch, drawn.key)
            return {"policy": policy}, metrics

        policy, metrics, by_context = learner.update_and_teach(state.policy, batch, drawn.key)
        (grads,) = pull_back((by_context, jnp.float32(self.context.config.kl_weight)))
        if self.context.config.encoder == "gaussian":
            metrics["context_kl"] = kl
        # An encoder that outlasted the learner would drift from the contexts that the actor knows.
        taught = state.taught_encoder.step(grads, self.context.annealed(learner.annealing))
        return {"policy": policy, "taught_encoder": taught}, metrics

    def label(self, state: TrainState, task: Array, steps: Transition) -> Array:
        """What each step costs, by one task's model."""
        assert self.cost_model
        params = jax.tree.map(lambda x: x[task], state.cost_model.best_params)
        return self.cost_model.label(params, steps)

    def _embed(
        self, context: Trainable, drawn: _PolicyDraw, taught_by_critics: Params
    ) -> tuple[Array, Array]:
        """A context [task, 1, size] from fresh transitions, and its mean KL to the prior."""
        params = _whole_encoder(context, taught_by_critics)
        inputs = drawn.context_steps, drawn.context_noise
        embedded, kl = self.context.encoder.apply(params, *inputs, method="draw")
        return embedded, kl.mean()


def _keys(key_data: Array) -> Array:
    """That of the steps, and that of the offline contexts."""
    return prng.split(jax.random.wrap_key_data(key_data))
