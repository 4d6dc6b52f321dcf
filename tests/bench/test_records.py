"""The benchmarks' records, and the command that makes them."""

import json
import re

import measure
import numpy as np
import pytest
import records
from tables.cells import interval


def test_every_record_names_a_commit_and_has_a_script_that_makes_it_again():
    planned = [x.path for x in measure.every_measurement()]
    assert len(set(planned)) == len(planned)
    assert [x for x in planned if not x.exists()] == []  # A table would silently lose that seed.
    for path in records.RECORDS.rglob("*.json"):
        assert re.fullmatch("[0-9a-f]{7,}", json.loads(path.read_bytes())["commit"]), path
        assert path in planned or path.name.startswith(("speed-", "job-", "compiled-")), path


def test_a_record_is_measured_once_and_a_failure_leaves_none(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RECORDS", tmp_path)
    answers = [7]
    once = records.Measurement("group/once", answers.pop)
    assert (once.figures(), once.figures()) == (7, 7)
    failing = once._replace(name="group/failing")
    with pytest.raises(IndexError):
        failing.figures()
    assert not failing.path.exists()


def test_an_interval_holds_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(0).normal(size=(1000, 3))
    mean, half = np.array([interval(x, ".4f").split(" ± ") for x in samples], float).T
    assert np.mean(abs(mean) <= half) == pytest.approx(0.95, abs=0.02)
