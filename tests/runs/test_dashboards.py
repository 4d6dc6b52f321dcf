import json
import shutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest import mock

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from costa_jax.cli import main
from tests.runs.runs import ARGUMENTS


@pytest.mark.slow
def test_each_gets_every_step_once_however_often_the_run_resumes(workspace, monkeypatch):
    wandb = mock.MagicMock(__spec__=ModuleSpec("wandb", None))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    for _ in range(2):
        shutil.rmtree("run/checkpoints/40")
        wandb.reset_mock()
        assert main([*ARGUMENTS, "--out", "run", "--loop.tensorboard", "--loop.wandb"]) == 0

    rows = list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    logged = wandb.init.return_value.log.call_args_list
    assert [{"step": call.kwargs["step"], **call.args[0]} for call in logged] == rows
    events = EventAccumulator("run/tensorboard").Reload().Tensors("policy/actor_loss")
    assert [(x.step, make_ndarray(x.tensor_proto)) for x in events] == [
        (row["step"], pytest.approx(row["policy/actor_loss"])) for row in rows[2:]
    ]


def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert main([*ARGUMENTS, "--out", str(tmp_path / "run"), "--loop.wandb"]) == 2
    assert "pip install '.[wandb]'" in capsys.readouterr().err
