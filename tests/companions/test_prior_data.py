import functools
import itertools
import math
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import logsumexp
from scipy.stats import norm

import costa_jax
from costa_jax.companions.pictures import random_crop
from costa_jax.companions.prior_data import epochs
from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.companions.prior_data.data import Sources, pool
from costa_jax.companions.prior_data.learner import Cql
from costa_jax.companions.prior_data.networks import logged_log_prob
from costa_jax.nets.gaussian import Gaussian
from costa_jax.online.replay import Buffer
from tests.companions.helpers import assert_resumes_exactly, costa, refusal, save
from tests.companions.toy_envs import aim_log
from tests.toys import ACTIONS, FAST_ROAD, SLOW_ROAD, START, snapshot, transitions

KEY = jax.random.PRNGKey(0)
RNG = np.random.default_rng(0)
QUICK = {
    "preset": "smoke",
    "hidden": [16, 16],
    "batch_size": 32,
    "policy_lr": 3e-3,
    "critic_lr": 3e-3,
}
QUICK |= {"target_rate": 0.05, "initial_alpha": 0.05, "updates_per_epoch": 300}
BATCH = transitions(
    *RNG.uniform(-1, 1, (2, 6, 2)), [0, 1] * 3, 0, RNG.normal(size=(6, 2)), [True, False, False] * 2
)
PLAIN = Cql(CogConfig.resolve({"preset": "smoke"}), (2,), 2, "train")
values = jax.jit(PLAIN.critics.apply)
_target = jax.jit(Cql.target, static_argnums=0)
_update = jax.jit(Cql.update, static_argnums=0)


def learner_with(stage="train", **settings):
    learner = Cql(CogConfig.resolve({"preset": "smoke", **settings}), (2,), 2, stage)
    return learner, first_models()


@functools.cache
def first_models():
    return jax.device_get(jax.jit(PLAIN.init)(KEY))


def pickled(path, trajectories):
    np.save(path, np.array(trajectories, object))
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_the_critic_loss_is_the_formula(version):
    learner, models = learner_with(
        min_q_version=version, min_q_weight=0.7, min_q_temperature=2.0, min_q_samples=2
    )
    params = models.critics.params
    policy = Gaussian(*RNG.normal(0, 0.3, (2, 6, 2)))
    proposed, log_q = proposals = jax.device_get(
        jax.jit(learner.propose)(policy, policy._replace(mean=-policy.mean), KEY)
    )
    np.testing.assert_allclose(log_q[:2], -2 * math.log(2))
    np.testing.assert_allclose(
        log_q[2:4], jax.jit(logged_log_prob)(policy, proposed[2:4]), atol=1e-3
    )

    target = RNG.normal(size=6)
    expected = 0
    for critic in range(2):
        logged, *tried = (
            np.array(values(params, BATCH.obs, x))[critic] for x in (BATCH.action, *proposed)
        )
        scores = np.array([logged, *tried]) if version == 2 else np.array(tried) - np.array(log_q)
        penalty = 0.7 * np.mean(2 * logsumexp(np.asarray(scores) / 2, axis=0) - logged)
        expected += np.mean((logged - target) ** 2) + 3 * penalty
    loss, _ = jax.jit(learner.critic_loss)(params, BATCH, target, proposals, 3.0, KEY)
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


def test_the_backups_and_the_shift():
    def target(policy, **settings):
        learner, models = learner_with(discount=0.5, **settings)
        return np.array(_target(learner, models.targets, BATCH, policy, 0.25, KEY))

    sharp, wide = (Gaussian(np.full((6, 2), 0.3), np.full((6, 2), x)) for x in (-9.0, 0.0))
    value = np.array(values(first_models().targets, BATCH.next_obs, np.tanh(sharp.mean))).min(
        axis=0
    )
    future = 0.5 * value * ~BATCH.terminated
    np.testing.assert_allclose(target(sharp), BATCH.reward + future, atol=1e-3)
    np.testing.assert_allclose(
        target(sharp, positive_reward=True), np.array([4, 10] * 3) + future, atol=1e-3
    )
    entropy = (target(sharp, backup="entropy") - target(sharp))[~BATCH.terminated] / (0.5 * 0.25)
    assert entropy.mean() == pytest.approx(2 * norm(0, math.exp(-9)).entropy(), abs=1.5)
    assert target(wide, backup="max").mean() > target(wide).mean() + 0.01


def test_the_actor_clones_at_first_except_in_fine_tuning_and_the_multiplier_follows_the_penalty():
    def updated(stage, updates, **settings):
        learner, models = learner_with(stage, cloning_updates=5, lagrange=True, **settings)
        return jax.device_get(_update(learner, models._replace(updates=updates), BATCH, KEY))

    early, cloning = updated("train", 4)
    _, late = updated("train", 5)
    online, tuning = updated("finetune", 0, lagrange_threshold=-5.0)
    assert tuning["actor_loss"] == pytest.approx(late["actor_loss"])
    assert cloning["actor_loss"] != pytest.approx(late["actor_loss"])
    assert -5 < cloning["penalty"] < 5
    assert early.log_beta.params < 0 < online.log_beta.params
    assert early.log_alpha.params < 0  # The first policy is more random than the target.


