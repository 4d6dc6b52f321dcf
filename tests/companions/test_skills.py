import itertools
import json
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

import costa_jax
from costa_jax.companions.skills import merging
from costa_jax.companions.skills.config import ExtractConfig, SkillsConfig
from costa_jax.companions.skills.extraction import Steps, spell, subsample
from costa_jax.companions.skills.merging import GAP, merge_tokens
from costa_jax.companions.skills.sac import SacLearner
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.companions.skills.vocabulary import find_skills, prune
from costa_jax.envs_mjx.env import Spec
from costa_jax.envs_mjx.episodes import at_random, play
from costa_jax.online.hindsight import relabel
from tests.companions.helpers import assert_resumes_exactly, costa, refusal, save
from tests.companions.toy_envs import Line
from tests.toys import transitions

KEY = jax.random.PRNGKey(0)
WALKS = SkillSet(((0,), (1,)), ((0, 0, 0), (1, 1, 1), (0, 1)), True)
PUSHES = SkillSet(((0.5, 0.0), (0.0, -0.5)), ((0, 1, 1), (1, 0)), False)


def joined(strings):
    return np.array([x for string in strings for x in (*string, GAP)], int)


def brute_force(strings):
    tokens = [(x,) for x in sorted({x for string in strings for x in string})]
    strings = [[tokens.index((x,)) for x in string] for string in strings]
    while counts := Counter(pair for string in strings for pair in itertools.pairwise(string)):
        left, right = min(counts, key=lambda pair: (-counts[pair], pair))
        token = tokens[left] + tokens[right]
        tokens += [token] * (token not in tokens)
        for string in strings:
            index = 0
            while index < len(string):
                if string[index : index + 2] == [left, right]:
                    string[index : index + 2] = [tokens.index(token)]
                index += 1
    return tokens


def log_of(episodes, costs=0):
    action = np.concatenate(episodes)
    ends = np.isin(np.arange(len(action)) + 1, np.cumsum([len(x) for x in episodes]))
    return transitions(np.zeros(len(action)), action, 0, costs, None, False, ends)


def write(skills):
    skills.write(Path("skills.json"), {})
    return "skills.json"


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from([0, 0, 2, 35]), max_size=40), min_size=1, max_size=6))
@example([[0] * 37, [0] * 6])
def test_merging_equals_brute_force(strings):
    assert list(merge_tokens(joined(strings))) == brute_force(strings)


def test_the_worked_example():
    def words(tokens):
        return " ".join(bytes(token).decode() for token in tokens)

    tokens = list(merge_tokens(joined([b"abcabc", b"abca", b"aaab"])))
    assert words(tokens) == "a b c ab abc aa abca abcabc aaab"
    assert words(prune(tokens, 4, 3)) == "abca aaab abc"
    with pytest.raises(costa_jax.InputError, match="only 5 tokens of 2 to 4 steps"):
        prune(tokens, 4, 6)


def test_all_merges_together_look_at_each_symbol_only_a_few_times(monkeypatch):
    pairs_at = merging._Text._pairs_at
    looked = []
    monkeypatch.setattr(
        merging._Text, "_pairs_at", lambda text, x: (looked.append(len(x)), pairs_at(text, x))[1]
    )
    symbols = np.random.default_rng(0).integers(8, size=20_000)
    assert len(list(itertools.islice(merge_tokens(symbols), 1000))) == 1000
    assert sum(looked) < 10 * len(symbols)


@pytest.mark.parametrize("tokenizer", ["bpe", "wordpiece", "unigram"])
def test_each_tokenizer_finds_the_planted_words(tokenizer):
    words = [(35, 35, 1), (2, 3, 4)]
    rng = np.random.default_rng(0)
    strings = [
        [x for _ in range(5) for x in (*words[rng.integers(2)], rng.integers(5, 30))]
        for _ in range(60)
    ]
    config = ExtractConfig(tokenizer=tokenizer, length=3, vocab_size=2, max_tokens=100)
    assert set(find_skills(joined(strings), config)) == set(words)


