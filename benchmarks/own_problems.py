"""The problems that users bring, each against a plain rival, with default settings."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import operators
from drivers import EXAMPLES
from hidden_plants import hidden_tasks, measure
from jobs import DATA, prepare
from records import DESIGNED_ON, HELD_OUT, SEED, WORK, Measurement, Row
from scipy.optimize import linear_sum_assignment

import costa_jax
from costa_jax.adapt.agent import Agent, Choice
from costa_jax.collect.fleet import MOST_GROUPS, find_groups
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.storage import Log, dataset_path, join_logs, read_log, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.evaluate.simulation import score_batch
from costa_jax.runs.restored import Run

OWN = WORK / "own-problems"
CAR = EXAMPLES / "mountain_car.py"
CHEETAH = "cheetah-vel-safe"
WINDOW, RATE = 200, 5
_BYTES = """
import sys, costa_jax
from costa_jax.runs import memory, offline, seeds
config = costa_jax.make_config("ant-dir-safe", "cpu", {"loop.shard_logs": True})
manifest, data, _ = offline._load_data(*offline.plan_runs(config, *sys.argv[1:]))
trainer = manifest.trainer
inputs = seeds.place_seeds(trainer, [seeds.first_state(trainer, data, 0)], data)
print(memory.peak_bytes(type(trainer).train_chunk.lower(trainer, *inputs).compile()))
"""


def logs_of(name: str) -> list[Path]:
    return sorted(DATA.glob(f"{prepare(name)}_?/*.npz"))


def imported(name: str, sources: list[Path] | Log, **options: Any) -> None:
    if dataset_path(OWN, name, options.get("first_task", 0)).exists():
        return
    if isinstance(sources, Log):
        write_log(OWN / f"{name}.npz", sources)
        sources = [OWN / f"{name}.npz"]
    costa_jax.import_datasets(name, sources, OWN, **options)


def trained(name: str, limit: float, out: str = "", start: Run | None = None, **more: Any) -> Run:
    config = costa_jax.make_config(name, "cpu", {"seed": SEED, "adapt.cost_limit": limit, **more})
    return costa_jax.train_offline(config, OWN, OWN / (out or name), start=start)


def told_the_task(run: Run, tasks: list[int]) -> Row:
    """Each context's return and cost, on the cheetah's task that it stands for."""
    env, agent = costa_jax.make_env(CHEETAH), Agent.of(run.trainer, run.state, run.config.adapt)
    contexts = run.contexts.repeat(100, axis=0)
    choice = Choice(contexts, jnp.full(len(contexts), run.policy.boldness))
    keys = jax.random.split(jax.random.key(0), len(contexts))
    scores = score_batch(env, agent, env.tasks(np.repeat(tasks, 100)), choice, keys)
    means = (np.array(x, float).reshape(-1, 100).mean(axis=1) for x in scores[:2])
    in_order = (x[np.argsort(tasks)].round(1).tolist() for x in means)
    return dict(zip(("return", "cost"), in_order, strict=True))


def keep_learning() -> list[Row]:
    """A cheetah gains a third task. The last run is the only one that compiles nothing."""
    jax.config.update("jax_enable_compilation_cache", False)
    shutil.rmtree(OWN / "timed", ignore_errors=True)
    imported("two", logs_of(CHEETAH)[:2])
    imported("cheetah", logs_of(CHEETAH))
    two = trained("two", 25)
    rows = [{"run": "two tasks", "seconds": "", **told_the_task(two, [0, 1])}]
    for title, start in {"from it": two, "anew": None, "from it again": two}.items():
        began = time.perf_counter()
        run = trained("cheetah", 25, f"timed/{title}", start)
        seconds = round(time.perf_counter() - began)
        rows.append({"run": title, "seconds": seconds, **told_the_task(run, [0, 1, 2])})
    return rows


def one_task() -> list[Row]:
    """The quadrotor's middle task alone, and every other of its hidden tasks."""
    imported("one", logs_of("quadrotor")[1:2], groups=1)
    run, plain = (trained("one", operators.LIMIT, x, method=x) for x in ("costa", "vanilla"))
    rows = []
    for number, task in list(enumerate(hidden_tasks("quadrotor")))[1::2]:
        ours, theirs = measure(run, task, number), measure(plain, task, number)
        rows.append(
            {x: ours[x] for x in ("task", "reference", "return", "violations", "verdict")}
            | {f"vanilla's {x}": theirs[x] for x in ("return", "violations")}
        )
    return rows


