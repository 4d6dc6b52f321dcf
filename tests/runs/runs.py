"""For tests that break a training run in the `workspace`."""

import sys
from pathlib import Path

import chex

import costa_jax
from costa_jax.train.trainer import Trainer

ARGUMENTS = ["train", "cheetah-vel-safe", "--preset", "smoke"]
TRAIN = [sys.executable, "-m", "costa_jax", *ARGUMENTS]


def assert_same_as_unbroken(out):
    chex.assert_trees_all_equal(costa_jax.load_run(out).state, costa_jax.load_run("run").state)
    assert Path(out, "metrics.jsonl").read_text() == Path("run/metrics.jsonl").read_text()


def spoil_chunk(monkeypatch, at_step, spoil):
    train_chunk = Trainer.train_chunk

    def spoilt(trainer, state, *data):
        return train_chunk(trainer, spoil(state) if state.step == at_step else state, *data)

    monkeypatch.setattr(Trainer, "train_chunk", spoilt)
