import math
from pathlib import Path

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from matplotlib.image import imread
from scipy import stats

import costa_jax
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.history import forward_transfer
from costa_jax.companions.continual.intervals import welch_interval
from costa_jax.companions.continual.learner import Learner
from costa_jax.companions.continual.methods.agem import distinct_rows, project
from costa_jax.companions.continual.multitask import MultiTaskSac, Rows, by_part
from costa_jax.companions.continual.popart import Moments
from costa_jax.companions.continual.sequence import make_sequence
from costa_jax.companions.worlds import meta_world
from costa_jax.online.replay import Buffer
from costa_jax.runs.folder import Folder
from tests.companions.helpers import assert_resumes_exactly, costa, drawn_like, refusal
from tests.toys import transitions

KEY = jax.random.PRNGKey(0)
RNG = np.random.default_rng(0)
OBS, ACTION = RNG.uniform(-1, 1, (2, 6, 2)).astype(np.float32)
STEPS = transitions(OBS, ACTION, RNG.normal(size=6), 1, OBS[::-1], [True, False] * 3)
TWO_AIMS = ["Aim-v0", 'Aim-v0:{"sign": -1}']
add_rows = jax.jit(Buffer.add)


def learner_of(**settings):
    config = ContinualConfig.resolve({"preset": "smoke", **settings})
    return Learner(MultiTaskSac(config, 3, 2, 2))


def learner_with(**settings):
    learner = learner_of(**settings)
    return learner, learner.init(KEY)


SAC = learner_of().sac


def some_weights(seed=0):
    return drawn_like(jax.eval_shape(learner_of().init, KEY).models.weights, seed)


@jax.jit
def outputs_and_slopes(shared, weights, obs, action):
    """Of task 1's heads, by the flattened shared weights."""
    flat, unflatten = ravel_pytree(shared)

    def outputs(flat):
        moved = weights | unflatten(flat)
        return *SAC.policy(moved, 1, obs), SAC.values(moved, 1, obs, action)

    return outputs(flat), jax.jacrev(outputs)(flat)


def learn_task(learner, state, task, update):
    """Updates on fixed rows, up to the task's end."""
    replay = add_rows(state.replay, Rows(STEPS, np.full(6, task)), np.ones(6, bool))
    state = state._replace(replay=replay, step=jnp.int32(16 * (task + 1)))
    return state._replace(models=update(state, task, 20, KEY)[0])


def test_the_losses_are_the_formulas_and_each_part_feels_its_own():
    sac = learner_of(cost_weight=0.5).sac
    weights = some_weights()
    targets = some_weights(seed=1)
    task = np.array([0, 2] * 3)
    log_alpha = np.float32([-1.0, 0.0, 0.5])
    alpha = np.exp(log_alpha)[task]
    noise = np.array(jax.random.normal(KEY, (2, 6, 2)))

    def critic_loss(weights):
        policy = sac.policy(some_weights(), task, STEPS.next_obs)
        action, log_prob = policy.squashed_sample(noise[0])
        future = sac.values(targets, task, STEPS.next_obs, action).min(axis=0) - alpha * log_prob
        target = STEPS.reward - 0.5 + 0.99 * future * ~STEPS.terminated
        return sum(
            0.5 * jnp.mean((q - target) ** 2) for q in sac.values(weights, task, OBS, ACTION)
        )

    def actor_loss(weights):
        action, log_prob = sac.policy(weights, task, OBS).squashed_sample(noise[1])
        return jnp.mean(alpha * log_prob - sac.values(weights, task, OBS, action).min(axis=0))

    gradient = jax.jit(jax.grad(sac.loss, (0, 1), has_aux=True))
    (grads, alpha_grad), _ = gradient(weights, log_alpha, targets, Rows(STEPS, task), KEY)
    of_actor, of_critics = (jax.jit(jax.grad(loss))(weights) for loss in (actor_loss, critic_loss))
    expected = {x: (of_actor if x.startswith("actor") else of_critics)[x] for x in weights}
    chex.assert_trees_all_close(grads, expected, rtol=1e-4, atol=1e-5)
    assert np.sign(alpha_grad).tolist() == [1, 0, 1]
    assert sac.target_entropy == pytest.approx(-2, abs=0.01)


