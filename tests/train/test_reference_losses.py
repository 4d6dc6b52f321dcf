"""Losses and gradients against the original's, at its weights and random draws."""

import chex
import jax
import numpy as np
import pytest

from costa_jax import make_config
from costa_jax.datasets.transition import Transition
from costa_jax.train.context import ContextBatch, ContextStage
from costa_jax.train.cvae import CvaeStage
from costa_jax.train.learners.cpq import Cpq, Draws
from costa_jax.train.learners.learner import Batch
from costa_jax.train.problem import Problem

SIZES = {
    "cvae": {"hidden": [8, 8], "latent_size": 3},
    "context": {"hidden": [8, 8], "size": 4},
    "policy": {"hidden": [8, 8]},
    "cpq": {"proposals": 3, "ood_term": False},
}
CONFIG = make_config("ant-dir-safe", "paper", SIZES)
PROBLEM = Problem(tasks=3, obs_size=5, action_size=2, cost_limit=0)


def assert_close(actual, expected):
    chex.assert_trees_all_close(actual, expected, rtol=1e-5, atol=2e-6)


def dense(case, name):
    return {"kernel": case[f"{name}/kernel"], "bias": case[f"{name}/bias"]}


def mlp(case, name, layers=3):
    return {f"layer_{index}": dense(case, f"{name}/{index}") for index in range(layers)}


def headed(case, name, *heads):
    return {"trunk": mlp(case, name, 2)} | {head: dense(case, f"{name}/{head}") for head in heads}


def ensemble(case, *names):
    members = jax.tree.map(lambda *x: np.stack(x), *(mlp(case, name) for name in names))
    return {"params": {"members": members}}


def test_cvae(oracle):
    case, stage = oracle("losses.npz", "cvae"), CvaeStage(CONFIG.cvae, PROBLEM)
    nets = {"encoder": headed(case, "encoder", "mean", "log_std"), "decoder": mlp(case, "decoder")}
    params, batch = {"params": nets}, Transition(case["obs"], case["action"], *[None] * 5)
    outputs = stage.net.apply(params, batch.obs, batch.action, case["noise"])
    assert_close(outputs, (case["reconstruction"], case["kl"]))
    assert_close(stage.kl(params, batch.obs, batch.action), case["kl"])
    assert_close(stage.loss(params, batch, case["noise"])[0], case["loss"])


def test_context_encoder(oracle):
    case, stage = oracle("losses.npz", "context"), ContextStage(CONFIG.context, PROBLEM)

    def steps(name):
        obs, action, next_obs, cost = np.split(case[name], [5, 7, 12], axis=-1)
        return Transition(obs, action, None, cost[..., 0], next_obs, None, None)

    batch = ContextBatch(steps("anchor"), steps("positive"), steps("negative"))
    params = {
        "encoder": {"params": headed(case, "encoder", "gate", "out")},
        "decoder": {"params": mlp(case, "decoder")},
    }
    grads, metrics = jax.jit(jax.grad(stage.loss, has_aux=True))(params, batch)
    assert_close(stage.encoder.apply(params["encoder"], batch.anchors), case["z"])
    names = ("metric_loss", "contrastive_loss", "decoder_loss")
    assert_close(metrics, {name: case[name] for name in names})
    assert_close(grads["encoder"]["params"], headed(case, "encoder_grad", "gate", "out"))


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_cpq(oracle, flag, monkeypatch):
    case = oracle("losses.npz", "cpq")
    learner = Cpq.of(CONFIG, PROBLEM.replace(cost_limit=float(case["cost_limit"])))
    columns = [case[name][None] for name in Transition._fields[:5]]
    steps = Transition(*columns, *np.zeros((2, 1, 16), bool))
    batch = Batch(steps._replace(**{flag: case["done"][None] > 0}), case["z"])
    draws = Draws(
        *(case[name][None] for name in Draws._fields[:2]),
        *(case[name].swapaxes(0, 1)[:, None] for name in Draws._fields[2:]),
    )
    monkeypatch.setattr(Cpq, "draw", lambda *_: draws)
    params = {
        "actor": {"params": {"gaussian": headed(case, "actor", "mean", "log_std")}},
        "critics": {"reward": ensemble(case, "q1", "q2"), "cost": ensemble(case, "qc")},
        "log_temperature": np.log(0.2),
    }
    targets = {
        "reward": ensemble(case, "q1_target", "q2_target"),
        "cost": ensemble(case, "qc_target"),
    }

    def loss(params):
        return learner.loss(params, targets, batch, key=None)

    grads, metrics = jax.jit(jax.grad(loss, has_aux=True))(params)
    assert_close(metrics["actor_loss"], case["actor_loss"])
    assert_close(metrics["reward_critic_1_loss"], case["q1_loss"])
    assert_close(metrics["reward_critic_2_loss"], case["q2_loss"])
    assert_close(metrics["cost_critic_loss"], case["qc_loss"])
    assert_close(
        grads["actor"]["params"]["gaussian"], headed(case, "actor_grad", "mean", "log_std")
    )
    first_critic = jax.tree.map(lambda x: x[:1], grads["critics"]["reward"])
    assert_close(first_critic, ensemble(case, "q1_grad"))
    assert_close(grads["critics"]["cost"], ensemble(case, "qc_grad"))
