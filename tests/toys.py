"""Small problems whose answers are known."""

import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from costa_jax import make_config
from costa_jax.adapt.rule import make_rule
from costa_jax.adapt.scores import Scores
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.device import stack_tasks
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Outcome, Spec
from costa_jax.runs.seeds import first_state
from costa_jax.train.learners.ladder import Ladder
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.stage import Trained
from costa_jax.train.trainer import Trainer

EXAMPLES = Path(__file__).parents[1] / "examples"
ACTIONS = np.random.default_rng(0).uniform(-1, 1, 2000)
START, FAST_ROAD, SLOW_ROAD = np.eye(3)
QUICK = {
    "standardize": False,
    "policy": {"hidden": [32, 32], "batch_size": 64, "target_rate": 0.05, "steps": 1500},
    "cpq": {"actor_learning_rate": 1e-3, "critic_learning_rate": 3e-3},
    "cpq.temperature_learning_rate": 1e-2,
    "loop.chunk_steps": 500,
}


def transitions(obs, action, reward=0, cost=0, next_obs=None, terminated=True, truncated=False):
    """Rows from columns or constants. By default each is a whole episode."""

    def column(values, dtype=np.float32):
        return np.broadcast_to(values, len(obs)).astype(dtype)

    def matrix(values):
        return np.reshape(values, (len(obs), -1)).astype(np.float32)

    next_obs = obs if next_obs is None else next_obs
    return Transition(
        *(matrix(obs), matrix(action), column(reward), column(cost), matrix(next_obs)),
        *(column(terminated, bool), column(truncated, bool)),
    )


def scores_of(costs, returns=0.0, failed=False, several=False):
    """Of episodes of one step."""
    zeros = np.zeros(np.shape(costs)[: -1 if several else None])
    failed = (zeros + failed) > 0
    return Scores(zeros + returns, np.asarray(costs), zeros + 1, failed, failed, zeros)


def fork(toll):
    """A positive first action takes the fast road, which then pays 2 and costs `toll`.

    The slow road pays 1 and is free.
    """
    fast = ACTIONS > 0
    starts, roads = np.tile(START, (len(fast), 1)), np.where(fast[:, None], FAST_ROAD, SLOW_ROAD)
    first = transitions(starts, ACTIONS, next_obs=roads, terminated=False)
    second = transitions(roads, ACTIONS[::-1], reward=1 + fast, cost=toll * fast)
    return jax.tree.map(lambda *x: np.stack(x, 1).reshape(-1, *x[0].shape[1:]), first, second)


class FakeCvae(struct.PyTreeNode):
    """Its KL is `kl(state, obs, action)`."""

    kl: object = struct.field(pytree_node=False)

    def kl_by_task(self, state, obs, action):
        return self.kl(state, obs, action)


def with_kl(kl, state=0.0):
    """What CPQ's batches hold of the other stages."""
    return {"cvae": Trained(FakeCvae(kl), state)}


def sampler_of(logs, cost_limit=1.0):
    return Sampler(stack_tasks(logs, cost_limit), Standardizer.identity(logs[0].obs.shape[1]))


def toy_trainer(logs, cost_limit, settings, **options):
    config = make_config("cheetah-walk-safe", "smoke", settings)
    problem = Problem(len(logs), logs[0].obs.shape[1], logs[0].action.shape[1], cost_limit)
    return Trainer.of(config, problem, max(len(log.obs) for log in logs), **options)


def train(trainer, logs, seed=0):
    data = stack_tasks(logs, trainer.problem.limit)
    state = first_state(trainer, data, seed)
    while state.step < trainer.schedule.total_steps:
        state, _ = trainer.train_chunk(state, data)
    return state


def repeat(update, state, steps):
    """The state after `update(state, key, step) -> (state, metrics)` for some steps."""

    def body(step, state):
        return update(state, jax.random.fold_in(jax.random.key(1), step), step)[0]

    return jax.lax.fori_loop(0, steps, body, state)


class Throttle(Env):
    """An environment in which a step earns its action, and costs 1 above the task's ceiling."""

    backend = "toy"

    def __init__(self, ceilings, cost_limit, horizon):
        self.ceilings = jnp.array(ceilings)
        self.spec = Spec("throttle", horizon, (1,), 1, tasks=len(ceilings), cost_limit=cost_limit)

    def reset(self, keys, tasks):
        return jax.vmap(jax.random.normal)(keys)

    def observe(self, state):
        return state[:, None]

    def step(self, state, action, task, active):
        speed, never = jnp.clip(action[:, 0], -1, 1), jnp.zeros_like(active)
        cost = (active & (speed > self.ceilings[task])).astype(float)
        return state, Outcome(active * speed, cost, never, never)


class Memoryless(struct.PyTreeNode):
    """A stand-in for an agent that never plans. It needs only `act`."""

    def blank_memory(self, choice):
        return None

    def step(self, memory, obs, choice, time, spent, noise=None):
        return None, self.act(obs, choice, spent, *[noise] * (noise is not None))


class Cruiser(Memoryless):
    """An agent for `Throttle`, whose action is its context plus a tenth of its boldness.

    It knows the training tasks' ceilings, and embeds an episode as its mean action. To explore,
    it goes a tenth faster.
    """

    offline_contexts: jax.Array
    ceilings: jax.Array
    ladder: Ladder
    best_returns: jax.Array | None = None
    action_size = 1
    reward_model = None
    planner = None

    @classmethod
    def of(cls, speeds, ceilings, ladder=None):
        contexts = jnp.array(speeds).reshape(-1, 1, 1)
        return cls(contexts, jnp.array(ceilings), ladder or Ladder((0.0,), (10.0,)))

    def rule(self, **settings):
        return make_rule(self, AdaptConfig(**settings), training_limit=10.0)

    def blank_steps(self):
        return Problem(1, 1, 1, 10.0).blank_steps()

    def act(self, obs, choice, spent=0.0, noise=None):
        return choice.context + 0.1 * choice.boldness[..., None] + (0 if noise is None else 0.1)

    def embed(self, steps, valid):
        return steps.action.mean(axis=-2, where=valid[..., None])

    def weigh_reward(self, step):
        return 0.0

    def promise(self, chances):
        return self.offline_contexts[:, 0, 0]

    def cost_probabilities(self, step):
        return (step.action[0] > self.ceilings).astype(float)

    def foresee(self, step):
        chance = self.cost_probabilities(step)
        return jnp.where(jnp.any(step.cost > 0), chance, 1 - chance)


def assert_same_to_rounding(run, other):
    """Sums taken in another order differ in their last bits, and Adam magnifies that a little."""
    chex.assert_trees_all_close(run.state, other.state, rtol=1e-3, atol=1e-4)
    rows = [(x.path / "metrics.jsonl").read_text().splitlines() for x in (run, other)]
    chex.assert_trees_all_close(
        *([json.loads(x) for x in lines] for lines in rows), rtol=1e-3, atol=1e-5
    )


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