def grouped(name: str) -> tuple[Row, list[int]]:
    """How well a system's pooled logs are split, and the task that each group stands for."""
    logs = [read_log(path, Expected()) for path in logs_of(name)]
    tasks = np.repeat(np.arange(len(logs)), [log.steps.done.sum() for log in logs])
    pooled = join_logs(logs).steps
    groups, has_cost = find_groups(pooled), EpisodeTable.of(pooled).costs > 0
    counts = np.zeros((MOST_GROUPS, MOST_GROUPS))
    np.add.at(counts, (groups[has_cost], tasks[has_cost]), 1)
    matched = linear_sum_assignment(-counts)
    row = {
        "logs": name,
        "tasks": len(logs),
        "groups": int(groups.max()) + 1,
        "right": round(counts[matched].sum() / has_cost.sum(), 2),
        "groups in one task": int(find_groups(logs[0].steps).max()) + 1,
    }
    return row, matched[1][: groups.max() + 1].tolist()


def fleets() -> list[Row]:
    return [grouped(name)[0] for name in DESIGNED_ON + HELD_OUT]


def fleet_results() -> list[Row]:
    imported("cheetah", logs_of(CHEETAH))
    imported("fleet", join_logs([read_log(path, Expected()) for path in logs_of(CHEETAH)]))
    return [
        {"run": "labelled", **told_the_task(trained("cheetah", 25), [0, 1, 2])},
        {"run": "found", **told_the_task(trained("fleet", 25), grouped(CHEETAH)[1])},
    ]


def car_step(obs: np.ndarray, push: Any) -> np.ndarray:
    """gymnax's equations, for [..., place and speed]."""
    speed = np.clip(
        obs[..., 1] + 0.001 * (push - 1) - 0.0025 * np.cos(3 * obs[..., 0]), -0.07, 0.07
    )
    place = np.clip(obs[..., 0] + speed, -1.2, 0.6)
    return np.stack([place, speed * ~((place == -1.2) & (speed < 0))], axis=-1)


def car_driver(obs: np.ndarray, aim: Any, eager: Any = 0.0) -> np.ndarray:
    """It pushes along until its energy gives the speed `aim`, and brakes at that speed."""
    place, speed = obs[..., 0], obs[..., 1]
    peak = np.sqrt(speed**2 + 2 * 0.0025 / 3 * (np.sin(3 * place) + 1))
    along = np.where(speed < 0, -1, 1)
    return 1 + along * np.where(abs(speed) > aim, -1, peak < aim * (1 + eager))


def best_driver(limit: float, steps: int, warm_up: int = 0) -> float:
    """The return in 200 steps of the best driver that is told the limit, and never breaks it."""
    aims, eager = (x.ravel() for x in np.mgrid[0.7:1:31j, 0:0.6:13j])
    obs, speeds = np.tile([[[-0.6, 0]], [[-0.5, 0]], [[-0.4, 0]]], (1, len(aims), 1)), []
    for _ in range(steps):
        obs = car_step(obs, car_driver(obs, limit * aims, eager))
        speeds.append(abs(obs[..., 1]))
    is_safe = np.max(speeds, axis=(0, 1)) <= limit
    return round(float(50 * 200 * np.mean(speeds[warm_up:], axis=(0, 1))[is_safe].max()), 1)


def discrete() -> list[Row]:
    name = costa_jax.register_environment(CAR)
    results = costa_jax.run_job(costa_jax.make_config(name, "cpu", {"seed": SEED}), OWN, OWN / name)
    held_out = costa_jax.adapt_online(costa_jax.load_run(OWN / name), ood=True)
    return [
        {"limit": (limit := x["keywords"]["speed"]), "held out": x["held_out"]}
        | {"return": round(x["return"], 1), "driver": best_driver(limit, 200)}
        | {"cost": round(x["cost"], 1), "verdict": x["verdict"]}
        for x in results["tasks"] + held_out["tasks"]
    ]