def test_idle_steps_and_episode_ends_leave_gaps_and_a_fraction_takes_whole_episodes():
    steps = Steps(np.arange(6), np.array([0, 0, 0, 1, 0, 1], bool), np.array([2, 0, 2, 2, 2, 2.0]))
    spelt = spell(steps.action, steps, ExtractConfig(filter_idle=True, idle_threshold=1.0))
    assert spelt.tolist() == [0, GAP, 2, 3, GAP, 4, 5, GAP]
    steps = Steps(np.arange(100), np.arange(100) % 10 == 9, np.zeros(100))
    kept = subsample(steps, ExtractConfig(trajectory_fraction=0.25)).action
    assert np.bincount(kept // 10)[np.unique(kept // 10)].tolist() == [10] * 3


def test_extraction_recovers_gaits_and_safe_only_drops_the_costly_one(capsys):
    rng = np.random.default_rng(0)
    safe = [(-0.8, 0), (0.8, 0)]
    costly = [(0, 0.8), (0, -0.8)]
    episodes = [
        np.array(gait) + rng.normal(0, 0.02, (2, 2)) for gait in [safe] * 20 + [costly] * 30
    ]
    save("log.npz", log_of(episodes, [0] * 40 + [6] * 60), env="cheetah-walk-safe")

    def gait(flags):
        found = costa(capsys, f"skills extract log.npz --length 2 --vocab-size 1 {flags}")
        return np.array(found["centres"])[found["skills"][0]]

    np.testing.assert_allclose(gait("--normalize-actions --out all.json"), costly, atol=0.02)
    np.testing.assert_allclose(gait("--safe-only --clusters 2 --out safe.json"), safe, atol=0.02)
    np.testing.assert_allclose(2 * gait("--action-range -2 2 --out half.json"), costly, atol=0.02)
    steps = log_of(episodes, [0] * 40 + [6] * 60)
    both = np.column_stack([np.full(100, 0.1), steps.cost])
    save("both.npz", steps._replace(cost=both), cost_names=["heat", "wear"])
    line = "both.npz --safe-only --cost-limit 0.2 --clusters 2 --length 2 --vocab-size 1"
    assert costa(capsys, f"skills extract {line} --out both.json")["episodes"] == 20
    save("dear.npz", log_of(episodes, 1))
    for line, cause in {
        "log.npz": "too few for 16 skills",
        "log.npz --clusters 101": "only 100 distinct actions",
        "log.npz --discrete": "whole number",
        "log.npz --action-range -0.5 0.5": "outside the range",
        "dear.npz --safe-only": "set --cost-limit",
        "dear.npz --safe-only --cost-limit 1": "no episode is within",
        "log.npz --vocab-size 2 --out all.json": "holds other skills",
    }.items():
        assert cause in refusal(capsys, f"skills extract {line}")
    assert not Path("skills.json").exists()


def test_logs_that_mostly_stand_get_a_warning_and_the_filter_finds_their_gait(capsys):
    episode = [0] * 12 + [1, 2] * 2
    steps = log_of([episode] * 3)
    save("log.npz", steps._replace(next_obs=steps.obs + steps.action.clip(max=1)))
    sizes = {"discrete": True, "length": 4, "vocab_size": 1}
    assert costa_jax.extract_skills("log.npz", "all.json", **sizes)["skills"] == [[0, 0, 0, 0]]
    assert "fills 100% of the skills" in capsys.readouterr().err
    moving = costa_jax.extract_skills("log.npz", "moving.json", filter_idle=True, **sizes)
    assert moving["skills"] == [[1, 2, 1, 2]]
    assert "--filter-idle" not in capsys.readouterr().err


def test_the_baselines_keep_the_number_and_the_lengths():
    def variant(actions, **more):
        return PUSHES.variant(SkillsConfig(actions=actions, **more)).skills

    assert variant("single") == ((0,), (1,))
    assert variant("repeated", with_singles=True) == ((0, 0, 0), (1, 1), (0,), (1,))
    drawn = {variant("random", seed=seed) for seed in range(9)}
    assert len(drawn) > 3
    assert {tuple(map(len, skills)) for skills in drawn} == {(3, 2)}


def test_a_skill_sums_its_steps_and_stops_with_the_episode():
    env = SkillEnv.of(WALKS, SkillsConfig(env="Corridor-v0"))
    episodes = play(env, lambda obs, key: jnp.arange(3), 0, KEY, 3)
    assert episodes.extras.steps.tolist() == [[3, 3, 3, 0, 0], [3, 3, 1, 0, 0], [2, 2, 2, 2, 1]]
    assert episodes.steps.cost[1].tolist() == [3, 3, 1, 0, 0]
    assert episodes.returns.tolist() == [0, 1, 0]
    assert episodes.steps.terminated.any(axis=1).tolist() == [False, True, False]
    assert episodes.steps.truncated.argmax(axis=1).tolist() == [2, 0, 4]


def test_noise_strikes_as_often_and_as_hard_as_asked():
    config = SkillsConfig(
        env="landmarks", horizon=1, actions="single", noise_chance=0.3, noise_size=0.4
    )
    steps = play(
        SkillEnv.of(PUSHES, config), lambda obs, _: jnp.zeros(len(obs), int), 0, KEY, 2000
    ).steps
    inside = np.abs(steps.obs[:, 0, :2]).max(axis=1) < 0.9
    push = np.linalg.norm(
        (steps.next_obs - steps.obs)[inside, 0, :2] / 0.1 - np.array([0.5, 0]), axis=1
    )
    assert np.mean(push > 0.1) == pytest.approx(0.3, abs=0.04)
    np.testing.assert_allclose(push[push > 0.01], 0.4 * 0.5, atol=1e-4)


def test_the_sac_target_is_the_formula_and_the_temperature_follows_its_rule():
    def learner(rule):
        how = {"preset": "smoke", "alpha": 0.5, "temperature": rule, "entropy_fraction": 1.0}
        return SacLearner(SkillsConfig.resolve(how), Spec("toy", 1, (1,), 3, True))

    changes = {"tuned": 1, "fixed": 0, "decaying": -1}
    batch = transitions([0.0, 1.0], [0, 0], [1, 2], 0, [2.0, -1.0], [False, True])
    batch = batch._replace(action=np.array([0, 2]))

    @jax.jit
    def run():
        sac = learner("tuned")
        models = sac.start(KEY).models
        updated = {rule: learner(rule).update(models, batch) for rule in changes}
        return (
            sac.policy(models.actor.params, batch.next_obs).probs[0],
            sac.critics(models.targets, batch.next_obs, None)[:, 0],
            sac.critics(models.critics.params, batch.obs, None)[:, [0, 1], [0, 2]],
            updated["tuned"][1]["critic_loss"],
            {x: updated[x][0].log_alpha.params - models.log_alpha.params for x in changes},
        )

    probs, next_q, q, loss, moved = jax.device_get(run())
    soft = sum(p * (min(next_q[:, u]) - 0.5 * np.log(p)) for u, p in enumerate(probs))
    errors = q - [1 + 0.99 * soft, 2]
    assert loss == pytest.approx(0.5 * np.sum(errors**2) / 2, rel=1e-5)
    assert {rule: np.sign(x) for rule, x in moved.items()} == changes


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_a_learner_solves_the_corridor_with_skills_and_resumes(monkeypatch, algorithm):
    sizes = {
        "horizon": 9,
        "steps": 1800,
        "eval_every": 600,
        "warmup_steps": 300,
        "replay_size": 999,
    }
    sizes |= {
        "batch_size": 16,
        "rollout_decisions": 128,
        "epochs": 6,
        "envs": 4,
        "checkpoint_seconds": 0,
    }
    how = {
        "env": "Corridor-v0",
        "algorithm": algorithm,
        "learning_rate": 1e-2,
        "alpha": 0.02,
        "discount": 0.8,
    }
    skills = write(WALKS)
    assert_resumes_exactly(
        monkeypatch,
        lambda out: costa_jax.train_skills(skills, out, preset="smoke", **sizes, **how),
        2,
    )
    Path(skills).unlink()
    policy = costa_jax.load_skill_policy("whole")
    results = policy.evaluate(2)
    assert (results["return"], results["cost"], results["length"]) == (1, 7, 7)
    assert 7 <= results["first_reward_step"] < 1800
    assert policy.act([3.0]).tolist() == [1, 1, 1]


def test_hindsight_sets_goals_that_were_reached_later_and_pays_by_the_environments_rule():
    env = SkillEnv.of(WALKS, SkillsConfig.resolve({"env": "Line-v0", "horizon": 12}))
    episodes = play(env, at_random(env.spec), 0, KEY, 8)
    copies = relabel(episodes, env.inner.goals, KEY)
    order = [x for x in Line.observation_space for _ in Line.observation_space[x].low]
    achieved, desired = order.index("achieved_goal"), order.index("desired_goal")
    paid = []
    for row, time in np.argwhere(episodes.valid):
        reached = episodes.steps.next_obs[row, time : episodes.valid[row].sum(), achieved]
        goal = copies.obs[row, time, desired]
        assert goal in reached
        for name in ("obs", "next_obs"):
            real = getattr(episodes.steps, name)[row, time]
            np.testing.assert_array_equal(
                getattr(copies, name)[row, time], real.at[desired].set(goal)
            )
        paid.append(bool(reached[0] == goal))
        assert copies.reward[row, time] == paid[-1] * episodes.extras.steps[row, time]
    assert 0.2 < np.mean(paid) < 0.8


@pytest.mark.slow
def test_hindsight_learns_to_reach_goals_although_no_episode_was_paid():
    sizes = {"horizon": 5, "steps": 2000, "eval_every": 2000, "warmup_steps": 1000, "envs": 8}
    sizes |= {"batch_size": 64, "replay_size": 9999, "hidden": (32,), "learning_rate": 1e-2}
    how = {"env": "Line-v0", "actions": "single", "hindsight": 2, "alpha": 0.02, "discount": 0.8}
    results = costa_jax.train_skills(write(WALKS), "run", preset="smoke", **sizes, **how)
    assert results["first_reward_step"] is None
    for goal in (-3, 3):
        policy = costa_jax.load_skill_policy("run", env_options=json.dumps({"goal": goal}))
        assert policy.evaluate(1)["return"] == 2  # At the third step, and again at the fifth.


def test_ppo_learns_continuous_actions(capsys):
    sizes = "--horizon 1 --steps 800 --eval-every 800 --envs 8 --rollout-decisions 64"
    line = f"skills train --env Aim-v0 --actions continuous --algorithm ppo --preset smoke {sizes}"
    assert costa(capsys, f"{line} --batch-size 32 --epochs 8 --learning-rate 0.01")["success"] == 1


@pytest.mark.slow
def test_skills_run_on_a_robot_with_cost_and_are_drawn_and_filmed(capsys):
    write(SkillSet(((0.5,) * 6, (-0.5,) * 6), ((0, 0, 1, 1),), False))
    results = costa(
        capsys, "skills train skills.json --env cheetah-vel-safe --preset smoke --out run"
    )
    assert (results["cost_limit"], results["length"]) == (25, 12)
    assert "cost" in json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])
    assert costa(capsys, "skills show run --episodes 2 --videos films")["distance"] > 0
    assert imread("skills.png").std() > 0
    assert [path.name for path in Path("films").iterdir()] == ["skill0.gif"]


