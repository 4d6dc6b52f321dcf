"""How often the check of a log's rows finds a fault, and how often it alarms at a clean log.

Logs of other people's simulators are spoilt in one way each. They have an `episode` column, and no
clock and no next observations, which is the hardest case: those would show most faults exactly.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import gymnasium_robotics
import numpy as np
from records import Measurement

import costa_jax
from costa_jax.datasets.exchange import Reading
from costa_jax.datasets.units import find_other_units

# The check was designed on the first group alone.
SYSTEMS = {
    "design": [
        *("Pendulum-v1", "MountainCarContinuous-v0", "Hopper-v5", "HalfCheetah-v5", "Reacher-v5"),
        *("Ant-v5", "PointMaze_UMaze-v3", "InvertedDoublePendulum-v5", "Walker2d-v5"),
        *("Swimmer-v5", "Pusher-v5", "Humanoid-v5", "AdroitHandDoor-v1"),
    ],
    "held-out": [
        *("InvertedPendulum-v5", "HumanoidStandup-v5", "AntMaze_UMaze-v5"),
        *("AdroitHandHammer-v1", "AdroitHandPen-v1", "AdroitHandRelocate-v1"),
        *("bullet_safety_gym:SafetyBallReach-v0", "bullet_safety_gym:SafetyCarCircle-v0"),
        *("bullet_safety_gym:SafetyDroneRun-v0", "bullet_safety_gym:SafetyCarPush-v0"),
    ],
}
ROWS = 4000
HORIZON = 100
Arrays = dict[str, np.ndarray]


def play(system: str, seed: int, gain: float = 1.0) -> Arrays:
    """Smooth random actions, whose size and pace differ by episode."""
    env, rng = gymnasium.make(system, max_episode_steps=HORIZON), np.random.default_rng(seed)
    box: Any = env.action_space
    np.random.seed(seed)  # Bullet's starts come from it.
    rows: list[tuple[Any, ...]] = []
    while len(rows) < ROWS:
        obs, _ = env.reset(seed=int(rng.integers(2**31)))
        size, memory = gain * rng.uniform(0.2, 1), rng.uniform(0.3, 0.95)
        drive, episode, ended = np.zeros(box.shape), len(rows), False
        while not ended:
            drive = memory * drive + np.sqrt(1 - memory**2) * rng.normal(size=box.shape)
            action = np.tanh(size * drive)
            flat = gymnasium.spaces.flatten(env.observation_space, obs)
            obs, reward, fell, timed_out, _ = env.step(np.float32(action * box.high))
            rows.append((flat, action, float(reward) + 0.1, rng.random() < 0.1, fell, episode))
            ended = fell or timed_out
    names = "obs", "action", "reward", "cost", "terminated", "episode"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def take(log: Arrays, rows: np.ndarray) -> Arrays:
    return {name: column[rows] for name, column in log.items()}


def noisy(log: Arrays, rng: np.random.Generator) -> Arrays:
    return log | {"obs": log["obs"] + 0.05 * log["obs"].std(0) * rng.normal(size=log["obs"].shape)}


def coarse(log: Arrays, rng: np.random.Generator) -> Arrays:
    unit = np.ptp(log["obs"], axis=0) / 64 + 1e-12
    return log | {"obs": np.round(log["obs"] / unit) * unit}


def reading(value: Callable[[np.ndarray], float]) -> Callable[..., Arrays]:
    def spoil(log: Arrays, rng: np.random.Generator) -> Arrays:
        obs = log["obs"].copy()
        entry = rng.choice(np.flatnonzero(np.subtract(*np.quantile(obs, [0.75, 0.25], axis=0))))
        obs[rng.integers(len(obs)), entry] = value(obs[:, entry])
        return log | {"obs": obs}

    return spoil


def gap(log: Arrays, rng: np.random.Generator) -> Arrays:
    starts, lengths = np.unique(log["episode"], return_counts=True)
    start = rng.choice(starts[lengths >= min(20, lengths.max())])
    return take(log, np.delete(np.arange(len(log["obs"])), start + np.arange(5, 15)))


def doubled(log: Arrays, rng: np.random.Generator) -> Arrays:
    rows = np.arange(len(log["obs"]))
    return take(log, rows.repeat(1 + (rng.random(len(rows)) < 0.05)))


def in_turn(log: Arrays, rng: np.random.Generator) -> Arrays:
    half = len(log["obs"]) // 2
    ends = np.append(np.diff(log["episode"]) != 0, True)
    flagged = {name: x for name, x in log.items() if name != "episode"} | {"truncated": ends}
    return take(flagged, np.arange(2 * half).reshape(2, half).T.ravel())


def reset_rows(log: Arrays, rng: np.random.Generator) -> Arrays:
    """An episode's last row stands for the one that resets it."""
    last = np.append(np.diff(log["episode"]) != 0, True)
    flags = {"terminated": np.roll(log["terminated"], -1), "truncated": np.roll(last, -1)}
    rest = {name: log[name] for name in ("obs", "action", "cost")}
    return rest | flags | {"reward": log["reward"] * ~last}


