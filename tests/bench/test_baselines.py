"""The PyTorch updates are a second implementation of ours, so agreement tests both."""

import numpy as np
import pytest

from costa_jax import make_config
from costa_jax.bench import workloads
from costa_jax.envs_mjx.environment import make_environment

pytest.importorskip("torch", reason="run `make baselines` to install PyTorch")

import comparisons
from baselines.rollouts import bare_engine, gymnasium_loop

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


def test_a_baseline_with_another_loss_is_refused(monkeypatch):
    pairs = {"cvae/loss": np.array([[2.0, 2.0], [1.0, 1.01]])}
    monkeypatch.setattr(comparisons, "loss_pairs", lambda *_: pairs)
    with pytest.raises(RuntimeError, match="cvae/loss"):
        comparisons.largest_loss_error(make_config("ant-dir-safe", "smoke"))


def test_every_rollout_counts_whole_episodes():
    config = make_config("ant-dir-safe", "smoke")
    env = make_environment(config.env, "native")
    agent = workloads.untrained_agent(config, workloads.random_data(config))
    works = [make(env, agent, 2) for make in (workloads.rollouts, bare_engine, gymnasium_loop)]
    assert [work.run() for work in works] == [2 * 300] * 3