def test_skills_that_do_not_fit_are_refused(capsys):
    write(PUSHES)
    Path("bad.json").write_text(Path("skills.json").read_text().replace('"skills"', '"other"'))
    Path("far.json").write_text(
        json.dumps({"format_version": 1, **PUSHES._asdict(), "skills": [[2]]})
    )
    for line, cause in {
        "skills.json --env Aim-v0": "is 2 numbers, but one of Aim-v0 is 1 numbers",
        "skills.json --env Corridor-v0": "is one of 2 choices",
        "skills.json": "give --env",
        "--env landmarks": "need a file",
        "bad.json --env landmarks": "bad.json",
        "far.json --env landmarks": "indices below 2",
        "absent.json --env landmarks": "absent.json",
        "--env landmarks --actions continuous": "--algorithm ppo",
        "skills.json --env landmarks --entropy-fraction 0": "--temperature decaying",
    }.items():
        assert cause in refusal(capsys, f"skills train {line} --out run")
    assert not Path("run").exists()


def test_a_recipe_lies_between_the_preset_and_the_flags():
    config = SkillsConfig.resolve({"preset": "cpu", "recipe": "coinrun", "steps": 7})
    assert (config.hidden, config.entropy_fraction, config.steps) == ((64, 64), 0.5, 7)
    config = ExtractConfig.resolve({"recipe": "hopper", "clusters": 3})
    assert (config.length, config.clusters) == (5, 3)
