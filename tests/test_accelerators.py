"""What can be known of the programs for a GPU and a TPU without having either."""

import os
import re
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax import make_config
from costa_jax.adapt.agent import Agent
from costa_jax.adapt.rule import make_rule
from costa_jax.bench.workloads import random_data, start_keys
from costa_jax.collect.ppo import Ppo
from costa_jax.companions.continual import agent as continual
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.envs import named_env
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.ppo import TeamPpo
from costa_jax.companions.prior_data import epochs
from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.companions.prior_data.learner import Cql
from costa_jax.companions.skills import run as skills
from costa_jax.companions.skills.config import SkillsConfig
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.envs_mjx.episodes import blank_step
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.online.replay import Buffer
from costa_jax.simulators.registry import get_family, make_robot_env
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer
from tests.marks import slow

PLATFORMS = ("tpu", "cuda")
ON_MJX, KEY = {"preset": "accelerator", "backend": "mjx"}, np.zeros(2, np.uint32)


def trainer_and_shapes(env, preset, **settings):
    config = make_config(env, preset, {"collect.kept_episodes": 2, **settings})
    data = random_data(config)
    trainer = Trainer.of(config, Problem.of(get_family(env)), int(data.size.max()))
    return trainer, jax.eval_shape(trainer.stages.init), data


def as_on(platform):
    """No CPU branch is traced, and MJX's matrices are dense for a GPU and sparse for a TPU."""
    return mock.patch("jax.default_backend", lambda: "gpu" if platform == "cuda" else platform)


def exported(function, *inputs, platforms=PLATFORMS):
    with as_on(platforms[0]):
        return jax.export.export(function, platforms=platforms)(*inputs).mlir_module()


def on_mjx(env, platform):
    make_robot_env(env, "mjx")  # Its one comparison with the C engine is quicker on the kernel.
    with as_on(platform):
        return RobotEnv(get_family(env), "mjx")


def faults(program):
    return set(re.findall(r"callback(?=\()|is_host_transfer|(?<=[<x])f64(?=>)", program))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "precision", "seeds"), [("paper", "float32", 0), ("accelerator", "bfloat16", 16)]
)
def test_train_chunk_lowers_without_callbacks_or_float64(preset, precision, seeds):
    trainer, state, data = trainer_and_shapes("ant-dir-safe", preset, precision=precision)
    if seeds:
        stack = jax.tree.map(lambda x: x.update(shape=(seeds, *x.shape)), state)
        state = stack._replace(step=state.step)
    program = exported(Trainer.train_chunk, trainer, state, data)
    assert not faults(program)
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert {"lhs_precision_type = bf16" in line for line in products} == {precision == "bfloat16"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset", "platform"),
    [("cheetah-vel-safe", "paper", "cuda"), ("ant-dir-safe", "accelerator", "tpu")],
)
def test_mjx_adaptation_lowers_without_callbacks_or_float64(env, preset, platform):
    trainer, state, _ = trainer_and_shapes(env, preset)
    config = make_config(env, preset).adapt
    count = 4096 if config.rule == "infer" else 8
    rule = make_rule(Agent.of(trainer, state, config), config, trainer.problem.cost_limit)
    env = on_mjx(env, platform)
    inputs = env, rule, env.tasks([0] * count), start_keys(count)
    assert not faults(exported(adapt_batch, *inputs, platforms=[platform]))


@pytest.mark.parametrize(
    ("env", "platform"), [slow("ant-dir-safe", "cuda"), slow("cheetah-mixed-safe", "tpu")]
)
def test_mjx_collection_lowers_without_callbacks_or_float64(env, platform):
    config = make_config(env, "accelerator").collect
    tasks = np.arange(3).reshape((1, 3) if config.shared else (3, 1))
    learner, keys = Ppo(config, on_mjx(env, platform), tasks.shape[1]), start_keys(len(tasks))
    states = jax.eval_shape(jax.vmap(learner.init), keys)
    inputs = states, learner.env.tasks(tasks), keys, np.ones(len(tasks), bool)
    assert not faults(exported(jax.jit(learner.iterate), *inputs, platforms=[platform]))


def cog_on_pictures():
    learner = Cql(CogConfig.resolve(ON_MJX), (48, 48, 3), 8, "train")
    data = Buffer.empty(blank_step((48, 48, 3), jnp.zeros(8)), 4)
    state = jax.eval_shape(lambda: epochs.start(learner, KEY, data.rows.obs))
    return epochs.train_epoch, learner, state, data


def skills_in_a_maze():
    config = SkillsConfig.resolve(ON_MJX | {"env": "medium-maze"})
    env = SkillEnv.of(SkillSet(((1, 0), (0, 1)), ((0, 1), (1, 1, 0)), False), config)
    learner = skills.make_learner(config, env)
    return type(learner).train, learner, env, jax.eval_shape(learner.init, KEY), 1


def packnet_on_landmarks():
    config = ContinualConfig.resolve(ON_MJX | {"method": "packnet"})
    learner = continual.make_learner(config, {"tasks": "abc", "obs_size": 8, "action_size": 2})
    state = jax.eval_shape(learner.init, KEY)
    return type(learner).train, learner, named_env("landmarks", config), 0, state, 1


def recurrent_predators():
    config = TeamConfig.resolve(ON_MJX | {"lstm": True})
    learner = TeamPpo(config, team_env(config))
    return TeamPpo.iterate, learner, jax.eval_shape(learner.init, KEY)


@pytest.mark.parametrize(
    "training", [cog_on_pictures, skills_in_a_maze, packnet_on_landmarks, recurrent_predators]
)
@pytest.mark.slow
def test_a_companion_lowers_without_callbacks_or_float64(training):
    assert not faults(exported(*training()))


def test_the_search_for_faults_finds_them():
    native = make_robot_env("cheetah-vel-safe", "native")
    assert faults(jax.jit(native.reset).lower(start_keys(2)).as_text()) == {"callback"}
    with jax.enable_x64():
        assert faults(exported(jax.jit(jnp.sin), np.zeros(2))) == {"f64"}


@pytest.mark.slow
def test_a_second_start_takes_train_chunk_from_the_cache_whatever_its_seed(workspace):
    variables = {
        "XDG_CACHE_HOME": str(workspace / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_LOG_COMPILES": "true",
    }
    env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"} | variables

    def hits(seed):
        line = f"-m costa_jax train cheetah-vel-safe --preset smoke --seed {seed}".split()
        log = subprocess.run([sys.executable, *line], env=env, check=True, capture_output=True)
        return log.stderr.count(b"cache hit for 'jit_train_chunk'")

    assert (hits(seed=1), hits(seed=2)) == (0, 1)
    assert any((workspace / "cache/costa-jax").glob("jit_train_chunk*"))