@pytest.mark.parametrize(("method", "squashed"), [("ewc", False), ("ewc", True), ("mas", False)])
def test_importance_equals_a_loop_over_samples(method, squashed):
    settings = {"regularize_critic": True, "importance_samples": 6, "ewc_squashed_mean": squashed}
    learner = learner_of(method=method, **settings)
    weights = some_weights()
    shared = learner.method.protected(weights)
    is_actor = np.concatenate([[x.startswith("actor")] * shared[x].size for x in sorted(shared)])
    expected = np.zeros(len(is_actor))
    for sample in zip(OBS, ACTION, strict=True):
        outputs, slopes = jax.device_get(outputs_and_slopes(shared, weights, *sample))
        mean, log_std, q = outputs
        d_mean, d_log_std, d_q = slopes
        std = np.exp(log_std)[:, None]
        m = np.tanh(mean)[:, None]
        d_m = (1 - m**2) * d_mean
        if method == "ewc":
            actor = (
                ((d_m if squashed else d_mean) ** 2 + 2 * (std * d_log_std) ** 2) / (std**2 + 1e-6)
            ).sum(0)
            expected += np.where(is_actor, np.maximum(actor, 1e-5), (d_q**2).sum(0)) / 6
        else:
            expected += (
                np.abs(2 * (m * d_m).sum(0) + 2 * log_std @ d_log_std) + np.abs(2 * q @ d_q)
            ) / 6
    found = jax.jit(
        lambda x: learner.method.importance(x, lambda _: Rows(STEPS, jnp.ones(6, int)))
    )(weights)
    assert not any("heads" in name for name in found)
    np.testing.assert_allclose(ravel_pytree(found)[0], expected, rtol=1e-3, atol=1e-6)


def test_l2_sums_its_importance_over_tasks():
    method = learner_of(method="l2", reg_coef=3.0).method
    weights, memory = jax.jit(method.start)(some_weights())
    consolidate = jax.jit(lambda memory, task: method.consolidate(weights, memory, task, None))
    penalty = jax.jit(method.penalty)
    moved = jax.tree.map(lambda x: np.array(x) + 0.1, weights)
    shared = (2 + 1) * 8 + 2 * 8 + (8 + 1) * 8
    for task in range(3):
        assert penalty(moved, memory, task) == pytest.approx(3 * task * shared * 0.01, rel=1e-4)
        _, memory = consolidate(memory, task)


@pytest.mark.slow
@pytest.mark.parametrize("multihead", [True, False])
def test_packnet_leaves_earlier_tasks_unchanged(multihead):
    learner, state = learner_with(
        method="packnet",
        learning_rate=0.01,
        multihead=multihead,
        reset_buffer=not multihead,
        reset_optimizer=False,
    )
    update = jax.jit(learner.updates)
    learnt = []
    for task in range(3):
        before = learner.act(state, task, OBS, None)
        state = learn_task(learner, state, task, update)
        assert np.abs(learner.act(state, task, OBS, None) - before).max() > 0.01
        state = learner.change_task(state) if task < 2 else state
        learnt.append(learner.act(state, task, OBS, KEY))
    np.testing.assert_array_equal([learner.act(state, task, OBS, KEY) for task in range(3)], learnt)
    owners = np.bincount(state.memory.of_kernels["actor:rest:layer_0:kernel"].ravel())
    assert owners.tolist() == [21, 21, 22]