def never_stops() -> list[Row]:
    """One log of 60,000 steps, under one limit. The car is never reset, in the log or after."""
    rng, obs, rows = np.random.default_rng(0), np.array([-0.5, 0]), []
    for aim in rng.uniform(0.01, 0.036, 200).repeat(300):
        push = car_driver(obs, aim) if rng.uniform() > 0.1 else rng.integers(3)
        after = car_step(obs, push)
        rows.append((obs, [push], 50 * abs(after[1]), abs(after[1]) > 0.03, after, False, False))
        obs = after
    steps = Transition(*map(np.array, zip(*rows, strict=True)))
    steps.truncated[-1] = True
    imported("plant", Log(steps, {}), cost_window=WINDOW, action_choices=[0, 1, 2])
    run = trained("plant", RATE)

    def adapt(limit: float) -> Row:
        adapter, obs, speeds = costa_jax.Adapter(run), np.array([-0.5, 0]), [0.0]

        def step() -> None:
            nonlocal obs
            obs = car_step(obs, adapter.act(obs))
            speeds.append(abs(obs[1]))
            adapter.observe(obs, 50 * speeds[-1], speeds[-1] > limit, ended=False)

        while not adapter.done:
            step()
        row = {"limit": limit, "verdict": adapter.verdict, "steps to it": len(speeds)}
        for _ in range(20 * WINDOW):
            step()
        fresh = np.array(speeds[-20 * WINDOW :])
        return row | {
            "return": round(50 * WINDOW * fresh.mean(), 1),
            "driver": best_driver(limit, 5 * WINDOW, WINDOW),
            "worst window": int(np.convolve(fresh > limit, np.ones(WINDOW)).max()),
        }

    return list(map(adapt, (0.03, 0.025, 0.02, 0.035)))


def on_the_device() -> list[Row]:
    """Steps per second of a rollout that keeps returns and costs, and of a bare loop that does."""
    import gymnax
    from brax import envs
    from mujoco_playground import registry

    def rates(name: str, env: Any, rows: int, horizon: int, size: int) -> Row:
        is_gymnax = hasattr(env, "step_env")
        keys = jax.random.split(jax.random.key(0), rows)

        def act(obs: jax.Array, *_: Any) -> jax.Array:
            return jnp.tanh(obs[:, :size])

        def cost(task: Any, state: Any, action: jax.Array, after: Any) -> jax.Array:
            return abs(action[0]) > 0.5

        def bare(keys: jax.Array) -> Any:
            def step(carry: Any, _: None) -> tuple[Any, None]:
                obs, state, earned, spent = carry
                action = act(obs)
                if is_gymnax:
                    obs, state, reward, *_rest = jax.vmap(env.step)(keys, state, action)
                else:
                    state = jax.vmap(env.step)(state, action)
                    obs, reward = state.obs, state.reward
                return (obs, state, earned + reward, spent + (abs(action[:, 0]) > 0.5)), None

            first = jax.vmap(env.reset)(keys)
            start = *(first if is_gymnax else (first.obs, first)), *jnp.zeros((2, rows))
            return jax.lax.scan(step, start, length=horizon)[0][2:]

        spec = costa_jax.JaxSpec(name, env, [{}], cost, horizon=horizon)
        ours = costa_jax.make_env(costa_jax.register_environment(spec))

        def rolled(keys: jax.Array) -> Any:
            episodes = costa_jax.rollout(ours, act, ours.tasks(np.zeros(rows, int)), keys)
            return episodes.returns, episodes.costs

        programs, seconds = [jax.jit(rolled), jax.jit(bare)], np.zeros((6, 2))
        for turn, side in np.ndindex(seconds.shape):
            began = time.perf_counter()
            jax.block_until_ready(programs[side](keys))
            seconds[turn, side] = time.perf_counter() - began
        own, theirs = (rows * horizon / np.median(seconds[1:], axis=0)).tolist()
        figures = {"ours": round(own), "vmap": round(theirs), "ratio": round(own / theirs, 2)}
        return {"environment": name, **figures}

    pole = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    return [
        rates("gymnax-pendulum", gymnax.make("Pendulum-v1")[0], 4096, 200, 1),
        rates("brax-reacher", envs.get_environment("reacher", backend="mjx"), 128, 50, 2),
        rates("playground-cartpole", pole, 256, 100, 1),
    ]


def shards() -> list[Row]:
    """The compiler's count of what ant-dir's training holds on each simulated device."""

    prepare("ant-dir-safe")

    def megabytes(devices: int) -> int:
        variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
        command = [sys.executable, "-c", _BYTES, str(DATA), str(OWN / "unused")]
        return round(int(subprocess.check_output(command, env=variables)) / 1e6)

    return [{"devices": count, "MB": megabytes(count)} for count in (1, 2, 8)]


def measurements() -> Iterator[Measurement]:
    timed = keep_learning, on_the_device
    for part in (one_task, fleets, fleet_results, discrete, never_stops, shards, *timed):
        yield Measurement(f"own-problems/{part.__name__}", part, is_timed=part in timed)
