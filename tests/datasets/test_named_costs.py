"""Several costs keep their names and their numbers through every format."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from costa_jax import InputError
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.expected import Expected
from costa_jax.simulators.logs import read_logs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
TABLE = """episode,obs,action,reward,Cost_wear,cost_heat,cost_sum
0,1,0,1,0,5,5
0,2,0,1,1,0,1
1,3,0,1,0,30,30
2,4,0,1,2,0,2
"""
HEAT_AND_WEAR = [[5, 0], [0, 1], [30, 0], [0, 2]]


@pytest.fixture(autouse=True)
def table(costa):
    Path("a.csv").write_text(TABLE)


@pytest.mark.parametrize("out", ["b.npz", "b.hdf5", "b-v0 --format minari"])
def test_a_round_trip(out, costa):
    assert costa(f"export a.csv {out}")[0] == 0
    assert costa(f"import lab {out.split()[0]}")[0] == 0
    log = read_dataset("data")
    assert log.cost_names == ["heat", "wear"]
    assert_array_equal(log.steps.cost, HEAT_AND_WEAR)


def test_an_episode_is_safe_only_within_every_limit(costa, refusal):
    figures = json.loads(costa("info a.csv --cost-limits wear=1,heat=20 --json")[1])
    assert figures["mean_costs"] == pytest.approx({"heat": 35 / 3, "wear": 1})
    assert figures["safe_fraction"] == 1 / 3
    assert costa("info a.csv")[1].splitlines()[-1].split()[-2:] == ["11.7", "1.0"]
    assert "set --cost-limits heat=LIMIT,wear=LIMIT" in refusal("info a.csv --cost-limit 9")
    assert "has one cost" in refusal("info a.csv --cost-columns cost_sum --cost-limits a=1,b=1")
    assert costa("plot a.csv --cost-limits wear=1,heat=20")[0] == 0


def test_columns_without_names_take_the_users(costa, refusal):
    np.save("costs.npy", np.flip(HEAT_AND_WEAR, axis=1))
    assert list(json.loads(costa("info a.csv --costs costs.npy --json")[1])["mean_costs"]) == [
        "0",
        "1",
    ]
    assert "must give 2" in refusal("info a.csv --costs costs.npy --cost-names a,b,c")
    assert costa("import lab a.csv --costs costs.npy --cost-names wear,heat")[0] == 0
    assert_array_equal(read_dataset("data").steps.cost, HEAT_AND_WEAR)


def test_an_environments_names_choose_the_parts_over_their_sum():
    Path("a.csv").write_text(TABLE.replace("cost_sum", "cost"))
    assert read_dataset("a.csv").steps.cost.tolist() == [5, 1, 30, 2]
    log = read_dataset("a.csv", Expected(cost_names=("Wear", "heat")))
    assert log.named_costs["Wear"].tolist() == [0, 1, 0, 2]
    assert read_dataset("a.csv", Expected(labels=())).cost_names == []


def test_tasks_with_other_costs_are_not_trained_together(costa, refusal):
    Path("b.csv").write_text(TABLE.replace("heat", "noise"))
    assert "must have the costs heat, wear" in refusal("import lab a.csv b.csv")
    for task, name in enumerate("ab"):
        costa(f"import lab {name}.csv --first-task {task}")
    with pytest.raises(InputError, match="has the costs noise, wear"):
        read_logs(sorted(Path("data").glob("*/*.npz")), "lab")