@pytest.mark.slow
def test_the_cloning_weight_adds_the_clones_loss_to_the_actors():
    def actor_loss(stage, **settings):
        learner, models = learner_with(stage, cloning_updates=0, **settings)
        return float(_update(learner, models, BATCH, KEY)[1]["actor_loss"])

    added = actor_loss("train", cloning_weight=0.5) - actor_loss("train")
    assert added == pytest.approx(0.5 * actor_loss("clone"), rel=1e-4)


def test_the_weights_that_act_are_a_moving_average_without_the_random_start():
    learner, _ = learner_with("clone", average_rate=0.4, policy_lr=0.1)
    models = jax.jit(learner.init)(KEY)
    seen = []
    for _ in range(3):
        models, _ = _update(learner, models, BATCH, KEY)
        seen.append(models.actor.params)
    expected = jax.tree.map(lambda a, b, c: 0.6 * (a + b) / 2 + 0.4 * c, *seen)
    state = epochs.CogState(models, None, None, KEY, 0)
    action = np.tanh(learner.actor.apply(expected, BATCH.obs).mean)
    np.testing.assert_allclose(epochs.act(learner, state, BATCH.obs, None), action, atol=1e-5)


def test_the_published_networks_have_the_published_sizes():
    learner = Cql(CogConfig(), (48, 48, 3), 8, "train")
    models = jax.eval_shape(learner.init, KEY)

    def dense(*widths):
        return sum((a + 1) * b for a, b in itertools.pairwise(widths))

    encoder = (27 + 1) * 16 + 2 * (144 + 1) * 16
    sizes = [
        sum(x.size for x in jax.tree.leaves(net.params)) for net in (models.actor, models.critics)
    ]
    assert sizes[0] == encoder + dense(2304, 1024, 512, 256, 256, 256, 256, 16)
    assert sizes[1] == 2 * (encoder + dense(2312, 1024, 512, 256, 1))


def test_each_picture_is_shifted_on_its_own_by_up_to_four_pixels():
    pictures = np.zeros((2000, 11, 11, 1), np.uint8)
    pictures[:, 5, 5] = 255
    spots = np.argwhere(np.array(jax.jit(random_crop)(pictures, KEY))[..., 0])
    assert len(spots) == 2000
    assert {tuple(x) for x in spots[:, 1:]} == {(a, b) for a in range(1, 10) for b in range(1, 10)}


@pytest.mark.parametrize(("replay", "share"), [("pooled", 0.1), ("balanced", 0.5), ("online", 1)])
def test_the_replay_modes_mix_as_stated(replay, share):
    learner, _ = learner_with("finetune", replay=replay, batch_size=4000)
    draw = jax.jit(epochs.draw_batch, static_argnums=0)
    offline = Buffer(np.zeros(90), 90)
    online = Buffer(np.where(np.arange(50) < 10, 1, np.nan), 10)
    batch = draw(learner, None if replay == "online" else offline, online, KEY)
    assert np.mean(np.array(batch)) == pytest.approx(share, abs=0.03)


def test_prior_rewards_are_replaced_and_its_terminals_kept():
    def rewards(task):
        paths = [
            Path(save(name, x))
            for name, x in (("a.npz", task), ("b.npz", BATCH._replace(reward=BATCH.reward + 7)))
        ]
        steps, _ = pool(Sources(paths[:1], paths[1:], False), CogConfig(), None, ("reward",))
        assert steps.terminated.tolist() == 2 * BATCH.terminated.tolist()
        return steps.reward.tolist()

    assert rewards(BATCH) == [0, 1] * 3 + [0] * 6
    assert rewards(BATCH._replace(reward=BATCH.reward - 3)) == [-3, -2] * 3 + [-3] * 6


@pytest.mark.accelerator
def test_cog_joins_the_prior_data_to_the_task_and_cloning_does_not():
    """Only the prior data leaves the start, and it mostly takes the road that never pays."""
    actions = np.concatenate([ACTIONS[:400], -np.abs(ACTIONS[400:1000])])
    roads = np.where(actions[:, None] > 0, FAST_ROAD, SLOW_ROAD)
    leaving = transitions(np.tile(START, (1000, 1)), actions, 9, 0, roads, False, True)
    prior = [
        save("start.npz", leaving),
        save("slow.npz", transitions(np.tile(SLOW_ROAD, (400, 1)), ACTIONS[:400], 9)),
    ]
    task = save("task.npz", transitions(np.tile(FAST_ROAD, (400, 1)), ACTIONS[:400], 1))
    costa_jax.train_cog(task, prior, "cog", min_q_weight=0.1, **QUICK)
    costa_jax.clone_behaviour(task, prior, "clone", **QUICK)
    assert costa_jax.load_cog("cog").act(START) > 0.1
    assert costa_jax.load_cog("clone").act(START) < -0.1