@pytest.mark.slow
def test_vcl_penalises_the_kl_from_the_last_posterior_and_freezes_the_norm():
    learner, state = learner_with(method="vcl", reg_coef=1.0)
    method = learner.method
    update = jax.jit(learner.updates)
    assert method.penalty(state.models.weights, state.memory, 0) == 0
    state = learner.change_task(learn_task(learner, state, 0, update))
    weights = state.models.weights
    name = "actor:first:bias"
    assert method.penalty(weights, state.memory, 1) == pytest.approx(0, abs=1e-4)
    moved = weights | {
        name: weights[name] + 0.1,
        "actor:heads:bias": weights["actor:heads:bias"] + 1,
    }
    expected = np.sum(0.5 * 0.01 / np.exp(weights[f"{name}-log-variance"]))
    assert method.penalty(moved, state.memory, 1) == pytest.approx(expected, rel=1e-3)
    assert np.array_equal(method.in_use(weights, state.memory, 1, None)[name], weights[name])
    noise = (
        method.in_use(weights, state.memory, 1, KEY)["actor:rest:layer_0:kernel"]
        - weights["actor:rest:layer_0:kernel"]
    )
    assert noise.std() == pytest.approx(math.exp(-3), rel=0.3)
    later = learn_task(learner, state, 1, update).models.weights
    assert [np.array_equal(later[x], weights[x]) for x in ("actor:norm:scale", name)] == [
        True,
        False,
    ]


def test_agem_projects_only_a_gradient_that_opposes_the_reference():
    reference = {"a": jnp.array([2.0, 0]), "b": jnp.array([2.0])}
    for grads, expected in (([-3, 5, 1], [-2, 5, 2]), ([3, 5, -1], [3, 5, -1])):
        new, projected = project(
            {"a": jnp.array(grads[:2], float), "b": jnp.array(grads[2:], float)}, reference
        )
        assert (ravel_pytree(new)[0].tolist(), projected) == (expected, grads != expected)
    rows = jax.jit(jax.vmap(lambda key: distinct_rows(key, 10, 4)))(jax.random.split(KEY, 100))
    assert all(len(set(x)) == 4 for x in rows.tolist())
    assert set(rows.ravel().tolist()) == set(range(10))


@pytest.mark.slow
def test_a_task_change_draws_from_that_task_alone_and_resets_what_it_should():
    learner, state = learner_with(method="agem", reset_buffer=False, reset_critic=True)
    update = jax.jit(learner.updates)
    for task in range(2):
        trained = learn_task(learner, state, task, update)
        state = learner.change_task(trained)
    assert state.memory.rows.task.tolist() == [0] * 8 + [1] * 8
    assert state.replay.size == 12
    assert not any(x.any() for x in jax.tree.leaves([x.optimizer_state for x in state.models[:3]]))
    chex.assert_trees_all_equal(state.models.actor.params, trained.models.actor.params)
    chex.assert_trees_all_equal(state.models.targets, state.models.critics.params)
    assert not state.models.critics.params["critic0:first:bias"].any()


def test_popart_follows_each_tasks_moments_and_keeps_the_values():
    task = np.array([0, 2] * 3)
    mean, scale = np.float32([[5, 7, -30], [2, 3, 10]])
    old = Moments(mean, scale)
    targets = np.float32([1, 20, 8, -50, 3, 0])
    new = jax.jit(Moments.follow)(old, (targets - mean[task]) / scale[task], task, 0.25)
    first = 0.75 * mean + 0.25 * np.array([4, 7, -10])
    second = 0.75 * (mean**2 + scale**2) + 0.25 * np.array([74 / 3, 58, 2900 / 3])
    np.testing.assert_allclose(new, [first, np.sqrt(second - first**2)], rtol=1e-5)

    @jax.jit
    def values(moments, weights):
        return moments.mean[task] + moments.scale[task] * SAC.values(weights, task, OBS, ACTION)

    critics = by_part(some_weights())["critics"]
    kept = values(new, jax.jit(Moments.preserve)(old, critics, new))
    np.testing.assert_allclose(kept, values(old, critics), rtol=1e-4)
    future = np.arange(6) * ~STEPS.terminated
    plain = STEPS.reward + 0.9 * (mean[task] * ~STEPS.terminated + scale[task] * future)
    normalized = old.normalize(STEPS, task, 0.9).reward + 0.9 * future
    np.testing.assert_allclose(mean[task] + scale[task] * normalized, plain, atol=1e-4)