def joined(log: Arrays, rng: np.random.Generator) -> Arrays:
    number = np.unique(log["episode"], return_inverse=True)[1]
    return log | {"episode": number // 2, "terminated": log["terminated"] & (number % 2 == 1)}


def shuffled(log: Arrays, rng: np.random.Generator) -> Arrays:
    mixed = take(log, rng.permutation(len(log["obs"])))
    return mixed | {"episode": log["episode"], "terminated": log["terminated"]}


CLEAN = {"Clean": lambda log, rng: log, "Clean, with noise": noisy, "Clean, in 64 levels": coarse}
SPOILT = {
    "One reading of -9999": reading(lambda _: -9999),
    "One reading 100 ranges away": reading(lambda x: x.max() + 100 * np.ptp(x)),
    "Ten steps missing": gap,
    "5% of rows doubled": doubled,
    "Two robots in turn": in_turn,
    "Reset rows": reset_rows,
    "Every other end unmarked": joined,
    "Shuffled": shuffled,
}
OTHER_TASKS = {
    "Clean, a gentler task": (0.3, 1.0),
    "A task's column times 3.28": (1.0, 3.28),
    "A task's column times 57.3": (1.0, 57.3),
}


def read(log: Arrays, **reading: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        np.savez(path := Path(folder, "log.npz"), allow_pickle=False, **log)
        return next(iter(Reading(**reading).tasks(path).values()))


def outcome(log: Arrays) -> str:
    try:
        found = read(log).provenance
    except costa_jax.InputError:
        return "refused"
    return "repaired" if "repairs" in found else "warned" if "warnings" in found else "silent"


def outcome_beside(first: Arrays, other: Arrays, factor: float, rng: np.random.Generator) -> str:
    obs = other["obs"].copy()
    obs[:, rng.choice(np.flatnonzero(obs.std(axis=0) > 1e-6))] *= factor
    logs = [read(x, trust_rows=True) for x in (first, other | {"obs": obs})]
    fault = next(find_other_units("ab", [x._replace(provenance={}) for x in logs]), None)
    return "silent" if fault is None else "refused" if fault.is_sure else "warned"


def measure(group: str, seeds: int) -> dict[str, dict[str, list[str]]]:
    gymnasium.register_envs(gymnasium_robotics)
    outcomes: dict[str, dict[str, list[str]]] = {}
    for system in SYSTEMS[group]:
        for seed in range(seeds):
            log, rng = play(system, seed), np.random.default_rng(seed)
            own = {name: outcome(change(log, rng)) for name, change in (CLEAN | SPOILT).items()}
            gains = {gain for gain, _ in OTHER_TASKS.values()}
            others = {gain: play(system, seed + 100, gain) for gain in gains}
            for name, (gain, factor) in OTHER_TASKS.items():
                own[name] = outcome_beside(log, others[gain], factor, rng)
            for name, result in own.items():
                outcomes.setdefault(name, {}).setdefault(system, []).append(result)
    return outcomes


def measurements() -> Iterator[Measurement]:
    yield Measurement("logs/faults", measure, ("held-out", 3))
