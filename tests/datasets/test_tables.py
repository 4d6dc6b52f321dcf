"""Tables as programs, spreadsheets and pandas write them."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.datasets.exchange import read_dataset
from tests.road import write_spec

pytestmark = pytest.mark.usefixtures("costa")
CLEAN = """episode,obs_0,obs_1,action_0,reward,cost,terminated
0,0.125,-1.5,0.25,1200.5,0,False
0,0.375,2.25,-0.5,1.5,1,False
0,0.625,3.5,0.75,2.5,0,True
1,0.875,4.5,0.5,3.5,0.5,False
1,1.125,5.5,-0.25,4.5,0,False
"""
HEADER, *ROWS = CLEAN.splitlines()
OBS = np.array([[0.125, -1.5], [0.375, 2.25], [0.625, 3.5], [0.875, 4.5], [1.125, 5.5]])


def write(content, name="a.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def lines(*rows):
    return "\n".join(rows) + "\n"


def each_row(change):
    return lines(*(",".join(change(row.split(","))) for row in [HEADER, *ROWS]))


def with_lists(spell, separator=","):
    rows = [row.split(",") for row in ROWS]
    cells = [[x[0], spell(obs), *x[3:]] for x, obs in zip(rows, OBS, strict=True)]
    return lines(*map(separator.join, [["episode", "obs", *HEADER.split(",")[3:]], *cells]))


def to_parquet(selection, name="a.parquet", rows="true"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    duckdb.sql(f"SELECT {selection} FROM '{write(CLEAN)}' WHERE {rows}").to_parquet(name)
    return name


def assert_is_clean(path):
    steps = read_dataset(path).steps
    assert_array_equal(steps.obs, OBS)
    assert_array_equal(steps.next_obs, OBS[[1, 2, 2, 4, 4]])
    assert steps.action.tolist() == [[0.25], [-0.5], [0.75], [0.5], [-0.25]]
    assert steps.reward.tolist() == [1200.5, 1.5, 2.5, 3.5, 4.5]
    assert steps.cost.tolist() == [0, 1, 0, 0.5, 0]
    assert steps.terminated.tolist() == [0, 0, 1, 0, 0]
    assert steps.truncated.tolist() == [0, 0, 0, 0, 1]


SAVED = {
    "clean": CLEAN,
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "a code page": each_row(lambda x: [*x, "20 °C"]).encode("cp1252"),
    "a German spreadsheet": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "mixed line ends, and none last": CLEAN.replace("\n", "\r", 2).replace("\n", "\r\n", 1)[:-1],
    "capitals": CLEAN.upper(),
    "words and spaces": CLEAN.replace("obs_", "Obs ").replace(",", " , "),
    "quotes": each_row(lambda x: [f'"{cell}"' for cell in x]),
    "columns reversed": each_row(reversed),
    "blank rows": lines(HEADER, ROWS[0], "", "   ", *ROWS[1:], ",,,,,,", ""),
    "a last empty column": CLEAN.replace("\n", ",\n"),
    "a title": lines("# Exported: today", "Run 7,,,,,,", ",,,,,,", HEADER, *ROWS),
    "pandas' index": lines(f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))),
    "numpy's header": "# " + CLEAN.replace("False", "0.0e+00").replace("True", "1.0e+00"),
    "notes": each_row(lambda x: [*x, '"a ""b"",\nc"']),
    "named episodes": CLEAN.replace("\n0,", "\nwet run,").replace("\n1,", "\ndry run,"),
    "pandas' lists": with_lists(lambda x: f'"{x.tolist()}"'),
    "pandas' arrays": with_lists(lambda x: f'"{x}"'.replace(" ", "\n ", 1)),
    "pandas' lists of scalars": with_lists(lambda x: f'"{list(x)}"'),
    "tuples between tabs": with_lists(lambda x: str(tuple(x.tolist())), "\t"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_table_reads_as_the_clean_one(name):
    assert_is_clean(write(SAVED[name]))


def test_a_files_name_is_no_pattern():
    write(CLEAN.replace("0.125", "7"), "it's/a1.CSV")
    assert_is_clean(write(CLEAN, "it's/a[1].CSV"))
    to_parquet("*", "b1.parquet", "episode = 0")
    assert_is_clean(to_parquet("*", "b[1].parquet"))


@pytest.mark.parametrize("obs", ["[obs_0, obs_1]::FLOAT[2]", "[[obs_0], [obs_1]]"])
def test_parquet_with_lists(obs):
    assert_is_clean(to_parquet(f"* EXCLUDE (obs_0, obs_1), {obs} AS Obs, now() AS time"))


def test_a_folder_as_lerobot_keeps_it_is_one_dataset():
    columns = """episode AS episode_index, [obs_0, obs_1] AS "observation.state", cost, terminated,
        [action_0] AS action, reward AS "next.reward", {'path': 'x'} AS "observation.images.top" """
    for episode, number in enumerate((9, 10)):
        to_parquet(columns, f"set/data/chunk-000/file-{number}.parquet", f"episode = {episode}")
    to_parquet("1 AS task_index", "set/meta/tasks.parquet")
    write("{}", "set/meta/info.json")
    assert_is_clean("set")


def test_files_without_marks_in_a_folder_are_episodes():
    header, *rows = (row.partition(",")[2] for row in [HEADER, *ROWS])
    write(lines(header, *rows[:3]), "runs/1.csv")
    write(lines(header, *rows[3:]), "runs/2.csv")
    assert_is_clean("runs")


def test_flags_name_the_columns(costa):
    write(CLEAN.replace(HEADER, "Trial,Pos X,pos y,u,gain,hit,fell"))
    flags = "--episode-columns trial --action-columns u --reward-column gain --cost-columns hit"
    for index, obs in enumerate(("pos_x,pos_y", "pos*")):
        line = f"import lab a.csv {flags} --terminated-column fell --first-task {index}"
        assert costa(f"{line} --obs-columns {obs}")[0] == 0
        assert_is_clean(f"data/lab_{index}")
    assert read_dataset("data/lab_1").provenance["columns"]["obs"] == ["Pos X", "pos y"]


def test_numbered_columns_go_by_their_numbers():
    names = sorted(f"obs_{x}" for x in range(1, 12))
    write(
        lines(
            ",".join([*names, "action,reward,cost,done"]), ",".join(x[4:] for x in names) + ",0" * 4
        )
    )
    assert read_dataset("a.csv").steps.obs.tolist() == [list(range(1, 12))]


def test_a_pattern_cannot_swap_columns_between_tasks(costa):
    write(CLEAN)
    write(SAVED["columns reversed"], "b.csv")
    assert costa("import lab a.csv b.csv --obs-columns obs*")[0] == 0
    assert_is_clean("data/lab_1")


def test_mixed_rows_are_put_in_order_with_their_supplied_costs(costa, refusal):
    order = [2, 4, 0, 3, 1]
    write(lines(f"{HEADER},t", *(f"{ROWS[x]},{x}" for x in order)))
    np.save("costs.npy", np.array([0, 1, 0, 0.5, 0])[order])
    assert "an earlier episode comes back in row 4" in refusal("info a.csv")
    assert costa("import lab a.csv --step-column t --costs costs.npy")[0] == 0
    assert_is_clean("data/lab_0")


def test_a_task_column_splits_a_table(costa, refusal):
    other = [f"{row.replace('0.5', '0.25')},wall 9" for row in ROWS]
    write(lines(f"{HEADER},Task", *other[:2], *(f"{row},wall 10" for row in ROWS), *other[2:]))
    status, out, err = costa("import lab a.csv --json")
    assert status == 0
    assert "a.csv (task wall 10) is task 1" in err
    assert [x["mean_cost"] for x in json.loads(out)["datasets"]] == [0.625, 0.75]
    assert_is_clean("data/lab_1")
    assert "several tasks" in refusal("export a.csv a.npz")


def test_each_action_can_have_its_own_range(costa, refusal):
    write(CLEAN)
    line = "import lab a.csv --action-columns action_0,obs_1 --obs-columns obs_0 --action-range"
    assert "has 2 actions" in refusal(f"{line} -1,-2,-3 1")
    assert costa(f"{line} -1,-1.5 1,5.5")[0] == 0
    assert_allclose(read_dataset("data/lab_0").steps.action[[0, -1]], [[0.25, -1], [-0.25, 1]])


@pytest.mark.usefixtures("simulators")
def test_a_simulator_gives_its_logs_their_range_and_their_limit(costa):
    write(lines("episode,obs,action,reward,cost", "0,[1 0 0 0],[3 -30],0,9"))
    _, _, err = costa(f"import {write_spec('.')} a.csv")
    assert "no episode is within the cost limit of 2" in err
    assert read_dataset("data").steps.action.tolist() == [[0.5, -1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows of data"),
        (HEADER, "no rows of data"),
        (CLEAN.replace("2.25", "#DIV/0!"), "obs_1 is '#DIV/0!' in row 3, not a finite number"),
        (CLEAN.replace("2.25", "1e39"), "obs_1 is '1e39' in row 3"),
        (CLEAN.replace("-1.5", "(1.5)"), "obs_1 is '(1.5)' in row 2"),
        (CLEAN.replace("1.5,1,", "1.5,,"), "cost is empty in row 3"),
        (CLEAN.replace("1.5,1,", "1.5,-1,"), "cost is negative in row 3"),
        (CLEAN.replace("\n1,0.875", "\n,0.875"), "episode is empty in row 5"),
        (CLEAN[:-13], "reward is empty in row 6"),
        (CLEAN.replace("1200.5", '"1,200"'), "both commas, as in row 2, and points"),
        (CLEAN.replace("1200.5", "1,200.5"), "row 2 has more cells than the header"),
        (CLEAN.replace(",cost", ",hit"), "missing field cost, among episode, obs_0"),
        (CLEAN.replace("obs_1", "obs_2"), "it has obs_2, but no obs_1"),
        (CLEAN.replace("terminated", "Cost"), "cost would take cost twice"),
        (CLEAN.replace("episode", "run"), "--horizon N, or --done-column terminated"),
        (with_lists(lambda x: str(x[x > 0])), "obs has 2 numbers in row 3, but 1 in row 2"),
        (with_lists(lambda x: "[1. ... 2.]"), "obs is '[1. ... 2.]' in row 2"),
    ],
)
def test_a_faulty_table_is_refused_with_the_place(content, cause, refusal):
    assert cause in refusal(f"info {write(content)}")


def test_a_long_row_far_down_is_not_cut_to_fit(refusal):
    write(lines(HEADER, *[ROWS[0]] * 25_000, "0,1,2,3,4,5,0,7,8,9"))
    assert "25002; look there for too many cells" in refusal("info a.csv")


def test_a_parquet_file_cut_short_or_too_large_is_refused(refusal, monkeypatch):
    write(Path(to_parquet("*")).read_bytes()[:-9], "b.parquet")
    assert "b.parquet" in refusal("info b.parquet")
    monkeypatch.setattr("costa_jax.datasets.fields.MOST_GIB", 1e-7)
    assert "it has 5 rows of 6 numbers" in refusal("info a.parquet")


def test_python_takes_the_same_names():
    write(CLEAN.replace("reward", "gain"))
    assert costa_jax.describe_dataset("a.csv", columns={"reward": "gain"})["mean_return"] == 606.25
    with pytest.raises(costa_jax.InputError, match="no field 'rewards'"):
        costa_jax.describe_dataset("a.csv", columns={"rewards": "gain"})