def train_on_two_aims(method, tasks=TWO_AIMS, **settings):
    shared = {"multihead": False, "hide_task_id": False}
    return costa_jax.train_continual(
        "run",
        method=method,
        tasks=tasks,
        preset="smoke",
        horizon=1,
        envs=8,
        steps_per_task=400,
        log_every=40,
        warmup_steps=80,
        update_after=40,
        batch_size=32,
        hidden=[16, 16],
        eval_episodes=8,
        alpha=0.02,
        learning_rate=0.01,
        **(settings or shared),
    )


def test_perfect_memory_keeps_both_of_two_opposite_gymnasium_tasks():
    assert train_on_two_aims("perfect-memory")["performance"] > 0.85
    policy = costa_jax.load_continual("run")
    assert policy.act([1.0], 0) > 1 > -1 > policy.act([1.0], 1)


@pytest.mark.slow
def test_multitask_with_popart_learns_tasks_whose_rewards_differ_a_thousandfold(capsys):
    tasks = ["Aim-v0", 'Aim-v0:{"sign": -1, "pay": 1000}']
    results = train_on_two_aims("multitask", tasks, popart=True, popart_rate=0.02)
    assert results["performance"] > 0.85
    assert [row["task"] for row in Folder.at("run").read_metrics()] == [0, 1] * 10
    (row,) = costa(capsys, "continual report run")["methods"]
    assert (row["method"], row["forgetting"]) == ("multitask-popart", None)


@pytest.mark.slow
def test_fine_tuning_forgets_the_first_of_them():
    assert train_on_two_aims("finetune")["forgetting"] > 0.3


@pytest.mark.slow
def test_a_run_on_safe_tasks_resumes_within_a_task_and_reports_safety(monkeypatch, capsys):
    how = {
        "tasks": ["cheetah-walk-safe"],
        "method": "packnet",
        "horizon": 5,
        "checkpoint_seconds": 0,
    }
    assert_resumes_exactly(
        monkeypatch, lambda out: costa_jax.train_continual(out, preset="smoke", **how), 3
    )
    assert [row["step"] for row in Folder.at("whole").read_metrics()] == [8, 16, 24, 32]
    (row,) = costa(capsys, "continual report whole")["methods"]
    assert (row["safety_forgetting"], row["cost"], row["forward_transfer"]) == (0, 0, None)


