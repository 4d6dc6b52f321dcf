"""PPO-Lagrangian, trained on each of a robot's hidden tasks in the true simulator.

From nothing, it is the reference for a task. From our own policy, it is the rival of adaptation.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from collection import LED
from hidden_robots import hidden_family
from jax import Array
from jobs import prepare, train
from records import FRESH, Row

import costa_jax
from costa_jax.collect.collector import CollectorState
from costa_jax.collect.ppo import Ppo
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.robots.cheetah import SpeedLimit
from costa_jax.jax_defaults import jax_defaults
from costa_jax.optimize import Trainable
from costa_jax.runs.restored import Run
from costa_jax.verdict import RISK

_TRIALS = 10
_SHARED = 5  # Tasks that share a policy, where the robot's collector is shared.
_PER_SPEED = 276  # What a cheetah can return for each m/s of its limit.
_FINE_TUNING: Row = {"steps": 300_000, "episodes_per_iteration": 8, "initial_std": 0.15}
_RATES = (3e-4, 2e-3)
_CLONING_STEPS = 3000


class Learners:
    """Collectors for all of a robot's hidden tasks, in one batch."""

    def __init__(self, name: str, config: CollectConfig) -> None:
        self.family = family = hidden_family(name)
        self.env = RobotEnv(family, "auto", False, None)
        self.ppo = Ppo(config, self.env, _SHARED if config.shared else 1)
        self.shape = len(family.held_out) // self.ppo.group, self.ppo.group
        self.tasks = family.stack(family.held_out)
        self.start_keys, self.keys = jax.random.split(jax.random.key(0), (2, self.shape[0]))

    @functools.partial(jax.jit, static_argnums=0)
    def iterate(self, states: CollectorState) -> tuple[CollectorState, Array]:
        """It also returns what that cost on each task."""
        tasks = jax.tree.map(lambda x: x.reshape(*self.shape, *x.shape[1:]), self.tasks)
        states, episodes = self.ppo.iterate(states, tasks, self.keys, jnp.ones(self.shape[0], bool))
        return states, episodes.costs.sum(axis=-1).ravel()

    @functools.partial(jax.jit, static_argnums=0)
    def try_out(self, states: CollectorState) -> tuple[Array, Array]:
        """Without noise, each task's return, or -inf if it breaks the limit, and its cost."""

        def act(obs: Array, *_: Array) -> Array:
            action = jax.vmap(self.ppo.policy)(states, obs.reshape(*self.shape, FRESH, -1)).mean
            return action.reshape(len(obs), -1)

        each = jax.tree.map(lambda x: x.repeat(FRESH, axis=0), self.tasks)
        starts = jax.random.split(jax.random.key(1), len(self.family.held_out) * FRESH)
        episodes = costa_jax.rollout(self.env, act, each, starts)
        returns, costs = (x.reshape(-1, FRESH) for x in (episodes.returns, episodes.costs))
        is_kept = np.float32(RISK) >= jnp.mean(costs > self.env.spec.limit.total, axis=1)
        return jnp.where(is_kept, returns.mean(axis=1), -np.inf), costs.mean(axis=1)


def _listed(returns: Array | np.ndarray) -> list[float | None]:
    return [round(float(x), 1) if np.isfinite(x) else None for x in returns]


@jax_defaults()
def references(name: str) -> list[float | None]:
    """The best return within the limit at ten points of training. An Ant is led along a route."""
    env = prepare(name)
    settings = {"collect.lead_share": LED["collect.lead_share"]} if env.startswith("ant") else {}
    learners = Learners(env, costa_jax.make_config(env, "cpu", settings).collect)
    states = jax.vmap(learners.ppo.init)(learners.start_keys)
    best = np.array(
        [
            _PER_SPEED * own.limit if isinstance(own, SpeedLimit) and new_kind < 0 else -np.inf
            for own, new_kind in learners.family.held_out
        ]
    )
    for part in np.array_split(range(learners.ppo.iterations), _TRIALS):
        for _ in part:
            states, _ = learners.iterate(states)
        best = np.maximum(best, learners.try_out(states)[0])
    return _listed(best)


def _clone(learners: Learners, run: Run, context: Array) -> CollectorState:
    """A collector that acts as our policy does in that context, also where noise takes it."""
    ppo, env, (start_key, noise_key, key) = learners.ppo, learners.env, learners.start_keys[:3]
    keys, adam = (
        jax.random.split(start_key, 64),
        optax.adam(optax.cosine_decay_schedule(5e-3, _CLONING_STEPS)),
    )
    noise = jax.random.normal(noise_key, (env.spec.horizon, len(keys), env.spec.action_size))

    def explore(obs: Array, time: Array, _: Array) -> Array:
        return run.policy(obs, context) + ppo.config.initial_std * noise[time]

    tasks = jax.tree.map(lambda x: x[:1].repeat(len(keys), axis=0), learners.tasks)
    episodes = costa_jax.rollout(env, explore, tasks, keys)
    state = ppo.init(key)._replace(normalizer=Normalizer.fit(episodes.steps.obs, episodes.valid))
    seen = jax.lax.collapse(episodes.steps.obs, 0, 2)

    def imitate(model: Trainable, key: Array) -> tuple[Trainable, Row]:
        obs = jax.random.choice(key, seen, (1, 512))

        def loss(params: Row) -> tuple[Array, Row]:
            action = ppo.policy(state._replace(model=Trainable(params, None)), obs).mean
            return jnp.mean((action - run.policy(obs, context)) ** 2), {}

        return model.descend(loss, adam)

    student = Trainable.create(state.model.params, adam)
    student, _ = jax.lax.scan(imitate, student, jax.random.split(key, _CLONING_STEPS))
    return state._replace(model=state.model._replace(params=student.params))


def _fine_tune(run: Run, rate: float) -> list[Row]:
    config = dataclasses.replace(run.config.collect, learning_rate=rate, **_FINE_TUNING)
    learners = Learners(run.config.env, config)
    clones = jax.jit(lambda x: jax.lax.map(functools.partial(_clone, learners, run), x))(
        run.contexts
    )

    def starting_from(contexts: np.ndarray) -> CollectorState:
        return jax.tree.map(lambda x: x[contexts], clones)

    # Each task is given its best context, or else its cheapest, at no charge.
    every = np.arange(len(run.contexts))[:, None].repeat(learners.shape[0], axis=1)
    returns, costs = np.stack([learners.try_out(starting_from(x)) for x in every], axis=1)
    states = starting_from(np.where(np.isfinite(returns), returns, -costs - 1e6).argmax(axis=0))
    spent, curve = np.zeros(learners.shape[0]), []
    for iteration in range(learners.ppo.iterations + 1):
        if iteration % 5 == 0 or iteration < 5:
            curve.append(
                {
                    "episodes": iteration * config.episodes_per_iteration,
                    "limits": np.round(spent / run.limit.total, 1),
                    "return": _listed(learners.try_out(states)[0]),
                }
            )
        states, cost = learners.iterate(states)
        spent = spent + np.asarray(cost)
    return curve


@jax_defaults()
def from_our_policy(name: str) -> dict[str, list[Row]]:
    """By learning rate, the episodes and cost so far, and each return that keeps the limit."""
    run = train(name)
    return {f"{rate:g}": _fine_tune(run, rate) for rate in _RATES}
