"""Files as other programs write them."""

import json
import lzma
import re
from pathlib import Path

import duckdb
import gymnasium
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.datasets.exchange import Reading, read_dataset
from tests.datasets.logs import COLUMNS, NAMES, assert_holds, drive, flat, write

pytestmark = pytest.mark.usefixtures("costa")
LOG = drive(falls=True)
ROWS = flat(LOG)
KEYS = ["episode", "x", "speed", "push", "reward", "cost", "terminated"]
TABLE = np.array([[row[key] for key in KEYS] for row in ROWS], float)
FAST = "def cost(log):\n    return log['reward'] > 1\n"


def read(path, **reading):
    [log] = Reading(**{"columns": COLUMNS} | reading).tasks(path).values()
    return log


def script(text):
    Path("f.py").write_text(text)
    return "f.py"


def arrays(rows, *keys):
    return np.array([[row[key] for key in keys] for row in rows])


def dump_as_d3rlpy(observe):
    """In the layout of its `dataset/io.py`."""
    episodes = [
        {"observations": observe(rows), "actions": arrays(rows, "push")}
        | {"rewards": arrays(rows, "reward"), "terminated": rows[-1]["terminated"]}
        for rows in LOG
    ]
    with h5py.File("a.h5", "w") as file:
        file.update({"columns": list(episodes[0]), "num_episodes": len(LOG), "version": "2.1"})
        for number, episode in enumerate(episodes):
            for key, value in episode.items():
                parts = dict(enumerate(value)) if isinstance(value, list) else {None: value}
                for part, array in parts.items():
                    file[f"{key}_{number}" + f"_{part}" * (part is not None)] = array
    return "a.h5"


@pytest.mark.parametrize(
    "observe", [lambda x: arrays(x, "x", "speed"), lambda x: [arrays(x, "x"), arrays(x, "speed")]]
)
def test_d3rlpys_dump(observe):
    assert_holds(
        read(
            dump_as_d3rlpy(observe), columns={}, functions=script(FAST.replace("reward", "rewards"))
        ).steps,
        LOG,
    )


def test_d3rlpys_first_format():
    ends = {"terminals": TABLE[:, 6], "episode_terminals": np.diff(TABLE[:, 0], append=-1) != 0}
    with h5py.File("a.h5", "w") as file:
        file.update({"observations": TABLE[:, 1:3], "actions": TABLE[:, 3], "rewards": TABLE[:, 4]})
        file.update(ends | {"discrete_action": False, "version": "1.0"})
    assert_holds(read("a.h5", columns={}, costs=TABLE[:, 5]).steps, LOG)


def test_robomimic_keeps_the_steps_after_success_and_their_costs():
    log = drive()
    with h5py.File("a.hdf5", "w") as file:
        file["mask/train"] = [b"demo_0"]
        for number, rows in enumerate(log):
            success = np.isin(np.arange(len(rows)), [11, 15, 16, 17, 18, 19])
            demo = {"actions": arrays(rows, "push"), "rewards": arrays(rows, "reward")[:, 0]}
            demo |= {"dones": success.astype(int), "states": np.zeros((len(rows), 9))}
            for group, prefix in {"obs": "", "next_obs": "next_"}.items():
                demo |= {f"{group}/{x}": arrays(rows, prefix + x) for x in ("x", "speed")}
                demo[f"{group}/image"] = np.zeros((len(rows), 4, 4, 3), np.uint8)
            file.update({f"data/demo_{number}/{key}": x for key, x in demo.items()})
    fast = script("def cost(log):\n    return log.next['speed'] > 1\n")
    found = read("a.hdf5", columns={"obs": ["x", "speed"]}, functions=fast)
    assert_holds(found.steps, log)
    assert found.layout.obs_names == ["x", "speed"]


def write_lerobot(task="0", done="step >= 18"):
    write(flat(drive()), ("episode", "step"))
    Path("set/data/chunk-000").mkdir(parents=True)
    Path("set/meta").mkdir()
    duckdb.sql(f"""SELECT [x, speed]::FLOAT[] AS "observation.state", [push]::FLOAT[] AS action,
        episode AS episode_index, step AS frame_index, (step / 10)::FLOAT AS timestamp, cost,
        reward AS "next.reward", {done} AS "next.done", {task} AS task_index
        FROM 'a.csv'""").to_parquet("set/data/chunk-000/file-000.parquet")
    names = {"observation.state": {"motors": ["x", "speed"]}, "action": ["push"], "index": None}
    features = {key: {"names": own} for key, own in names.items()}
    Path("set/meta/info.json").write_text(json.dumps({"features": features}))
    return "set"


def test_lerobot_with_done_on_two_frames_its_names_and_its_tasks():
    first, second = Reading().tasks(write_lerobot("episode % 2")).values()
    assert_holds(first.steps, drive()[::2])
    assert_holds(second.steps, drive()[1::2])
    assert first.layout[:3] == (["x", "speed"], ["push"], ["observation.state"])


def test_a_task_that_changes_within_an_episode_must_not_split_its_cost(costa, refusal):
    write_lerobot("(step > 9)::INT")
    assert "task_index changes within an episode, in row 10 of data" in refusal("info set")
    assert json.loads(costa("info set --task-column none --json")[1])["episodes"] == 12


def test_padding_after_done_is_still_refused(refusal):
    rows = flat([[*rows, *[rows[-1] | {"x": 0, "speed": 0}] * 3] for rows in LOG])
    padded = [row | {"done": row["terminated"] or row["truncated"]} for row in rows]
    assert "still set" in refusal(f"info {write(padded, ('episode', 'done'))} {NAMES}")


