"""The ways in which files mark where episodes end, or fail to."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from costa_jax import InputError
from costa_jax.datasets.exchange import Reading, read_dataset

pytestmark = pytest.mark.usefixtures("costa")
ROWS = np.arange(13)
# A time-out at the horizon of 4, a fall, another time-out, and one that is unfinished.
EPISODES = np.repeat(np.arange(4), [4, 2, 4, 3])
STEPS = {"obs": ROWS + 20.0 * EPISODES, "action": ROWS / 13, "reward": ROWS, "cost": ROWS % 2}
STEPS["next_obs"] = STEPS["obs"] + 1
FALL, TIME_OUTS, NEVER = ROWS == 5, np.isin(ROWS, [3, 9]), ROWS < 0


def save(marks, steps=STEPS):
    np.savez("a.npz", **steps, **marks)
    return "a.npz"


def ends_of(path):
    steps = read_dataset(path).steps
    return np.flatnonzero(steps.terminated).tolist(), np.flatnonzero(steps.truncated).tolist()


@pytest.mark.parametrize(
    ("marks", "flags"),
    [
        ({"terminated": FALL, "truncated": TIME_OUTS}, ""),
        ({"terminal": FALL, "timeouts": TIME_OUTS}, ""),
        ({"terminal": FALL | TIME_OUTS, "timeouts": TIME_OUTS}, ""),
        ({"dones": FALL | TIME_OUTS}, ""),
        ({"terminal": FALL}, "--horizon 4"),
        ({"terminals": FALL}, "--horizon 4"),
        ({"terminals": FALL, "timeouts": NEVER}, "--horizon 4"),
        ({"terminals": FALL, "timeouts": ROWS == 12}, "--horizon 4"),
        ({"terminals": FALL | TIME_OUTS}, "--horizon 4"),
        ({"terminals": FALL | TIME_OUTS}, "--done-column terminals"),
        ({"terminals": FALL, "episode": EPISODES + 2**40}, ""),
        ({"terminals": FALL, "timeouts": NEVER, "episode_id": EPISODES.astype(str)}, ""),
        ({"terminals": FALL, "timeouts": TIME_OUTS, "episode": EPISODES % 2}, ""),
        ({"terminals": FALL, "timeouts": TIME_OUTS, "episode": 7, "step": 9}, ""),
        ({"terminals": FALL, "episode_starts": np.isin(ROWS, [0, 4, 6, 10])}, ""),
        ({"terminals": FALL, "timeouts": EPISODES}, "--episode-columns timeouts"),
    ],
)
def test_each_way_gives_the_same_episodes(marks, flags, costa):
    assert costa(f"import lab {save(marks)} {flags}")[::2] == (0, "")
    assert ends_of("data") == ([5], [3, 9, 12])


@pytest.mark.parametrize(
    "marks", [{}, {"terminal": NEVER}, {"terminals": NEVER, "timeouts": NEVER}]
)
def test_the_horizon_ends_episodes_that_nothing_marks(marks, costa):
    steps = {name: x for name, x in STEPS.items() if name != "next_obs"}
    assert costa(f"import lab {save(marks, steps)} --horizon 5")[0] == 0
    assert ends_of("data") == ([], [4, 9, 12])
    assert read_dataset("data").steps.next_obs[4] == STEPS["obs"][4]


@pytest.mark.parametrize(
    "marks", [{"terminals": FALL, "timeouts": TIME_OUTS}, {"done": FALL | TIME_OUTS}]
)
def test_the_horizon_never_shortens_marked_episodes(marks, costa):
    _, _, err = costa(f"import lab {save(marks)} --horizon 3")
    assert "episodes of up to 4 steps are not cut" in err
    assert ends_of("data") == ([5], [3, 9, 12])


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({}, "nothing marks where its episodes end"),
        ({"terminals": FALL}, "import it with --horizon N"),
        ({"terminal": EPISODES}, "terminal is 2 in row 6, but a flag is 0 or 1"),
        ({"terminal": FALL * 0.99}, "terminal is 0.99 in row 5"),
        ({"terminal": np.array([3, 5, 9])}, "terminal has 3 rows"),
        ({"episode": ROWS % 2}, "an earlier episode comes back in row 2"),
        ({"episode": np.where(FALL, np.nan, 0)}, "episode is not finite in row 5"),
        ({"episode": ROWS // 7, "terminals": np.isin(ROWS, [4, 5, 6])}, "still set in row 5"),
        ({"terminal": FALL}, "first row 3; if those are time-outs, import with --horizon 4"),
    ],
)
def test_marks_that_cannot_be_trusted_are_refused(marks, cause, refusal):
    assert cause in refusal(f"info {save(marks)}")


def test_a_flag_that_looks_inverted_gets_a_warning(costa):
    steps = {name: x for name, x in STEPS.items() if name != "next_obs"}
    status, out, err = costa(f"info {save({'terminal': ~(FALL | TIME_OUTS)}, steps)} --json")
    assert status == 0
    assert "many episodes are one step long" in err
    assert any("one step long" in line for line in json.loads(out)["warnings"])


def test_a_count_of_steps_marks_a_tables_episodes(refusal):
    def table(steps):
        rows = "".join(f"{step},{row},0,0,0\n" for row, step in enumerate(steps))
        Path("a.csv").write_text(f"step,obs,action,reward,cost\n{rows}")
        return "a.csv"

    assert ends_of(table([1, 2, 3, 1, 2])) == ([], [2, 4])
    assert "step goes from 0 to 0 in row 3" in refusal(f"info {table([0, 0, 1, 1])}")
    assert "step goes from 3 to 2 in row 5" in refusal(f"info {table([1, 2, 3, 2])}")


def write_groups(groups):
    with h5py.File("a.hdf5", "w") as file:
        file["metadata/rate"] = 20
        for group, arrays in groups.items():
            file.update({f"{group}/{name}": x for name, x in arrays.items()})


def test_fields_in_a_group_are_found_and_several_groups_can_be_chosen(costa, refusal):
    whole = STEPS | {"terminals": FALL, "timeouts": TIME_OUTS}
    write_groups({"robot/log": whole})
    assert ends_of("a.hdf5") == ([5], [3, 9, 12])
    write_groups({"dry": whole, "wet": whole | {"cost": ROWS}})
    assert "groups /dry, /wet; give one as a.hdf5/dry" in refusal("info a.hdf5")
    assert "no such group" in refusal("info a.hdf5/icy")
    _, out, _ = costa("import lab a.hdf5/dry a.hdf5/wet --json")
    assert [x["mean_cost"] for x in json.loads(out)["datasets"]] == [6 / 4, 78 / 4]


def test_a_group_per_episode_with_observations_in_parts():
    def episode(number):
        own = {name: x[number == EPISODES] for name, x in (STEPS | {"terminals": FALL}).items()}
        seen = np.append(own.pop("obs"), own.pop("next_obs")[-1])
        return own | {"obs/speed": -seen, "obs/place": seen}

    write_groups({f"data/demo_{x + 8}": episode(x) for x in range(4)})
    assert ends_of("a.hdf5") == ([5], [3, 9, 12])
    assert_array_equal(read_dataset("a.hdf5").steps.next_obs, np.outer(STEPS["next_obs"], [1, -1]))


HORIZON = 5
# Each episode's length, and whether it fell. One that did not ran to the horizon.
EPISODE_LISTS = st.lists(
    st.integers(1, HORIZON).map(lambda length: (length, length < HORIZON)), min_size=1, max_size=6
)
WAYS = [
    ("terminated", "truncated"),
    ("terminated", "episode"),
    ("terminated", "is_first"),
    ("done", "timeouts"),
    ("done",),
    ("terminals",),
]


def write_any(suffix, arrays):
    if suffix == "npz":
        np.savez("a.npz", **arrays)
    elif suffix == "hdf5":
        write_groups({"log": arrays})
    else:
        table = np.column_stack(list(arrays.values()))
        np.savetxt("a.csv", table, "%.9g", ",", header=",".join(arrays))
    return f"a.{suffix}"


@given(EPISODE_LISTS, st.sampled_from(WAYS), st.sampled_from(["npz", "hdf5", "csv"]), st.data())
def test_any_episodes_come_back_whatever_marks_them(episodes, way, suffix, data):
    rows = [
        (number, step == 0, step == length - 1 and fell, step == length - 1 and not fell)
        for number, (length, fell) in enumerate(episodes)
        for step in range(length)
    ]
    number, first, fell, timed_out = map(np.array, zip(*rows, strict=True))
    marks = {"episode": number, "is_first": first, "done": fell | timed_out}
    marks |= {"terminated": fell, "terminals": fell, "truncated": timed_out, "timeouts": timed_out}
    floats = st.floats(allow_nan=False, allow_infinity=False, width=32)
    values = np.float32(data.draw(st.lists(floats, min_size=len(rows), max_size=len(rows))))
    arrays = {"obs_1": values, "obs_0": number, "action": -values, "reward": values}
    arrays |= {"cost": abs(values), **{name: marks[name] for name in way}}

    [log] = Reading(horizon=HORIZON).tasks(write_any(suffix, arrays)).values()
    assert_array_equal(log.steps.obs, np.column_stack([number, values]))
    assert_array_equal(log.steps.cost, abs(values))
    assert_array_equal(log.steps.terminated, fell)
    assert_array_equal(log.steps.truncated, timed_out)
    assert_array_equal(log.steps.next_obs[:, 0], number)


@given(st.sampled_from(["npz", "csv"]), st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_refused_or_gives_sound_steps(suffix, place, junk, is_cut):
    path = Path(write_any(suffix, STEPS | {"episode": EPISODES}))
    content = path.read_bytes()
    at = int(place * len(content))
    path.write_bytes(content[:at] + junk + content[at + len(junk) :] * (not is_cut))
    try:
        steps = read_dataset(path).steps
    except InputError as error:
        assert path.name in str(error)
        return
    assert all(np.isfinite(column).all() and len(column) == len(steps.obs) for column in steps)
    assert steps.done[-1]
    assert (steps.cost[:-1] != STEPS["cost"][: len(steps.cost) - 1]).sum() <= 2
