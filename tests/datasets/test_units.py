"""Columns keep their names and their digits, and tasks must agree in both."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax import InputError
from costa_jax.cli import main
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.simulators.logs import read_logs
from tests.datasets.logs import NAMES, drive, flat, write

pytestmark = pytest.mark.usefixtures("costa")
NORTHING = 5_400_000


def changed(name, seed=0, **changes):
    rows = flat(drive(seed, episodes=30))
    return write(
        [row | {x: change(row[x]) for x, change in changes.items()} for row in rows], name=name
    )


def stored(env="lab"):
    return read_logs(sorted(Path("data").glob(f"{env}_*/*.npz")), env)


@pytest.mark.parametrize("out", [None, "b.npz", "b.hdf5", "b-v0 --format minari"])
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_northings_keep_their_steps_and_names_in_every_format(out, costa):
    source = f"{changed('a.csv', x=lambda x: x + NORTHING)} {NAMES}"
    if out:
        assert costa(f"export {source} {out}")[0] == 0
    assert costa(f"import lab {out.split()[0] if out else source}")[0] == 0
    true = np.array([row["x"] for row in flat(drive(episodes=30))]) + NORTHING
    assert_allclose(np.load("data/lab_0/offline_buffer.npz")["obs"][:, 0], true, 0, 1e-6)
    [log] = stored()
    assert log.layout[:2] == (["x", "speed"], ["push"])
    assert_allclose(log.steps.obs[:, 0] + np.float64(log.layout.obs_origin[0]), true, 0, 1e-6)
    assert log.layout.obs_origin[1] == 0


def test_tasks_that_are_imported_apart_share_an_origin_and_an_order(costa):
    changed("a.csv", x=lambda x: x + NORTHING)
    changed("b.csv", x=lambda x: x + NORTHING + 300)
    costa(f"import lab a.csv {NAMES}")
    costa("import lab b.csv --obs-columns Speed,X --action-columns push --first-task 1")
    first, second = (log.steps.obs for log in stored())
    assert_allclose(second - first, np.tile([300, 0], (600, 1)), atol=1e-4)


def test_a_task_that_is_too_far_from_the_first_is_refused(refusal):
    changed("b.csv", x=lambda x: x + NORTHING)
    assert "b.csv: x is so far from" in refusal(f"import lab {changed('a.csv')} b.csv {NAMES}")


def test_tasks_with_other_columns_are_not_matched_by_position(costa):
    Path("b.csv").write_text(Path(changed("a.csv")).read_text().replace("speed", "heat"))
    costa(f"import lab a.csv {NAMES}")
    costa("import lab b.csv --obs-columns x,heat --action-columns push --first-task 1")
    with pytest.raises(InputError, match=r"lab_1.*has heat where the first log's has speed"):
        stored()


@pytest.mark.parametrize(
    ("changes", "flags", "cause"),
    [
        ({"x": lambda x: 1000 * x}, "", "b.csv: x varies"),
        ({"speed": np.degrees}, "", "b.csv: speed varies"),
        ({"push": lambda x: x / 10}, "--action-range -1 1", "b.csv: push varies 0.1"),
    ],
)
def test_a_task_in_other_units_is_refused(changes, flags, cause, costa, refusal):
    line = f"import lab {changed('a.csv')} {changed('b.csv', 1, **changes)} {NAMES} {flags}"
    assert cause in refusal(line)
    assert costa(f"{line} --trust-rows")[0] == 0


def test_a_task_that_may_have_another_robot_gets_a_warning_and_a_like_one_none(costa):
    changed("feet.csv", 1, x=lambda x: 3.28 * x)
    _, _, err = costa(f"import lab {changed('a.csv')} {changed('b.csv', 2)} feet.csv {NAMES}")
    [warning] = [line for line in err.splitlines() if "Warning" in line]
    assert warning.startswith("Warning: feet.csv: x varies 3.")


@pytest.mark.parametrize(
    ("push", "flags", "cause"),
    [
        (lambda x: 2500 * (x + 1), "", "which is far outside the range"),
        (lambda x: x / 1000, "", "which is a sliver of the range"),
        (lambda x: x, "--action-range -3e38 3e38", "must be finite"),
    ],
)
def test_actions_must_fit_their_range(push, flags, cause, refusal):
    assert cause in refusal(f"import lab {changed('a.csv', push=push)} {NAMES} {flags}")


def test_tasks_with_other_action_ranges_are_not_trained_as_one(costa, capfd):
    for task, top in enumerate((10, 1)):
        path = changed("a.csv", task, push=lambda x, top=top: top * (x + 1) / 2)
        costa(f"import lab {path} {NAMES} --first-task {task} --action-range 0 {top}")
    assert main(["train", "lab", "--cost-limit", "5"]) == 2
    assert "import both with one --action-range" in capfd.readouterr().err


def test_rewards_that_are_all_zero_get_a_warning(costa):
    about = json.loads(costa(f"info {changed('a.csv', reward=lambda _: 0)} {NAMES} --json")[1])
    assert about["warnings"][0].startswith("every reward is 0")
    assert about["obs_names"] == ["x", "speed"]


def test_next_observations_are_matched_by_name():
    write(flat(drive()), ("next_speed", "next_x", "episode"))

    columns = {"obs": ["x", "speed"], "action": ["push"], "next_obs": ["next_*"]}
    steps = read_dataset("a.csv", Expected(columns=columns)).steps
    assert_array_equal(steps.next_obs[:19], steps.obs[1:20])


@pytest.mark.parametrize("unit", [1e-9, 1e-5, 1e9])
def test_networks_see_the_same_in_any_unit(unit):
    obs = np.random.default_rng(0).normal(3, 1, (2, 50, 2))
    obs[..., 1] = 3
    seen = Standardizer.fit(jnp.float32(unit * obs), jnp.ones((2, 50), bool)).scale(unit * obs)
    assert_allclose(seen[..., 0], (obs[..., 0] - obs[..., 0].mean()) / obs[..., 0].std(), atol=1e-5)
    assert_allclose(seen[..., 1], 0, atol=1e-4)
