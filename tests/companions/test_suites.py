"""The companions' demos in others' simulators."""

from importlib.util import find_spec

import numpy as np
import pytest
from matplotlib.image import imread

from costa_jax.companions.continual import meta_world_demo
from tests.companions.helpers import costa

pytestmark = pytest.mark.filterwarnings("ignore:Constant", "ignore:.*DISPLAY")
needs_ogbench = pytest.mark.skipif(not find_spec("ogbench"), reason="it needs Python 3.12 or older")


@pytest.mark.slow
@needs_ogbench
def test_the_cube_can_be_lifted_only_once_the_drawer_is_open():
    from costa_jax.companions.prior_data import drawer_logs as logs

    rng = np.random.default_rng(0)
    scenes = {shut: logs.Drawer(shut) for shut in (False, True)}

    def outcomes(script):
        """The return, and how far out the drawer ends."""
        for _ in range(3):
            rewards = [row[2] for row in logs.play(scenes[script.shut], script, rng)]
            yield sum(rewards), -scenes[script.shut].data.joint("drawer_slide").qpos[0]

    assert max(earned for earned, _ in outcomes(logs.GRASP)) > 5
    assert not any(earned for earned, _ in outcomes(logs.GRASP._replace(shut=True)))
    assert max(outcomes(logs.OPEN_DRAWER)) == pytest.approx((0, 0.16), abs=0.02)
    assert min(outcomes(logs.SHUT_DRAWER)) == pytest.approx((0, 0), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("companion", "suite", "method", "measure", "rows"),
    [
        pytest.param(
            "prior-data", "manipulation", "cog", "success_new_start", 6, marks=needs_ogbench
        ),
        ("skills", "antmaze", "subword", "success", 3),
        ("continual", "meta-world", "packnet", "performance", 1),
    ],
)
def test_a_suite_that_has_not_learnt_reports_no_success(
    capsys, monkeypatch, companion, suite, method, measure, rows
):
    # Each pair of a method and a task compiles anew.
    monkeypatch.setattr(meta_world_demo, "METHODS", ["packnet"])
    monkeypatch.setattr(meta_world_demo, "TASKS", meta_world_demo.TASKS[:2])
    results = costa(capsys, f"{companion} demo --suite {suite} --preset smoke --out demo")
    by_method = {row["method"]: row for row in results["rows"]}
    assert (results["suite"], len(by_method), by_method[method][measure]) == (suite, rows, 0)
    assert imread("demo/demo.png").std() > 0
