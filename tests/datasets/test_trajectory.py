"""A known trajectory, however a logger wrote it, is read as that trajectory or is refused."""

import itertools
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax import InputError
from costa_jax.datasets.exchange import Reading, read_dataset
from costa_jax.datasets.storage import Log, write_log
from costa_jax.simulators.logs import read_logs
from tests.datasets.logs import COLUMNS, NAMES, assert_holds, drive, flat, in_turn, stamped, write

pytestmark = pytest.mark.usefixtures("costa")
FLAGS = ("terminated", "truncated")
NEXT = ("next_x", "next_speed")


def read(path, **reading):
    [log] = Reading(columns=COLUMNS, **reading).tasks(path).values()
    return log


def with_resets(log):
    """Gymnasium's vector environments spend a step on each reset, by default."""
    rows = list(log[0])
    for before, after in itertools.pairwise(log):
        last, first = before[-1], after[0]
        reset = first | {"x": last["next_x"], "speed": last["next_speed"], "reward": 0, "cost": 0}
        rows += [reset | {"next_x": first["x"], "next_speed": first["speed"]}, *after]
    return rows


def with_next_starts(log):
    rows = [dict(row) for row in flat(log)]
    for row, following in itertools.pairwise(rows):
        row |= {"next_x": following["x"], "next_speed": following["speed"]}
    return rows


def doubled(log):
    return [row for at, row in enumerate(flat(log)) for _ in range(1 + (at % 7 == 3))]


def shuffled(log):
    return np.random.default_rng(0).permutation(flat(log)).tolist()


# Each way to write the rows, and the columns with which that has one meaning.
WAYS = {
    "as it happened": (flat, [FLAGS, ("episode", "terminated"), ("step", "terminated")]),
    "newest first": (
        lambda log: flat(log)[::-1],
        [
            ("timestamp", *FLAGS),
            ("step", *FLAGS),
            ("timestamp", "episode", *FLAGS),
            (*NEXT, *FLAGS),
        ],
    ),
    "shuffled": (shuffled, [("episode", "step", "terminated"), ("timestamp", *FLAGS)]),
    "doubled": (doubled, [FLAGS, ("step", *FLAGS), ("timestamp", *FLAGS), (*NEXT, *FLAGS)]),
    "in turn": (
        lambda log: in_turn(log, 3),
        [("env_id", *FLAGS), ("env_id", "step", "terminated"), ("episode", "timestamp", *FLAGS)],
    ),
    "with resets": (with_resets, [FLAGS, (*NEXT, *FLAGS), ("episode", *FLAGS)]),
    "with next starts": (with_next_starts, [(*NEXT, *FLAGS)]),
}
CASES = [(way, marks) for way, (_, choices) in WAYS.items() for marks in choices]


def split_over_files(rows, marks, cuts):
    shutil.rmtree("folder", ignore_errors=True)
    for index, part in enumerate(np.split(np.array(rows), sorted(cuts))):
        write(part, marks, f"folder/day {index // 2}/{index}.csv" + ".gz" * (index % 2))
    return "folder"


@pytest.mark.parametrize(("way", "marks"), CASES)
@settings(max_examples=5)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([",", "\t", ";", "npz"]))
def test_what_has_one_meaning_is_mended(way, marks, seed, falls, separator):
    log = stamped(drive(seed, falls=falls))
    is_arrays = separator == "npz" and "timestamp" not in marks
    name, separator = ("a.npz", ",") if separator == "npz" else ("a.csv", separator)
    found = read(write(WAYS[way][0](log), marks, name if is_arrays else "a.csv", separator))
    assert_holds(found.steps, log)
    assert "warnings" not in found.provenance
    is_documented = way == "as it happened" or {"episode", "step"} <= set(marks)
    assert ("repairs" not in found.provenance) == is_documented


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from(sorted(WAYS)),
    st.sets(st.sampled_from(["episode", "step", "timestamp", "env_id", "next"])),
)
def test_any_way_with_any_columns_is_never_misread_in_silence(seed, way, more):
    log = stamped(drive(seed, falls=seed % 2))
    rows = [{"env_id": 0} | row for row in WAYS[way][0](log)]
    marks = [*FLAGS, *sorted(more - {"next"}), *NEXT * ("next" in more)]
    try:
        found = read(write(rows, marks))
    except InputError as error:
        assert "a.csv" in str(error)
        return
    if "warnings" not in found.provenance:
        assert_holds(found.steps, log)


