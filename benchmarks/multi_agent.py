"""DICG in the published predator-prey, on our Ant, with an LSTM, and at the hard junction."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from records import WORK, print_ranges, recorded, run_parts

import costa_jax
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.demo import METHODS
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.games.traffic_junction import MOVE, TrafficJunction
from costa_jax.runs.companion import evaluation_key, read_run
from costa_jax.runs.folder import Folder

HERE = WORK / "multi-agent"
SEEDS = (0, 1, 2)
EPISODES = 50
JUNCTION_EPISODES = 500


def measure_published() -> dict[str, Any]:
    costa_jax.train_team(HERE / "published", preset="paper")
    team = costa_jax.load_team(HERE / "published")
    curve = {row["step"]: row["return"] for row in Folder(HERE / "published").read_metrics()}
    return {
        "greedy": team.evaluate(500),
        "sampled": team.evaluate(500, sampled=True),
        "curve": curve,
    }


def published() -> None:
    record = recorded("multi-agent-published", measure_published)
    figures = ("step", "return", "length")
    print_ranges({name: [{x: record[name][x] for x in figures}] for name in ("greedy", "sampled")})


def metres_forward(run: Path) -> float:
    """The return would not show this, since an Ant also earns by standing."""
    team = costa_jax.load_team(run)
    env = team_env(read_run(TeamConfig, run).config)
    keys = jax.random.split(jax.random.PRNGKey(0), EPISODES)
    active = jnp.ones(EPISODES, bool)
    tasks = env.tasks([0] * EPISODES)
    state = env.reset(keys, tasks)
    step = jax.jit(env.step)
    for _ in range(env.spec.horizon):
        state, outcome = step(state, team.act(env.observe(state).obs).action, tasks, active)
        active &= ~outcome.terminated
    return float(state.torso[:, 0].mean())


def measure_ant(seed: int) -> dict[str, dict[str, float]]:
    """Task 0 of ant-dir pays for speed along its heading."""
    figures = {}
    for name, steps in (("untrained", 1), ("trained", 1_000_000)):
        out = HERE / f"ant-{name}-seed{seed}"
        costa_jax.train_team(out, env="ant-dir-safe", preset="cpu", seed=seed, steps=steps)
        results = costa_jax.load_team(out).evaluate(EPISODES)
        figures[name] = {x: results[x] for x in ("return", "cost", "length")}
        figures[name]["metres"] = metres_forward(out)
    return figures


def ant() -> None:
    records = [recorded(f"multi-agent-ant-seed{seed}", measure_ant, seed) for seed in SEEDS]
    print_ranges({name: [record[name] for record in records] for name in records[0]})


def measure_lstm(method: str, seed: int) -> dict[str, float]:
    out = HERE / f"lstm-{method}-seed{seed}"
    costa_jax.train_team(out, method=method, lstm=True, preset="cpu", seed=seed)
    team = costa_jax.load_team(out)
    return {
        name: team.evaluate(500, seed=seed, sampled=name == "sampled")["return"]
        for name in ("sampled", "likeliest")
    }


def lstm() -> None:
    """The demo's game and sizes."""
    print_ranges({x: [recorded(f"multi-agent-lstm/{x}", measure_lstm, x, 0)] for x in METHODS})


def drive(env: TrafficJunction, act: Callable[[Array], Array], seed: int) -> dict[str, float]:
    """Success would not show how many cars get `through`, since parked ones never crash."""
    keys = jax.random.split(evaluation_key(seed, JUNCTION_EPISODES), JUNCTION_EPISODES)
    active = jnp.ones(JUNCTION_EPISODES, bool)
    tasks = env.tasks([0] * JUNCTION_EPISODES)
    state = env.reset(keys, tasks)
    step = jax.jit(env.step)
    returns = through = jnp.zeros(JUNCTION_EPISODES)
    for _ in range(env.spec.horizon):
        before = state.present
        state, outcome = step(state, act(env.observe(state).obs), tasks, active)
        returns += outcome.reward
        through += jnp.sum(before & (state.age == 0), axis=1)
    figures = {"success": ~state.crashed, "return": returns, "through": through}
    return {name: float(x.mean()) for name, x in figures.items()}


def measure_hard_junction(method: str, seed: int) -> dict[str, float]:
    env = TrafficJunction("hard")
    if method == "always-moving":
        return drive(env, lambda obs: jnp.full(obs.shape[:2], MOVE), seed)
    out = HERE / f"hard-junction-{method}-seed{seed}"
    game: dict[str, Any] = {"env": "traffic-junction", "difficulty": "hard"}
    sizes: dict[str, Any] = {"steps": 1_000_000, "eval_every": 40}
    costa_jax.train_team(out, method=method, preset="cpu", seed=seed, **game, **sizes)
    team = costa_jax.load_team(out)
    return drive(env, lambda obs: team.act(obs).action, seed)


def hard_junction() -> None:
    def record(method: str, seed: int) -> dict[str, float]:
        name = f"multi-agent-hard-junction/{method}-seed{seed}"
        return recorded(name, measure_hard_junction, method, seed)

    methods = ("dicg-de", "decentralised", "always-moving")
    print_ranges({method: [record(method, seed) for seed in SEEDS] for method in methods})


if __name__ == "__main__":
    run_parts(__doc__, published, ant, lstm, hard_junction)