@pytest.mark.parametrize(
    "options",
    [{}, {"fmt": "%18.12f"}, {"comments": ""}, {"delimiter": "\t"}, {"title": "Our actions\n"}],
)
@pytest.mark.parametrize("name", ["a.txt", "a.csv.gz"])
def test_numpys_savetxt(options, name):
    options = dict(options)
    header = options.pop("title", "") + options.get("delimiter", " ").join(KEYS)
    np.savetxt(name, TABLE, header=header, **options)
    assert_holds(read(name).steps, LOG)


@pytest.mark.parametrize(
    ("separator", "decimal", "corner"),
    [("\t", ".", None), (" ", ".", None), (";", ",", '""'), (",", ".", '""'), (";", ".", None)],
)
def test_r_quotes_its_header_and_names_its_rows(separator, decimal, corner):
    """`write.table` gives the rows' names no header, and `write.csv` and `write.csv2` a blank."""
    header = [corner] * bool(corner) + [f'"{key}"' for key in [*KEYS, "a note"]]
    rows = [
        [
            f'"{at + 1}"',
            *(str(x).replace(".", decimal) for x in row[:-1]),
            "TRUE" if row[-1] else "FALSE",
            '"dry, warm; calm"',
        ]
        for at, row in enumerate(TABLE)
    ]
    Path("a.txt").write_text("".join(separator.join(row) + "\n" for row in [header, *rows]))
    assert_holds(read("a.txt").steps, LOG)


def test_lists_between_tabs():
    rows = [row | {"obs": [row["x"], row["speed"]], "action": [row["push"]]} for row in ROWS]
    text = Path(write(rows, ("episode", "terminated", "obs", "action"), "a.tsv", "\t")).read_bytes()
    Path("a.tsv.xz").write_bytes(lzma.compress(text))
    assert_holds(read("a.tsv.xz", columns={}).steps, LOG)


@pytest.mark.parametrize(
    "spell",
    [
        "2024-03-01T10:00:{:06.3f}Z".format,
        "2024-03-01 10:00:{:06.3f}+02:00".format,
        "10:00:{:06.3f}".format,
        "01.03.2024 10:00:{:06.3f}".format,
        lambda seconds: 1_709_287_200 * 10**9 + round(seconds * 10**9),
    ],
)
@pytest.mark.parametrize("columns", [{}, {"step": "timestamp"}])
def test_times_as_timestamps(spell, columns):
    rows = [row | {"timestamp": spell(at / 10)} for at, row in enumerate(ROWS)]
    path = write(rows[::-1], ("timestamp", "episode", "terminated"))
    assert_holds(read(path, columns=COLUMNS | columns).steps, LOG)


def test_parquets_own_timestamps_and_partitions():
    write(ROWS, ("episode", "step", "terminated"))
    duckdb.sql("""COPY (SELECT * EXCLUDE step, ['dry', 'wet'][episode % 2 + 1] AS task,
        TIMESTAMP '2024-03-01' + to_seconds(100 * episode + step) AS timestamp
        FROM 'a.csv' ORDER BY timestamp DESC) TO 'set' (FORMAT parquet, PARTITION_BY task)""")
    logs = Reading(columns=COLUMNS).tasks("set")
    assert_holds(logs["set (task wet)"].steps, LOG[1::2])


def test_a_folder_says_what_it_leaves_out_and_what_it_joins(costa):
    write(flat(LOG[:6]), name="set/dry/a.csv")
    write(flat(LOG[6:]), name="set/wet/a.csv")
    Path("set/more.xlsx").touch()
    status, _, err = costa(f"info set {NAMES}")
    assert status == 0
    assert "only its tables are read, and not more.xlsx" in err
    assert "tables of 2 folders are read as one dataset" in err


@pytest.mark.parametrize(
    ("separator", "cells", "decimal", "costs"),
    [
        (",", ['"1,200"', "0"], ".", [1200, 0]),
        (",", ['"1,200"', "0"], ",", [1.2, 0]),
        (";", ["1.200", "3"], ",", [1200, 3]),
        (",", ['"1,200,300.5"', "0.25"], ".", [1200300.5, 0.25]),
        (";", ["1.200,5", "0,25"], ",", [1200.5, 0.25]),
    ],
)
def test_a_number_with_two_readings_needs_a_flag(separator, cells, decimal, costs, costa, refusal):
    rows = [
        ["episode", "obs", "action", "reward", "cost"],
        *(["0", "1", "0", "1", x] for x in cells),
    ]
    Path("a.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    assert "--decimal . or --decimal ," in refusal("info a.csv")
    assert costa(f"import lab a.csv --decimal {decimal}")[0] == 0
    assert_allclose(read_dataset("data").steps.cost, costs)


def test_a_flag_does_not_make_any_mark_a_separator_of_thousands(refusal):
    Path("a.csv").write_text('episode,obs,action,reward,cost\n0,1,0,1,"1,5"\n')
    assert "cost is '1,5' in row 2" in refusal("info a.csv --decimal .")


def test_another_separator_is_given_by_its_flag():
    assert_holds(read(write(ROWS, separator="~"), separator="~").steps, LOG)


class Toll(gymnasium.Wrapper):
    """Like most environments, it tells a cost after a step, and none after a reset."""

    def step(self, action):
        return *self.env.step(action)[:4], {"cost": float(action[0] > 0), "other": "text"}


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_the_manuals_minari_recipe():
    page = (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8")
    names = {"env": Toll(gymnasium.make("Pendulum-v1", max_episode_steps=3))}
    exec(re.search(r"```py\n(import minari.*?)```", page, re.DOTALL)[1], names)
    env = names["env"]
    env.reset(seed=0)
    for action in np.float32([[1], [-1], [1]]):
        env.step(action)
    env.create_dataset("swing-v0")
    assert_array_equal(read_dataset("swing-v0").steps.cost, [1, 0, 1])