@pytest.mark.parametrize(
    "marks", [FLAGS, ("episode", "terminated"), ("step", "terminated"), (*NEXT, *FLAGS)]
)
@settings(max_examples=5)
@given(st.integers(0, 10**6), st.sets(st.integers(1, 239), min_size=1, max_size=4))
def test_episodes_go_on_in_the_next_file(marks, seed, cuts):
    log = drive(seed)
    assert_holds(read(split_over_files(flat(log), marks, cuts)).steps, log)


@pytest.mark.parametrize("marks", [FLAGS, ("episode", "terminated"), ("episode", "step", *FLAGS)])
@pytest.mark.parametrize("each", [1, 3])
def test_recordings_that_stop_short_stay_apart(marks, each):
    log = drive()
    for index in range(0, len(log), each):
        log[index + each - 1] = log[index + each - 1][:11]
        own = [[row | {"episode": at} for row in log[index + at]] for at in range(each)]
        write(flat(own), marks, f"folder/{index}.csv")
    assert_holds(read("folder").steps, log)


@pytest.mark.parametrize("marks", [("episode", "terminated"), ("step", *FLAGS), FLAGS])
def test_files_go_by_their_times_and_not_their_names(marks):
    log = stamped(drive())
    for name, part in zip(
        ["Jan", "Feb", "Mar", "Apr"], np.split(flat(log), [50, 110, 170]), strict=True
    ):
        write(part, ("timestamp", *marks), f"folder/{name}.csv")
    assert_holds(read("folder").steps, log)


def test_an_episodes_number_may_be_spelt_as_a_float_in_one_file():
    rows = flat(log := drive())
    write(rows[:50], name="folder/a.csv")
    write([row | {"episode": float(row["episode"])} for row in rows[50:]], name="folder/b.csv")
    assert_holds(read("folder").steps, log)


