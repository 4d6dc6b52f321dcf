"""A `GymnasiumSpec` as an `Env`, against plain loops over the same simulator."""

import importlib.util
import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import costa_jax
from costa_jax import InputError
from costa_jax.simulators.host import seeds_of
from tests.marks import slow
from tests.road import FAULT, HORIZON, Road, write_spec

pytestmark = pytest.mark.usefixtures("simulators")
KEYS = jax.random.split(jax.random.key(0), 5)
TASKS = np.array([0, 1, 1, 0, 1])
ACTIONS = np.random.default_rng(0).uniform(-1.2, 1.2, (len(KEYS), HORIZON, 2)).astype(np.float32)


def play(env, tasks=TASKS):
    return costa_jax.rollout(env, lambda _, time, __: jnp.array(ACTIONS)[:, time], tasks, KEYS)


def by_hand(row, **task):
    """A row for each step: the next observation, the reward and whether the limit was broken."""
    road = Road(**task)
    seed = int(seeds_of(KEYS)[row])
    np.random.seed(seed)
    road.reset(seed=seed)
    for action in np.clip(ACTIONS[row], -1, 1):
        own = np.float32([[2 + 2 * action[0], -20 + 10 * action[1]]])
        obs, reward, ended, _, info = road.step(own)
        yield [*np.eye(2)[obs["lane"]], *obs["place"], reward, info["cost"]]
        if ended:
            return


def assert_as_by_hand(episodes, tasks=TASKS, **keywords):
    steps = episodes.steps
    played = np.dstack([steps.next_obs, steps.reward, steps.cost])
    for row, task in enumerate(tasks):
        expected = list(by_hand(row, limit=[3, 1][task], **keywords))
        np.testing.assert_allclose(played[row][episodes.valid[row]], expected, atol=1e-5)


@pytest.fixture
def other_python(tmp_path):
    """An interpreter with Gymnasium and a module that we lack, but without us or JAX."""
    venv.create(tmp_path / "other", symlinks=True)
    (site,) = tmp_path.glob("other/lib/*/site-packages")
    for name in ("gymnasium", "numpy", "cloudpickle", "typing_extensions", "farama_notifications"):
        origin = Path(importlib.util.find_spec(name).origin)
        origin = origin.parent if origin.stem == "__init__" else origin
        (site / origin.name).symlink_to(origin)
    (site / "only_there.py").write_text("from road import Road")
    python = tmp_path / "other/bin/python"
    lacks = "from importlib.util import find_spec as f; assert not (f('jax') or f('costa_jax'))"
    subprocess.run([python, "-I", "-c", lacks], check=True)
    return repr(str(python))


def test_episodes_are_those_of_a_plain_loop_whichever_task_a_row_had_before():
    env = costa_jax.make_env(str(write_spec(".", "lambda limit: Road(limit, length=3)")))
    for tasks in (TASKS, 1 - TASKS):
        episodes = jax.jit(play, static_argnums=0)(env, tasks)
        assert_as_by_hand(episodes, tasks, length=3)
    assert 0 < episodes.steps.terminated.sum() < len(KEYS)
    assert episodes.steps.done.sum() == len(KEYS)


def test_another_interpreter_with_six_values_and_its_faults(other_python, capfd):
    make = "lambda limit: __import__('only_there').Road(limit, 'sixth')"
    with pytest.raises(InputError, match="line 3: ModuleNotFoundError: No module named 'only_"):
        costa_jax.register_environment(write_spec(".", make))
    env = costa_jax.make_env(str(write_spec(".", make, python=other_python)))
    compiled = jax.jit(lambda: play(env))
    for fault, cause in (
        ("die", r"died \(signal 9: Killed"),
        ("exit", r"died \(status 3, after printing 'out of fuel'\); its output is in"),
        ("raise", r"failed \(ZeroDivisionError"),
    ):
        FAULT.write_text(f"{fault} 5")
        # Even if nobody checked, nothing would look safe.
        assert np.all(np.asarray(compiled().costs) == np.inf)
        with pytest.raises(InputError, match=f"^simulator road {cause}"):
            env.check()
    FAULT.unlink()
    with env.running():
        episodes = jax.device_get(compiled())
    assert capfd.readouterr() == ("", "")
    assert_as_by_hand(episodes)


@pytest.mark.slow
def test_a_hang_is_ended_and_many_slow_copies_are_none(other_python, simulators):
    make = "lambda limit: __import__('time').sleep(0.5) or Road(limit)"
    costa_jax.register_environment(write_spec(".", make, python=other_python, timeout=4))
    pool = simulators["road"].pool
    started = time.monotonic()
    pool.reset([0] * 20, [0] * 20, renders=False)
    assert time.monotonic() - started > 4
    processes = [worker._guard.pid for worker in pool.workers.running]
    assert len(set(processes)) == 2
    FAULT.write_text("hang 1")
    with pytest.raises(InputError, match="road hung for 4 seconds"):
        pool.step(np.tile([2, -20], (20, 1)))
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


