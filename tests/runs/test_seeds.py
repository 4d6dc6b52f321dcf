import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from costa_jax import load_run, train_offline, train_seeds
from costa_jax.cli import main
from costa_jax.config.settings import override
from tests.toys import assert_same_to_rounding


@pytest.mark.slow
def test_each_seed_of_a_stack_is_the_run_that_it_would_be_alone(smoke_config, workspace):
    config = override(smoke_config, {"loop.seeds_at_once": 2})
    runs = train_seeds(config, 4, out="four")
    assert [(run.path.name, run.config.seed) for run in runs] == [(f"seed{k}", k) for k in range(4)]
    assert_same_to_rounding(load_run("four/seed0"), load_run("run"))
    alone = train_offline(override(smoke_config, {"seed": 2}), out="alone")
    assert_same_to_rounding(load_run("four/seed2"), alone)
    assert len({np.asarray(run.state.offline_contexts).tobytes() for run in runs}) == 4


@pytest.mark.slow
def test_seeds_at_different_steps_resume_and_each_gets_its_results(workspace, capsys):
    shutil.copytree("run", "two/seed0")
    shutil.rmtree("two/seed0/checkpoints/40")
    assert main(["run", "cheetah-vel-safe", "--out", "two", "--seeds", "2"]) == 0
    assert_same_to_rounding(load_run("two/seed0"), load_run("run"))
    results = [json.loads(Path(f"two/seed{k}/results.json").read_text()) for k in range(2)]
    assert [(each["seed"], each["step"]) for each in results] == [(0, 40), (1, 40)]
    capsys.readouterr()
    assert main(["adapt", "two/seed1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == results[1]


def test_a_seed_that_contradicts_the_job_stops_all_before_any_starts(smoke_config, workspace):
    shutil.copytree("run", "two/seed1")
    with pytest.raises(ValueError, match="two/seed1 has seed = 0, not 1"):
        train_seeds(smoke_config, 2, out="two")
    assert not Path("two/seed0").exists()