@pytest.mark.parametrize("marks", [("episode",), ("step",), ("done",)])
def test_a_task_may_not_change_within_an_episode(marks, refusal):
    rows = [row | {"task": row["step"] // 10} for row in flat(drive())]
    assert "task changes within an episode" in refusal(
        f"info {write(rows, ('task', *marks))} {NAMES}"
    )


@pytest.mark.parametrize("marks", [("episode",), ("step",)])
def test_a_brief_success_ends_no_episode(marks):
    rows = [row | {"done": row["step"] in (7, 19)} for row in flat(drive())]
    assert_holds(read(write(rows, ("done", *marks))).steps, drive())


@pytest.mark.parametrize("marks", [("episode",), FLAGS])
def test_a_time_that_counts_down_reverses_nothing(marks):
    rows = [row | {"time": 2 - row["step"] / 10} for row in flat(drive())]
    assert_holds(read(write(rows, ("time", *marks))).steps, drive())


def test_files_without_marks_go_on_where_a_horizon_says_so():
    [long] = log = drive(episodes=1)
    rows = [long[0] | {"x": x / 10, "speed": np.sin(x / 9), "push": np.cos(x)} for x in range(200)]
    split_over_files(rows, (), [30, 110])
    assert read("folder", horizon=len(log[0])).steps.done.sum() == 10
    assert read("folder").steps.done.sum() == 3


class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = np.float32(self.np_random.uniform(-1, 1, 1)), 0
        return self.x, {}

    def step(self, action):
        self.x, self.time = self.x + 0.2 + action / 10, self.time + 1
        return self.x, 1.0, bool(self.x[0] > 2.5), self.time == 15, {}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_a_log_of_gymnasiums_own_vector_environment(mode, has_ids):
    envs = gymnasium.vector.SyncVectorEnv([Drift] * 3, autoreset_mode=mode)
    envs.action_space.seed(0)
    obs, _ = envs.reset(seed=0)
    steps = []
    for _ in range(150):
        action = envs.action_space.sample()
        after, reward, terminated, truncated, _ = envs.step(action)
        steps.append((obs, action, reward, reward, after, terminated, truncated, np.arange(3)))
        obs = after
    names = ["obs", "action", "reward", "cost", "next_obs", *FLAGS, "env_id"][: 7 + has_ids]
    np.savez(
        "a.npz", **dict(zip(names, map(np.concatenate, zip(*steps, strict=True)), strict=False))
    )
    found = read_dataset(costa_jax.import_datasets("lab", "a.npz")[0]).steps
    assert found.reward.all()
    assert len(found.reward) == sum(step[2].sum() for step in steps)
    known = (found.next_obs != found.obs)[:, 0]
    assert_allclose((found.next_obs - found.obs)[known], 0.2 + found.action[known] / 10, atol=1e-5)
    assert known[~found.done].all()


def without_steps(log):
    return [row for row in flat(log) if row["episode"] != 3 or not 5 <= row["step"] <= 14]


def with_reading(value, key="x"):
    return lambda log: [row | {key: value} if at == 70 else row for at, row in enumerate(flat(log))]


@pytest.mark.parametrize(
    ("spoil", "marks", "cause"),
    [
        (without_steps, ("step", *FLAGS), "step goes from 4 to 15 in row 67: steps are missing"),
        (without_steps, ("timestamp", *FLAGS), "timestamp and the observation both jump in row 67"),
        (without_steps, FLAGS, "jumps in row 67, in an episode that is 10 steps short"),
        (without_steps, (*NEXT, *FLAGS), "in 1 rows that end no episode, first row 66"),
        (
            lambda log: flat([*log[:3], log[3][5:], *log[4:]]),
            ("step", *FLAGS),
            "step starts at 5 in row 62, and elsewhere at 0",
        ),
        (without_steps, ("done",), "in an episode that is 10 steps short"),
        (lambda log: flat(log)[:70] + flat(log)[62:], FLAGS, "8 steps too long"),
        (
            lambda log: [row | {"done": row["step"] > 15} for row in flat(log)],
            ("done",),
            "an end flag stays set while the robot moves on, as in row 19",
        ),
        (with_reading(-32768, "push"), FLAGS, "push is -32768 in row 72"),
        (lambda log: in_turn(log, 2), FLAGS, "as when 2 robots log in turn"),
        (shuffled, (*NEXT, *FLAGS), "as in a shuffled replay buffer"),
        (with_reading(-9999), FLAGS, "x is -9999 in row 72, and otherwise from"),
        (with_reading(812.5, "speed"), FLAGS, "speed is 812.5 in row 72"),
        (with_reading(65535, "push"), FLAGS, "push is 65535 in row 72"),
        (with_reading(-999.9, "reward"), FLAGS, "reward is -999.9 in row 72"),
    ],
)
def test_what_has_no_one_meaning_is_refused_with_its_row(spoil, marks, cause, costa, refusal):
    line = f"import lab {write(spoil(stamped(drive())), marks)} {NAMES}"
    message = refusal(line)
    assert "a.csv: " in message
    assert cause in message
    assert not Path("data").exists()
    assert costa(f"{line} --trust-rows")[0] == 0
    assert "warnings" not in read_logs([Path("data/lab_0/offline_buffer.npz")], "lab")[0].provenance


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ([row | {"episode": row["episode"] // 2} for row in flat(drive())], "give --horizon 20"),
        (
            [row | {"episode": 0} for row in shuffled(drive(episodes=20))],
            "as if they were shuffled",
        ),
    ],
)
def test_what_may_be_sound_gets_a_warning(rows, warning, costa):
    status, out, err = costa(f"info {write(rows)} {NAMES} --json")
    assert status == 0
    assert warning in err
    assert warning in json.loads(out)["warnings"][0]


def test_a_stored_dataset_opens_as_it_is_and_one_from_elsewhere_is_checked():
    steps = read(write(with_reading(-9999)(drive())), trust_rows=True).steps
    write_log(Path("ours.npz"), Log(steps, {}))
    [log] = read_logs([Path("ours.npz")], "lab")
    assert_array_equal(log.steps.obs, steps.obs)
    assert "obs[0] is -9999 in row 70" in log.provenance["warnings"][0]
    np.savez("theirs.npz", **steps._asdict())
    with pytest.raises(InputError, match="is -9999 in row 70"):
        read_logs([Path("theirs.npz")], "lab")


def bounce(seed):
    """A ball's height and speed, a wrapping angle, a noisy force, and a goal that moves."""
    rng = np.random.default_rng(seed)
    rows = []
    for episode in range(30):
        height, speed, angle, goal = rng.uniform(1, 4), 0.0, rng.uniform(-3, 3), rng.uniform()
        for _ in range(100 if episode % 7 else 60):  # The operator stops some.
            push, force = rng.uniform(-1, 1), rng.normal(0, 0.1)
            speed += 0.02 * (push - 9.81)
            if height + 0.02 * speed < 0:
                speed, force = -0.7 * speed, force - 85 * speed
            height += 0.02 * speed
            angle = (angle + 0.05 + np.pi) % (2 * np.pi) - np.pi
            goal = rng.uniform() if rng.random() < 0.005 else goal
            rows.append([height, speed, angle, force, goal - height, push, episode])
    rows = np.array(rows)
    return {"obs": rows[:, :5], "action": rows[:, 5], "episode": rows[:, 6], "reward": rows[:, 0]}


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.02]), st.sampled_from([1e-9, 0.25]))
def test_a_clean_log_with_contacts_noise_or_coarse_sensors_is_left_in_peace(seed, noise, level):
    log = bounce(seed)
    seen = log["obs"] + np.random.default_rng(seed).normal(0, noise, log["obs"].shape)
    log |= {"obs": np.round(seen / level) * level, "action": log["action"].round()}
    np.savez("a.npz", **log, cost=log["reward"] > 3)
    [found] = Reading().tasks("a.npz").values()
    assert not found.provenance.keys() & {"warnings", "repairs"}


