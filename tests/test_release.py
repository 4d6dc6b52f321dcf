"""A program that follows the last release's manual keeps working."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.cli import _parser
from costa_jax.config.settings import flatten
from costa_jax.datasets.exchange import Reading
from tests import release
from tests.manual import commands, run_blocks

PINNED = Path(__file__).parent / "fixtures/release-a41815d"
MANUAL = json.loads((PINNED / "manual.json").read_text())


def test_every_call_that_it_shows_is_still_taken():
    now = release.signatures()
    now["PhysicsState.index"] = []  # It was a tuple, as the changelog says.
    for name, then in MANUAL["signatures"].items():
        passed_on = Reading._fields if ["reading", "VAR_KEYWORD", None] in now[name] else ()
        kept = [x for x in then if x[0] not in passed_on]
        assert [x for x in now[name] if x in kept] == kept, name


def test_every_flag_is_still_there_and_every_command_parses():
    now = release.flags()
    for command, then in MANUAL["flags"].items():
        assert then.items() - now[command].items() == set(), command
    blocks = [x for page in MANUAL["examples"].values() for kind, x in page if kind == "sh"]
    lines = [words for block in blocks for words in commands(block)]
    assert len(lines) > 30
    parser = _parser()
    assert [parser.parse_args(words).command for words in lines] == [words[0] for words in lines]


def test_every_setting_keeps_its_published_value():
    now = flatten(json.loads(json.dumps(release.settings())))
    then = flatten(MANUAL["settings"]) | {"adapt.cutoff": None}  # Unset, it is the published 30.
    then["cpq.ood_term"] = False  # In the original it has no effect.
    # As many updates, rows and episodes as the original has. See `tests/config/test_settings.py`.
    then |= {"policy.steps": 150_000, "policy.batch_size": 342, "cpq.lagrangian_delay": 15_000}
    then["collect.kept_episodes"] = 4000
    assert {name: now[name] for name in then} == then


@pytest.mark.slow
def test_its_python_examples_run(workspace):
    names = run_blocks(MANUAL["examples"]["python.md"])
    assert [task["task"] for task in names["results"]["tasks"]] == [3, 4, 5]
    assert names["adapter"].done


@pytest.mark.parametrize("name", release.TASKS)
def test_each_task_pays_and_charges_as_it_did(name):
    now = release.steps_of(name)
    for part, then in json.loads((PINNED / "steps.json").read_text())[name].items():
        if part == "first" and name.startswith("ant"):  # Its quaternion was not of length 1.
            then = np.r_[then[0], then[1:5] / np.linalg.norm(then[1:5]), then[5:]]
        assert_allclose(now[part], then, rtol=1e-4, atol=1e-4, err_msg=part)
