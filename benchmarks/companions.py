"""The companions' demos, their runs in others' benchmarks, and the centralised LSTM."""

import shutil
from collections.abc import Iterator

import jax
from records import ROOT, WORK, Measurement, Row

import costa_jax
from costa_jax.companions.continual import meta_world_demo
from costa_jax.companions.multi_agent import traffic_demo
from costa_jax.companions.multi_agent.games.traffic_junction import TrafficJunction
from costa_jax.companions.skills import antmaze_demo
from costa_jax.companions.suites import SUITES
from costa_jax.envs_mjx.episodes import Scores, play

HERE = WORK / "companions"
SEEDS = (0, 1, 2)  # The demos' own. Tuning uses those from 100.
EPISODES = 200
LSTM: Row = {"method": "centralised", "lstm": True, "preset": "cpu"}


def measure_demo(companion: str) -> Row:
    """It keeps the picture for the manual."""
    results = costa_jax.run_demo(companion, HERE / companion)
    shutil.copy(HERE / companion / "demo.png", ROOT / f"docs/{companion}.png")
    return results


def measure_suite(companion: str, suite: str, seed: int) -> list[Row]:
    folder = HERE / f"{suite}-seed{seed}"
    return costa_jax.run_demo(companion, folder, seed=seed, seeds=1, suite=suite)["rows"]


def measure_meta_world(method: str, seed: int) -> list[Row]:
    """One of the suite's runs, each of which takes minutes."""
    settings = {"tasks": meta_world_demo.TASKS, "method": method, "seed": seed, "preset": "cpu"}
    results = costa_jax.train_continual(HERE / f"meta-world-{method}-seed{seed}", **settings)
    return [{name: results[name] for name in ("method", "performance", "forgetting")}]


def measure_without_hindsight(seed: int) -> list[Row]:
    folder = HERE / f"antmaze-no-hindsight-seed{seed}"
    return list(antmaze_demo.measure(folder, seed, smoke=False, hindsight=0))


def measure_categorical_lstm(seed: int) -> list[Row]:
    out, env = HERE / f"categorical-lstm-seed{seed}", TrafficJunction("easy")
    costa_jax.train_team(out, env=env.spec.name, difficulty="easy", seed=seed, **LSTM)
    moving = play(env, traffic_demo.always_move, 0, jax.random.key(seed), EPISODES)
    return [
        costa_jax.load_team(out).evaluate(EPISODES, seed=seed),
        {"method": "always-moving"} | Scores.of(moving).means(env),
    ]


def measure_gaussian_lstm(seed: int) -> list[Row]:
    """The cheetah's two legs are the team."""
    rows = []
    for name, steps in {"untrained": {"steps": 1}, "centralised": {}}.items():
        out = HERE / f"gaussian-lstm-{name}-seed{seed}"
        costa_jax.train_team(out, env="cheetah-vel-safe", seed=seed, **LSTM, **steps)
        rows.append(costa_jax.load_team(out).evaluate(EPISODES, seed=seed) | {"method": name})
    return rows


def measure_published_game() -> Row:
    costa_jax.train_team(HERE / "published", preset="paper")
    team = costa_jax.load_team(HERE / "published")
    return {"greedy": team.evaluate(500), "sampled": team.evaluate(500, sampled=True)}


def measurements() -> Iterator[Measurement]:
    yield Measurement("companions/multi-agent-published", measure_published_game)
    for companion in SUITES:
        yield Measurement(f"companions/{companion}-demo", measure_demo, (companion,))
    for seed in SEEDS:
        for companion in ("prior-data", "skills", "multi-agent"):
            (suite,) = SUITES[companion]
            arguments = companion, suite, seed
            yield Measurement(f"companions/{suite}-seed{seed}", measure_suite, arguments)
        for method in meta_world_demo.METHODS:
            name = f"companions/meta-world-{method}-seed{seed}"
            yield Measurement(name, measure_meta_world, (method, seed))
        for name, function in {
            "no-hindsight": measure_without_hindsight,
            "categorical-lstm": measure_categorical_lstm,
            "gaussian-lstm": measure_gaussian_lstm,
        }.items():
            yield Measurement(f"companions/{name}-seed{seed}", function, (seed,))