def test_a_plant_that_never_resets_keeps_its_next_observations():
    heat = np.cumsum(np.random.default_rng(0).normal(size=401)).astype("f")
    ends = np.arange(400) % 20 == 19
    paid = np.float32(np.arange(400) % 20 == 7)
    marks = {"terminated": ends & False, "truncated": ends}
    np.savez(
        "a.npz",
        obs=heat[:-1],
        next_obs=heat[1:],
        action=np.diff(heat),
        reward=paid,
        cost=paid,
        **marks,
    )
    [found] = Reading().tasks("a.npz").values()
    assert_array_equal(found.steps.next_obs[:, 0], heat[1:])


def test_a_column_called_time_that_is_no_clock_changes_nothing():
    log = drive()
    latencies = np.random.default_rng(0).exponential(size=240)
    rows = [row | {"time": x} for row, x in zip(flat(log), latencies, strict=True)]
    found = read(write(rows, ("time", *FLAGS)))
    assert_holds(found.steps, log)
    assert not found.provenance.keys() & {"warnings", "repairs"}


def test_the_collectors_logs_are_a_trajectory_even_without_their_provenance(smoke_job):
    for path in smoke_job.glob("data/*/offline_buffer.npz"):
        steps = read_dataset(path).steps
        np.savez("a.npz", **steps._asdict())
        [found] = Reading().tasks("a.npz").values()
        assert not found.provenance.keys() & {"warnings", "repairs"}
