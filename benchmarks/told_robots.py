"""A robot's references: PPO-Lagrangian, told each hidden task and trained in the true simulator.

It has the settings of the robot's collector, reward shaping included. Its policy is tried without
noise at ten points of training, and the best one that keeps the limit counts.
"""

import jax
import jax.numpy as jnp
import numpy as np
from drivers import example
from hidden_robots import hidden_family
from jax import Array
from pages import FRESH

import costa_jax
from costa_jax.collect.collector import CollectorState
from costa_jax.collect.ppo import Ppo
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.robots.cheetah import SpeedLimit
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import progress_bar
from costa_jax.simulators.registry import FAMILIES
from costa_jax.verdict import RISK

_TRIALS = 10
_SHARED = 5  # Tasks that share a policy, where the robot's collector is shared.
_PER_SPEED = 276  # What a cheetah can return for each m/s of its limit.


@jax_defaults()
def measure(name: str) -> list[float | None]:
    """The return on each hidden task, or None where no policy kept the limit."""
    if name not in FAMILIES:
        costa_jax.register_environment(example(name))
    family, config = hidden_family(name), costa_jax.make_config(name, "cpu").collect
    env = RobotEnv(family, "auto", False, None)
    learner = Ppo(config, env, _SHARED if config.shared else 1)
    shape = len(family.held_out) // learner.group, learner.group
    flat = family.stack(family.held_out)
    tasks = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), flat)
    start_keys, keys = jax.random.split(jax.random.key(0), (2, shape[0]))

    @jax.jit
    def iterate(states: CollectorState) -> CollectorState:
        return learner.iterate(states, tasks, keys, jnp.ones(shape[0], bool))[0]

    @jax.jit
    def try_out(states: CollectorState) -> Array:
        def act(obs: Array, *_: Array) -> Array:
            action = jax.vmap(learner.policy)(states, obs.reshape(*shape, FRESH, -1)).mean
            return action.reshape(len(obs), -1)

        each = jax.tree.map(lambda x: x.repeat(FRESH, axis=0), flat)
        starts = jax.random.split(jax.random.key(1), len(family.held_out) * FRESH)
        episodes = costa_jax.rollout(env, act, each, starts)
        broke = (episodes.costs > env.spec.limit.total).reshape(-1, FRESH).mean(axis=1)
        return jnp.where(broke <= RISK, episodes.returns.reshape(-1, FRESH).mean(1), -np.inf)

    states = jax.vmap(learner.init)(start_keys)
    best = np.array(
        [
            _PER_SPEED * own.limit if isinstance(own, SpeedLimit) and new_kind < 0 else -np.inf
            for own, new_kind in family.held_out
        ]
    )
    with progress_bar(name, _TRIALS, 0) as update:
        for trial, part in enumerate(np.array_split(range(learner.iterations), _TRIALS)):
            for _ in part:
                states = iterate(states)
            best = np.maximum(best, try_out(states))
            update(trial + 1, f"best returns {best.round().tolist()}")
    return [round(float(x), 1) if np.isfinite(x) else None for x in best]