def fake_run(path, tasks, curves, **settings):
    """Curves are by name, each [evaluation, task], with six evaluations per task."""
    folder = Folder.at(path)
    config = {"steps_per_task": 6, "log_every": 1, **settings}
    notes = {"random_returns": [-10] * len(tasks)}
    described = {"config": config, "facts": {"tasks": tasks}, "notes": notes}
    folder.write_manifest({"format_version": 1, "kind": "continual", **described})
    for step in range(6 * len(tasks)):
        cells = {
            f"task{i}/{name}": x[step][i] for name, x in curves.items() for i in range(len(tasks))
        }
        folder.append_metrics({"step": step + 1, "task": step // 6, **cells})


def test_the_report_equals_sums_done_by_hand(capsys):
    for seed, left in enumerate((0.2, 0.4)):
        score = np.array([[0, 0]] + [[0.9, 0]] * 5 + [[0.9, 0.2]] + [[left, 0.8]] * 5)
        safe = np.array([[1, 1]] * 6 + [[0.4, 1]] * 6, float)
        curves = {"return": 20 * score - 10, "safe_fraction": safe, "cost": 10 - 10 * safe}
        fake_run(f"runs/{seed}", ["a", "$b"], curves, seed=seed)
    assert costa(capsys, "continual report runs")["methods"][0]["performance"] is None
    for task, area in (("a", 0.5), ("$b", 0.4)):
        fake_run(f"runs/alone/{task}", [task], {"success": np.full((6, 1), area)})
    (row,) = costa(capsys, "continual report runs --reference-returns 10 10")["methods"]
    intervals = row.pop("intervals")
    transfer = ((0.75 - 0.5) / 0.5 + (0.7 - 0.4) / 0.6) / 2
    expected = {"performance": 0.55, "forgetting": 0.3, "forward_transfer": transfer}
    expected |= {
        "cost": 3,
        "cost_rise": 3,
        "safety_forgetting": 0.3,
        "runs": 2,
        "method": "finetune",
    }
    assert row == pytest.approx(expected)
    # Student's 95th percentile with one degree of freedom is 6.314, and the standard error 0.05.
    assert intervals["performance"] == pytest.approx([0.55 - 0.3157, 0.55 + 0.3157], abs=1e-4)
    assert "forward_transfer" not in intervals  # One lone run of a task shows no spread.
    assert imread("continual.png").std() > 0

    fake_run("easy", ["a"], {"success": np.ones((6, 1))})
    line = "continual report runs/0 easy runs/alone/$b --reference-returns 10 10"
    assert costa(capsys, line)["methods"][0]["forward_transfer"] is None
    fake_run("other", ["c"], {"success": np.ones((6, 1))})
    assert "has other tasks" in refusal(capsys, "continual report runs other")


def test_intervals_over_three_runs_hold_the_truth_nine_times_in_ten():
    def transfer(areas, *alone):
        return forward_transfer(areas, np.array(alone))

    rng = np.random.default_rng(0)
    held = []
    for _ in range(600):
        areas = rng.normal([0.6, 0.7], 0.05, (3, 2))
        alone = rng.normal([0.5, 0.4], 0.05, (3, 2)).T
        ends = welch_interval(float, [areas[:, 0]]), welch_interval(transfer, [areas, *alone])
        held.append([low < x < high for (low, high), x in zip(ends, (0.6, 0.35), strict=True)])
    assert np.mean(held, axis=0) == pytest.approx([0.9, 0.9], abs=0.035)


def test_the_interval_of_a_difference_is_welchs():
    first, second = np.array([1.0, 4, 2]), np.array([0.5, 0.1, 0.9, 0.2])
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.9)
    assert welch_interval(np.subtract, [first, second]) == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method ewc --reg-coef 0", "switches ewc off"),
        ("--reg-coef 10", "finetune has no reg_coef"),
        ("--method vcl --regularize-critic", "vcl cannot regularize_critic"),
        ("--method l2 --regularize-critic --reset-critic", "would wipe"),
        ("--method agem --episodic-mem-per-task 0", "agem needs"),
        ("--method agem --episodic-batch-size 0", "agem needs"),
        ("--method perfect-memory --reset-buffer", "never reset"),
        ("--method perfect-memory --buffer-type fifo", "never reset"),
        ("--buffer-type reservoir", "--no-reset-buffer"),
        ("--method multitask --reset-buffer", "resets nothing"),
        ("--method multitask --log-every 333", "must divide"),
        ("--popart --no-multihead", "a head for each task"),
        ("--steps-per-task 100", "no update"),
        ("--method mas --tasks landmarks:1", "two or more"),
        ("--tasks landmarks:3", "tasks 0 to 2, not 3"),
        ("--tasks landmarks Aim-v0", "observations of shape (1,), but landmarks has (8,)"),
        ("--tasks Corridor-v0", "discrete"),
        ("--tasks Aim-v0:{sign}", "must be JSON"),
        ("--reference-returns 1", "each of the 3 tasks"),
    ],
)
def test_bad_settings_are_refused(capsys, flags, cause):
    assert cause in refusal(capsys, f"continual train {flags} --out run")
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Constant")
def test_meta_world_tasks_are_seeded_show_their_goal_and_can_be_solved():
    from metaworld.policies import SawyerWindowCloseV3Policy

    stops = make_sequence(ContinualConfig(tasks=("cw20",)))
    assert [stop.name for stop in stops[::10]] == ["metaworld/hammer"] * 2
    assert {stop.env.spec[1:4] for stop in stops} == {(200, (39,), 4)}
    env = gymnasium.make(meta_world.register("window-close"))
    goals = [env.reset(seed=seed)[0][-3:].tolist() for seed in (0, 1, 0)]
    assert goals[0] == goals[2] != goals[1]
    obs = env.reset(seed=0)[0]
    successes = []
    for _ in range(200):
        obs, *_, info = env.step(SawyerWindowCloseV3Policy().get_action(obs).clip(-1, 1))
        successes.append(info["success"])
    assert any(successes)
