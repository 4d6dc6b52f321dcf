"""The companions learn as a release's did, and its stored runs resume."""

import json
from pathlib import Path

import chex
import pytest

from tests.companions import release

PINNED = Path(__file__).parents[1] / "fixtures/release-18a54dc/companions.json"


@pytest.mark.slow
@pytest.mark.parametrize("name", release.TRAININGS)
def test_a_companion_has_the_metrics_that_it_had(name):
    then = json.loads(PINNED.read_text())[name]
    # Where tanh saturates, rounding alone moves a log-probability this much.
    chex.assert_trees_all_close(release.metrics_of(name), then, rtol=5e-3, atol=1e-4)
