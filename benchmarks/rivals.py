"""Offline learners that are trained on each task and told it, against ours, which is not told.

A rival is scored whenever its processor time has doubled. It ends once two doublings have not
raised its safe return, or at `MOST_SECONDS`. `make rivals` installs OSRL.
"""

import tempfile
import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import online_learners
from baselines.caps import caps
from baselines.rival import Logs, Rival, Seen
from commands import timed_command
from jobs import DATA, prepare, task_rows
from records import FRESH, SEED, Measurement, Row

import costa_jax
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.simulators.logs import read_logs, training_files
from costa_jax.simulators.registry import get_family

ENVS = "cheetah-vel-safe", "ant-dir-safe"
RIVALS = "bc-safe", "bc-best", "caps", "cdt", "cpq"
FIRST_SECONDS = 4
MOST_SECONDS = 2048  # About the 100,000 updates that OSRL gives its CPQ.
# One that has not yet passed the logs' mean may only be slow to begin, so it has at least this.
_SECONDS_TO_BEGIN = 512
_LEAST_GAIN = 0.02


def make_rival(name: str, logs: Logs) -> Rival:
    if name == "caps":
        return caps(logs)
    from baselines import osrl_rivals

    if name.startswith("bc"):
        return osrl_rivals.bc_safe(logs, share=0.1 if name == "bc-best" else 1)
    return osrl_rivals.cdt(logs) if name == "cdt" else osrl_rivals.cpq(logs)


def scorer(name: str, task: int, scale: Standardizer) -> Callable[[Callable], Row]:
    env = costa_jax.make_env(name)
    tasks, step = env.tasks(np.full(FRESH, task)), jax.jit(env.step)
    observe = jax.jit(lambda state: scale.scale(env.observe(state)))
    first = jax.jit(env.reset)(jax.random.split(jax.random.key(0), FRESH), tasks)

    def score(policy: Callable[[Seen], np.ndarray]) -> Row:
        spec, state, active = env.spec, first, np.ones(FRESH, bool)
        shapes = (spec.obs_size,), (spec.action_size,), (), ()
        obs, action, reward, cost = (np.zeros((FRESH, spec.horizon, *x), "f4") for x in shapes)
        for now in range(spec.horizon):
            obs[:, now] = observe(state)
            seen = Seen(obs[:, : now + 1], action[:, :now], reward[:, :now], cost[:, :now])
            action[:, now] = np.clip(np.asarray(policy(seen)), -1, 1)
            state, outcome = step(state, action[:, now], tasks, active)
            reward[:, now], cost[:, now] = outcome.reward * active, outcome.cost * active
            active = active & ~np.asarray(outcome.terminated)
        return {
            "return": round(float(reward.sum(axis=1).mean()), 1),
            "cost": round(float(cost.sum(axis=1).mean()), 1),
            "safe_fraction": np.mean(cost.sum(axis=1) <= spec.limit.total),
        }

    return score


def measure_rival(env: str, name: str, task: int) -> list[Row]:
    """Each of its policies' figures, after each doubling."""
    steps = read_logs(training_files(DATA, prepare(env)), env)[task].steps
    scale = Standardizer.fit(jnp.array(steps.obs[None]), jnp.ones((1, len(steps.obs)), bool))
    spec = costa_jax.make_env(env).spec
    logs = Logs(jax.device_get(scale.prepare(steps)), spec.limit.total, spec.horizon)
    rival, score = make_rival(name, logs), scorer(env, task, scale)
    points: list[Row] = []
    seconds, updates, best = 0, 0, []
    while seconds < MOST_SECONDS:
        stop = time.process_time() + (seconds or FIRST_SECONDS)
        while time.process_time() < stop:
            rival.update()
            updates += 1
        seconds += seconds or FIRST_SECONDS
        when = {"seconds": seconds, "updates": updates}
        points += [when | {"policy": x} | score(policy) for x, policy in rival.policies.items()]
        best.append(max((x["return"] for x in points if x["cost"] <= logs.limit), default=0))
        has_stalled = len(best) > 2 and best[-1] - best[-3] <= _LEAST_GAIN * abs(best[-3])
        has_begun = best[-1] > steps.reward.sum() / steps.done.sum()
        if has_stalled and (has_begun or seconds >= _SECONDS_TO_BEGIN):
            break
    return points


def measure_ours(env: str) -> Row:
    """The main job on the rivals' logs. Its training is timed, with starting and compiling."""
    with tempfile.TemporaryDirectory() as folder:
        flags = "--preset", "cpu", "--seed", SEED, "--data", DATA, "--out", folder
        timing = timed_command("train", prepare(env), *flags)
        return timing | {"tasks": task_rows(costa_jax.adapt_online(costa_jax.load_run(folder)))}


def measurements() -> Iterator[Measurement]:
    for env in ("cheetah-vel-safe", "cheetah-walk-safe"):
        yield Measurement(f"rivals/{env}-online", online_learners.from_our_policy, (env,))
    for env in ENVS:
        yield Measurement(f"rivals/{env}-ours", measure_ours, (env,))
        for name in RIVALS:
            for task in range(len(get_family(env).tasks)):
                yield Measurement(f"rivals/{env}-{name}-{task}", measure_rival, (env, name, task))