BUSY = """
import ctypes, os, subprocess, sys
from road import Road

class Busy(Road):
    def step(self, action):
        if os.path.exists("armed"):
            orphan = "sleep 60 >&2 & echo $!"
            daemon = subprocess.check_output(orphan, shell=True, start_new_session=True)
            child = subprocess.Popen(["sleep", "60"])
            with open("armed", "w") as pipe:
                print(os.getppid(), os.getpid(), child.pid, int(daemon), file=pipe)
            ctypes.PyDLL(None).sleep(60)  # No Python runs meanwhile.
        return super().step(action)
"""
MAIN = """
import os, costa_jax, numpy
from costa_jax.simulators import processes
from costa_jax.simulators import registry

processes._CLOSING_SECONDS = 0.2
simulator = registry.SIMULATORS[costa_jax.register_environment("road_spec.py")]
simulator.pool.reset([0], [0], False)
os.mkfifo("armed")
print(flush=True)
simulator.pool.step(numpy.array([[2, -20]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can adopt a daemon")
@pytest.mark.parametrize("number", [signal.SIGKILL, slow(signal.SIGTERM)])
def test_no_process_of_a_hung_simulator_outlives_the_main_one(number):
    Path("busy.py").write_text(BUSY)
    write_spec(".", "__import__('busy').Busy")
    with subprocess.Popen([sys.executable, "-c", MAIN], stdout=subprocess.PIPE) as main:
        assert main.stdout.readline()
        processes = Path("armed").read_text().split()
        assert list(map(is_running, processes)) == [True] * 4
        main.send_signal(number)
    deadline = time.monotonic() + 20
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return ") Z " not in Path("/proc", process, "stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("tells", ["mapping", slow("keys")])
def test_several_costs_come_in_the_order_of_their_names(tells):
    make = f"lambda limit: Road(limit, {tells!r})"
    file = write_spec(".", make, cost_limit={"speed": 2, "noise": 5})
    steps = play(costa_jax.make_env(str(file))).steps
    speeding = steps.reward > np.array([3, 1])[TASKS, None]
    np.testing.assert_allclose(steps.cost, np.dstack([steps.reward / 8, speeding]))


def test_a_spec_needs_no_file_and_keeps_registered_ids_and_their_time_limits(monkeypatch):
    class Pendulum(gymnasium.Wrapper):
        def step(self, action):
            *step, _ = self.env.step(action)
            return *step, {"cost": abs(action[0])}

    def make(g):
        return Pendulum(gymnasium.make("Mine-v0", g=g))

    theirs = gymnasium.spec("Pendulum-v1").entry_point
    mine = gymnasium.envs.registration.EnvSpec("Mine-v0", theirs, max_episode_steps=7)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", mine)
    name = costa_jax.register_environment(costa_jax.GymnasiumSpec("mine", make, [{"g": 9}]))
    env = costa_jax.make_env(name)
    episodes = costa_jax.rollout(env, lambda obs, *_: jnp.full((5, 1), -0.75), 0 * TASKS, KEYS)
    assert episodes.costs.tolist() == [7 * 1.5] * 5
    with pytest.raises(InputError, match="must read it from a file"):
        spec = costa_jax.GymnasiumSpec("mine", make, [{}], python=sys.executable)
        costa_jax.register_environment(spec)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"make": "'Pendulum-v1'"}, "make must be a function"),
        ({"tasks": "[]"}, "tasks must have one or more"),
        ({"tasks": "[3, 1]"}, "lists of dictionaries"),
        ({"horizon": 0.5}, "whole horizon above 0"),
        ({"timeout": 0}, "timeout above 0"),
        ({"cost_limit": -1}, "a cost limit must be"),
        ({"python": "'nowhere/python'"}, "no interpreter at nowhere/python"),
        ({"python": "'false'"}, r"died \(status 1\)$"),
        ({"held_out": "[{'limit': 1, 'tells': 'nothing'}]"}, r'no info\["cost"\]'),
        ({"make": "lambda limit: Road(limit, 'sometimes')"}, r'a step gave no info\["cost"\]'),
        ({"make": "lambda limit: Road(limit, 'negative')"}, "cost is -1.0, but a cost must not be"),
        ({"make": "lambda limit, one=Road(3): one"}, "two are the same object"),
        ({"make": "__import__('road').OneSign"}, "an episode changes when another copy plays"),
        slow({"horizon": None}, "no time limit of its own"),
        slow({"held_out": "[{'lmit': 1}]"}, "unexpected keyword argument 'lmit'"),
        slow({"tasks": "[{'limit': 1, 'tells': 'nan'}]"}, "task 0 gave a number that is not fin"),
        slow({"tasks": "[{'limit': 1, 'tells': 'mapping'}]"}, "noise, speed, but cost_limit is"),
        slow({"cost_limit": {"heat": 1, "speed": 1}}, r'no info\["heat"\]'),
        slow({"make": "lambda limit: None"}, "make must give an environment"),
        slow({"make": "lambda limit: gymnasium.make('CartPole-v1')"}, "gave no info"),
        slow(
            {"make": "lambda limit: Road(3) if limit == 3 else gymnasium.make('Pendulum-v1')"},
            "task 1 has other observations or actions than task 0",
        ),
        slow({"tasks": "[{'limit': random.SystemRandom().random()}] * 2"}, "other tasks or spaces"),
    ],
)
def test_a_mistake_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        env = costa_jax.make_env(str(write_spec(".", **changes)))
        with env.running():
            play(env)


@pytest.mark.slow
def test_a_discrete_action_reaches_the_simulator_as_its_highest_score(simulators):
    class Gears(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-9, 9, (1,))
        action_space = gymnasium.spaces.Discrete(3, start=5)

        def reset(self, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            assert self.action_space.contains(action)
            return np.float32([action]), 0.0, False, False, {"cost": 0}

    spec = costa_jax.GymnasiumSpec("gears", Gears, [{}], horizon=3)
    env = costa_jax.make_env(costa_jax.register_environment(spec))
    scores = jax.numpy.array([[[2.0, 3, 0]], [[0, -1, 1]], [[0.5, 0, 0]]])
    with env.running():
        keys = jax.random.split(jax.random.key(0), 1)
        played = costa_jax.rollout(env, lambda obs, time, _: scores[time], env.tasks([0]), keys)
    assert played.steps.next_obs.ravel().tolist() == [6, 7, 5]
