"""Programs written against a release keep working, and get the results that they got."""

import json
from pathlib import Path

import chex
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.config.settings import flatten
from costa_jax.datasets.exchange import Reading
from tests import release

PINNED = Path(__file__).parent / "fixtures/release-18a54dc"


def pinned(name):
    return json.loads((PINNED / f"{name}.json").read_text())


def slow_but_first(names):
    first, *others = names
    return [first, *(pytest.param(name, marks=pytest.mark.slow) for name in others)]


def test_every_call_that_a_release_took_is_still_taken():
    now = release.signatures()
    for name, then in pinned("interface")["signatures"].items():
        in_order = [x for x in then if x[1].startswith("POSITIONAL")]
        assert now[name][: len(in_order)] == in_order, name
        passed_on = Reading._fields if now[name][-1:] == [["reading", "VAR_KEYWORD", False]] else ()
        assert all(x in now[name] or x[0] in passed_on for x in then), name
        added = [x for x in now[name] if x not in then]
        assert all(default or kind.startswith("VAR") for _, kind, default in added), name


def test_every_flag_is_still_there():
    now = release.flags()
    for command, then in pinned("interface")["flags"].items():
        assert then.items() - now[command].items() == set(), command


def test_every_setting_keeps_its_published_value():
    now = flatten(json.loads(json.dumps(release.settings())))
    then = flatten(pinned("interface")["settings"])
    # These were never published, but tuned for this environment. It now has the defaults.
    weights = {"reward": 1, "cost": 2, "episode_return": 4, "episode_cost": 1.5}
    then |= {"adapt.boldness": 0} | {f"in_sample.{x}_weight": weights[x] for x in weights}
    then["adapt.cutoff"] = None  # Unset, it is the published 30.
    assert {name: now[name] for name in then} == then


@pytest.mark.parametrize("name", release.TASKS)
def test_each_task_pays_and_charges_as_it_did(name):
    now = release.steps_of(name)
    for part, then in pinned("steps")[name].items():
        if part == "first" and name.startswith("ant"):  # Its quaternion was not of length 1.
            then = np.r_[then[0], then[1:5] / np.linalg.norm(then[1:5]), then[5:]]
        assert_allclose(now[part], then, rtol=1e-4, atol=1e-4, err_msg=part)


@pytest.mark.parametrize("name", slow_but_first(release.TRAININGS))
def test_training_has_the_losses_that_it_had(name):
    then = pinned("losses")[name]
    if release.TRAININGS[name].get("learner") != "cpq":  # Nothing else reads the CVAEs.
        then = [{x: row[x] for x in row if not x.startswith("cvae/")} for row in then]
    chex.assert_trees_all_close(release.losses_of(name), then, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", slow_but_first(release.RULES))
def test_a_stored_run_adapts_as_it_did(name):
    chex.assert_trees_all_close(
        release.adaptation_by(name), pinned("adaptations")[name], rtol=1e-2, atol=1e-2
    )
