"""The part of a trained state that acts."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.adapt.planner import Memory, Plan, Planner
from costa_jax.adapt.variations import POLICIES
from costa_jax.config.plugins import STAGES
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.limit import Limit, in_limits
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes, recurrent_rollout
from costa_jax.errors import InputError
from costa_jax.nets.mlp import Params
from costa_jax.train.cost_model import CostModelStage
from costa_jax.train.learners.budget import Budget
from costa_jax.train.learners.ladder import Ladder
from costa_jax.train.policy import Policy
from costa_jax.train.policy_stage import budget_of
from costa_jax.train.problem import Problem
from costa_jax.train.reward_model import RewardModelState
from costa_jax.train.stage import Trained
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.trainer import Trainer
from costa_jax.trees import PyTree, map_groups, where_rows

_PLANNED_AT_ONCE = 8  # On a CPU. A group in which no episode plans is skipped.


class Choice(NamedTuple):
    """What adaptation decides about the policy.

    Attributes:
        context: The task embedding [..., size] to act with.
        boldness: The level [...], from careful to bold.
        plan: What the `infer` rule's planner is told, if that acts in the policy's place.
    """

    context: AnyArray
    boldness: AnyArray = 0.0
    plan: Any = None


def as_played(choices: Choice) -> Choice:
    """Choices on the host, without their plans if none steers, so that no planner compiles."""
    return choices if choices.plan and np.any(choices.plan.steers) else choices._replace(plan=None)


def planning_only_in(rows: AnyArray, choices: Choice) -> Choice:
    """Planning is dear, so rows whose episodes count for nothing do none."""
    plan = choices.plan
    return choices._replace(plan=plan and plan._replace(steers=rows * plan.steers))


class Agent(struct.PyTreeNode):
    """A trained policy, its encoder and its cost models. It takes unscaled observations.

    Attributes:
        offline_contexts: Contexts [training task, context, size], embedded from the logs.
        ladder: The levels that it offers. `ladder.boldness` lists them from careful to bold.
        limit: The cost limit to keep.
    """

    stages: Stages
    ladder: Ladder
    limit: Limit
    budget: Budget | None
    noise_scale: float
    policy: PyTree  # The learner's state.
    encoder_params: Params
    cost_model_params: Params  # [training task, ...]
    normalizer: Standardizer
    offline_contexts: Array
    planner: Planner | None = None
    reward_model: RewardModelState | None = None  # Where tasks differ in their rewards.
    others: dict[str, PyTree] = struct.field(default_factory=dict)  # The states of a user's stages.

    @classmethod
    def of(cls, trainer: Trainer, state: TrainState, config: AdaptConfig | None = None) -> Self:
        """Take the agent out of a training state.

        Args:
            trainer: The trainer from `make_trainer`.
            state: Its state, after `trainer.embed_tasks`.
            config: A job's `config.adapt`, which shifts the levels and may change the cost limit.

        Returns:
            The agent.
        """
        config = config or AdaptConfig()
        learner, models = trainer.learner, state.models
        budget = budget_of(learner)
        limit = trainer.problem.limit.changed(config)
        return cls(
            stages=trainer.stages,
            ladder=learner.ladder.shifted(config.boldness, config.least_boldness),
            limit=limit,
            budget=budget and budget._replace(limit=limit.total),
            noise_scale=learner.noise_scale(config.exploration_std),
            policy=models["policy"].learner,
            encoder_params=state.encoder_params,
            cost_model_params=models["cost_model"].best_params if "cost_model" in models else {},
            normalizer=state.normalizer,
            offline_contexts=state.offline_contexts,
            planner=Planner.of(trainer.stages, state),
            reward_model=models.get("reward_model"),
            others={name: x for name, x in models.items() if name not in STAGES.built_in},
        )

    def trained(self, name: str) -> Trained:
        """Look up a stage of your own.

        Args:
            name: The name under which it was registered.

        Returns:
            A named tuple of the `stage` and its `state`.
        """
        if name not in self.others:
            raise InputError(
                f"this run did not train the stage {name}; train one with the rule that needs it"
            )
        return Trained(self.stages[name], self.others[name])

    def scale(self, steps: Transition) -> Transition:
        """Prepare steps as stages and learners see them in their batches.

        Args:
            steps: Steps [...] in the environment's units.

        Returns:
            The steps with scaled observations, and with actions clipped to [-1, 1].
        """
        return self.normalizer.prepare(steps)

    @property
    def problem(self) -> Problem:
        """The environment's sizes, and the cost limit that training used."""
        return self.stages["policy"].problem

    @property
    def action_size(self) -> int:
        """The length of an action."""
        return self.problem.action_size

    def blank_steps(self) -> Transition:
        """Steps [1] of zeros, which give the shapes."""
        return self.problem.blank_steps()

    def act(
        self, obs: Array, choice: Choice, spent: ArrayLike = 0.0, noise: Array | None = None
    ) -> Array:
        """Compute actions.

        Args:
            obs: Observations [..., obs], in the environment's units.
            choice: The context and level to act with. One with a plan needs `step`.
            spent: The episode's cost so far.
            noise: Standard normal noise [..., action] to explore with. Without it, the mean acts.

        Returns:
            Actions [..., action] in [-1, 1].
        """
        if choice.plan is not None:
            raise InputError("a plan needs its episode's earlier steps; act by `Agent.step`")
        learner = self.stages["policy"].learner
        policy = Policy(learner, self.policy, self.normalizer, self.limit, self.budget)
        noise = None if noise is None else self.noise_scale * noise
        return policy(obs, choice.context, choice.boldness, spent, noise)

    def blank_memory(self, choice: Choice) -> Memory | None:
        """What `step` takes at the start of episodes with these choices [episode]."""
        if choice.plan is None:
            return None
        assert self.planner
        rows = len(choice.context)
        return jax.tree.map(
            lambda x: jnp.broadcast_to(x, (rows, *x.shape)), self.planner.blank_memory()
        )

    def step(
        self,
        memory: Memory | None,
        obs: Array,
        choice: Choice,
        time: Array,
        spent: Array,
        noise: Array | None = None,
    ) -> tuple[Memory | None, Array]:
        """As `act`, for any choice. Call it at every step of a batch of episodes.

        Args:
            memory: What the last call returned, or at first `blank_memory(choice)`.
            obs: Observations [episode, obs].
            choice: Choices [episode].
            time: The step's number in its episode, from 0.
            spent: The costs [episode] so far.
            noise: Standard normal noise [episode, action] for the policy to explore with.

        Returns:
            The next memory, and the actions [episode, action].
        """
        action = self.act(obs, choice._replace(plan=None), spent, noise)
        if choice.plan is None:
            return memory, action

        def of_group(
            memory: Memory, plan: Plan, obs: Array, spent: Array, action: Array
        ) -> tuple[Memory, Array]:
            def planned() -> tuple[Memory, Array]:
                assert self.planner
                corrects = jax.vmap(self.planner.corrects)(plan).any()
                steer = jax.vmap(self.steer, (0, 0, 0, None, 0, None))
                return where_rows(
                    plan.steers > 0,
                    steer(memory, plan, obs, time, spent, corrects),
                    (memory, action),
                )

            return jax.lax.cond(plan.steers.any(), planned, lambda: (memory, action))

        rows = memory, choice.plan, obs, spent, action
        return jax.lax.cond(
            choice.plan.steers.any(),
            lambda: map_groups(of_group, _PLANNED_AT_ONCE, *rows),
            lambda: (memory, action),
        )

    def steer(
        self, memory: Memory, plan: Plan, obs: Array, time: Array, spent: Array, corrects: Array
    ) -> tuple[Memory, Array]:
        """The planner's step in one episode: the next `memory`, and the action for `obs`.

        The `plan`'s margins widen with the cost `spent` by this `time`. Past the limit, it rests.
        `corrects` is what `planner.corrects` says of it, or of any plan in its batch.
        """
        assert self.planner
        share = jnp.minimum(in_limits(self.limit.load(spent), self.limit.total), 1)
        rests = jnp.maximum(plan.rests, ~self.limit.is_kept(spent))
        plan = plan._replace(caution=plan.caution * (1 + 2 * share**2), rests=rests)
        # A few tasks' policies, each at the level that is meant for the limit and at a bold one.
        tasks = np.linspace(0, len(self.offline_contexts) - 1, POLICIES // 2).round().astype(int)
        contexts = jnp.tile(self.offline_contexts.mean(axis=1)[tasks], (2, 1))
        levels = jnp.stack(
            [
                self.ladder.boldness_for(self.limit.total),
                jnp.minimum(jnp.array(self.ladder.boldness).max(), 1),
            ]
        )

        def policies(obs: Array, number: Array) -> Array:
            choice = Choice(contexts[number], levels.repeat(POLICIES // 2)[number])
            return self.act(obs, choice, jnp.broadcast_to(spent, (*number.shape, *spent.shape)))

        return self.planner.act(memory, plan, policies, obs, time, corrects)

    def embed(self, steps: Transition, valid: Array | None = None) -> Array:
        """Infer a context from experience.

        Args:
            steps: Steps [..., time].
            valid: Which of them [..., time] count. By default, all do.

        Returns:
            The context [..., size].
        """
        encoder = self.stages["context"].encoder
        return encoder.apply(self.encoder_params, self.scale(steps), valid)

    def cost_probabilities(self, steps: Transition) -> Array:
        """Ask each training task's cost model about some steps. Only the `costa` method has those.

        Args:
            steps: Steps [...].

        Returns:
            The probability [training task, ...] that each step costs, with a last axis if there are
            several costs.
        """
        predict = jax.vmap(self._cost_models.probability, in_axes=(0, None))
        return predict(self.cost_model_params, self.scale(steps))

    def foresee(self, steps: Transition) -> Array:
        """The likelihood [training task, ...] of the costs of `steps` [...], scaled to [0, 1]."""
        return self._cost_models.foresee(self.cost_model_params, self.scale(steps))

    def weigh_reward(self, step: Transition) -> Array:
        """The log-likelihood [training task] of one `step`'s reward, up to a constant."""
        if self.reward_model is None:
            return jnp.zeros(len(self.offline_contexts))
        scaled = self.scale(step)
        return self.stages["reward_model"].log_likelihood(self.reward_model, scaled)

    def promise(self, chances: Array) -> Array | None:
        """Rank the training tasks by the expected return of their best episodes in the hidden task.

        Args:
            chances: The probability [training task] that the hidden task is each of them.

        Returns:
            A score [training task], or None if the run recorded nothing about returns.
        """
        if state := self.reward_model:
            weights = chances @ self.stages["reward_model"].weights(state.model.params)
            return state.best_features @ weights
        return self.best_returns

    @property
    def best_returns(self) -> Array | None:
        """The 90th percentile [training task] of the logs' safe returns, if the run recorded it."""
        payoffs = self.problem.payoffs
        return jnp.array(payoffs.returns) if payoffs else None

    @property
    def _cost_models(self) -> CostModelStage:
        if "cost_model" not in self.stages.by_name:
            raise InputError("this rule needs cost models, which only --method costa trains")
        return self.stages["cost_model"]


def play(env: Env, agent: Agent, tasks: Tasks, choice: Choice, keys: Array) -> Episodes:
    """One episode per key [...], with the task and the choice that broadcast to it.

    Tasks have as many leading axes as the keys. They go to the environment alone.
    """

    def per_key(leaf: Array) -> Array:
        own = leaf.shape[keys.ndim :]
        return jnp.broadcast_to(leaf, keys.shape + own).reshape(keys.size, *own)

    size = choice.context.shape[-1]
    flat = Choice(
        jnp.broadcast_to(choice.context, (*keys.shape, size)).reshape(-1, size),
        jnp.broadcast_to(choice.boldness, keys.shape).ravel(),
        jax.tree.map(per_key, choice.plan),
    )
    tasks = jax.tree.map(per_key, tasks)

    def decide(memory: PyTree, obs: Array, time: Array, spent: Array) -> tuple[PyTree, Array, None]:
        return *agent.step(memory, obs, flat, time, spent), None

    active = jnp.ones(keys.size, bool)
    episodes, _ = recurrent_rollout(
        env,
        decide,
        tasks,
        keys.ravel(),
        active,
        lambda x, _: (x, ~active),
        agent.blank_memory(flat),
    )
    return jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), episodes)