@pytest.mark.slow
def test_cog_learns_from_the_original_files_of_pictures(capsys):
    data = pickled("task.npy", aim_log(200, pictures=True))
    assert "--allow-pickle" in refusal(capsys, f"prior-data train {data}")
    where = {
        "env": "Aim-v0",
        "env_options": '{"pictures": true}',
        "eval_episodes": 16,
        "video": True,
    }
    sizes = QUICK | {"channels": 3, "batch_size": 16, "updates_per_epoch": 150}
    assert costa_jax.train_cog(data, out="run", allow_pickle=True, **where, **sizes)["success"] == 1
    assert Image.open("run/videos/epoch2.gif").size == (16, 16)
    with pytest.raises(costa_jax.InputError, match="takes uint8"):
        costa_jax.load_cog("run").act(np.zeros((12, 12, 3)))


@pytest.mark.slow
def test_fine_tuning_improves_an_undertrained_policy_and_resumes(monkeypatch, capsys):
    data = pickled("task.npy", aim_log(50))
    settings = {"env": "Aim-v0", "eval_episodes": 16, "online_episodes": 16, "buffer_episodes": 40}
    brief = QUICK | settings | {"epochs": 1, "updates_per_epoch": 1, "cloning_updates": 10**6}
    assert costa_jax.train_cog(data, out="run", allow_pickle=True, **brief)["success"] == 0
    before = snapshot(Path("run"))

    def finetune(out):
        how = {"replay": "balanced", "epochs": 3, "updates_per_epoch": 200, "checkpoint_seconds": 0}
        return costa_jax.finetune_cog("run", out, allow_pickle=True, **how)

    assert_resumes_exactly(monkeypatch, finetune, at_line=2)
    assert snapshot(Path("run")) == before
    shutil.move("whole", "moved")
    assert costa(capsys, "prior-data eval moved --episodes 16 --video a.gif")["success"] == 1
    assert Image.open("a.gif").size == (16, 16)
    assert 1 < costa_jax.load_cog("moved").act([1.0]) <= 2

    pickled("other.npy", aim_log(50, seed=1))
    for line, cause in {
        "finetune run --min-q-weight 0": "min_q_weight above 0",
        "finetune run --task-data other.npy --allow-pickle": "not the data",
        "finetune run --checkpoint-epoch 7": "no checkpoint 7; it has 1",
        "finetune moved": "is a finetune run",
        "eval moved --env u-maze": "observations of shape (4,), but the policy has (1,)",
    }.items():
        assert cause in refusal(capsys, f"prior-data {line}")


@pytest.mark.slow
def test_data_that_does_not_match_is_refused_before_anything_is_written(capsys):
    save("good.npz", BATCH)
    save("wide.npz", BATCH._replace(obs=np.zeros((6, 3)), next_obs=np.zeros((6, 3))))
    save("narrow.npz", BATCH._replace(action=BATCH.action[:, :1]))
    save("strong.npz", BATCH._replace(action=np.full((6, 2), 1.5)))
    save("dense.npz", BATCH._replace(reward=BATCH.reward / 2))
    np.savez(
        "bare.npz",
        observations=BATCH.obs,
        next_observations=BATCH.obs,
        actions=BATCH.action,
        terminals=BATCH.done,
    )
    for line, cause in {
        "good.npz --prior wide.npz": "wide.npz has observations of shape (3,), but",
        "good.npz --prior narrow.npz": "narrow.npz has actions of size 1, but",
        "good.npz --prior strong.npz": "the action 1.5 in row 0, outside the range -1 to 1",
        "good.npz --prior absent.npz": "absent.npz does not exist",
        "bare.npz": "missing field rewards",
        "dense.npz --positive-reward": "but the data has 0.5",
        "good.npz --positive-reward": "has terminals",
        "good.npz --env u-maze": "but u-maze has (4,)",
        "good.npz --env Corridor-v0": "has discrete actions",
        "good.npz --env Nowhere-v0": "Nowhere",
        "good.npz --video": "needs an environment",
    }.items():
        assert cause in refusal(capsys, f"prior-data train {line} --out run")
    assert not Path("run").exists()
    results = costa(capsys, "prior-data train good.npz --prior bare.npz --preset smoke --out run")
    assert results["updates"] == 6
    assert "has data =" in refusal(capsys, "prior-data train good.npz --out run")
    assert "of a prior-data run" in refusal(capsys, "eval run")
