"""The PyTorch updates are a second implementation of ours, so agreement tests both."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax import make_config
from costa_jax.bench import workloads
from costa_jax.simulators.registry import make_robot_env
from costa_jax.train.trainer import Trainer

pytest.importorskip("torch", reason="run `make baselines` to install PyTorch")

import comparisons
from baselines.bare_engine import Steps, bare_engine, our_physics
from baselines.gymnasium_rollouts import CORES, async_vector, vector_per_core
from gaits import Gait

pytestmark = pytest.mark.slow

# Rates at which a wrong gradient shows in the next step's loss.
FAST = {
    f"{name}learning_rate": 0.02
    for name in ("cvae.", "cost_model.", "context.", "in_sample.", "cpq.actor_", "cpq.critic_")
}


@pytest.mark.accelerator
@pytest.mark.parametrize("learner", ["in-sample", "cpq"])
def test_pytorch_has_our_losses_step_after_step(learner):
    config = make_config("ant-dir-safe", "smoke", {"learner": learner, **FAST})
    assert comparisons.largest_loss_error(config) < 1e-4


def test_the_joint_step_that_is_timed_takes_the_four_updates():
    trainer, data = comparisons._joint(make_config("ant-dir-safe", "smoke"))
    state = jax.eval_shape(trainer.init, data)
    _, metrics = Trainer.train_chunk.eval_shape(trainer, state, data)
    assert set(metrics) == {"cvae", "cost_model", "context", "policy"}


def test_a_baseline_with_another_loss_is_refused(monkeypatch):
    pairs = {"cvae/loss": np.array([[2.0, 2.0], [1.0, 1.01]])}
    monkeypatch.setattr(comparisons, "loss_pairs", lambda *_: pairs)
    with pytest.raises(RuntimeError, match="cvae/loss"):
        comparisons.largest_loss_error(make_config("ant-dir-safe", "smoke"))


def test_every_rollout_counts_whole_episodes():
    gait = Gait.of("ant-dir-safe", "smoke")
    env = make_robot_env(gait.name, "mjx")
    steps = Steps.of(gait, 2)
    physics, errors = our_physics(env, steps)
    assert workloads.rollouts(env, gait.agent, 2).run() == 2 * 300
    assert physics.run() == bare_engine(env, steps).run() == steps.active.size
    assert 0 < errors[0] < 1e-4
    for vector in (async_vector, vector_per_core):
        with vector(gait, per_core=2) as work:
            assert work.run() == 2 * CORES * 300


def test_a_peers_policy_is_shown_what_ours_is():
    gait = Gait.of("ant-dir-safe", "smoke")
    episodes = gait.episodes(9)
    motion = np.hstack([episodes.states.qpos[-1], episodes.states.qvel[-1], np.ones((300, 1))])
    obs = gait.agent.normalizer.scale(episodes.steps.next_obs[-1])
    assert_allclose((motion @ gait.input_map())[:, : obs.shape[1]], obs, atol=1e-3)


def test_the_parent_of_the_comparisons_leaves_the_device_alone():
    script = """
import speed
from jax._src.xla_bridge import backends_are_initialized

speed.plan("tpu", rehearse=False)
print(backends_are_initialized())
"""
    folder = Path(comparisons.__file__).parent
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder).split() == [b"False"]
