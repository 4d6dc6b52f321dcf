"""Collection, adaptation and evaluation on simulated devices, against one device."""

import json
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest

from costa_jax.datasets.fields import Expected
from costa_jax.datasets.storage import read_log
from tests.runs.test_devices_and_hosts import with_devices

# The rover touches nothing, so rounding does not grow as it would in a gait.
ROVER = str(Path(__file__).parents[1] / "examples/rover.py")

# It also notes how many robots the C engine is handed at a time.
COSTA = """
import sys
from costa_jax.cli import main
from costa_jax.envs_mjx.physics.native import NativePhysics

sizes, batch = set(), NativePhysics._batch
NativePhysics._batch = lambda self, size, *more: sizes.add(size) or batch(self, size, *more)
status = main(sys.argv[1:])
print(sorted(sizes), file=sys.stderr)
sys.exit(status)
"""


def costa(devices, line, folder):
    ended = subprocess.run(
        [sys.executable, "-c", COSTA, *(ROVER if x == "rover" else x for x in line.split())],
        env=with_devices(devices),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout, json.loads(ended.stderr.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_devices_share_the_collection_and_store_the_same(backend, tmp_path):
    line = f"collect rover --preset smoke --backend {backend} --collect.steps 1200"
    line += " --collect.episodes-per-iteration 5 --data"
    sizes = [costa(devices, f"{line} on-{devices}", tmp_path)[1] for devices in (1, 3)]
    assert sizes == ([[2 * 5], [2 * 2]] if backend == "native" else [[], []])
    one, three = (
        [read_log(path, Expected()).steps for path in sorted(tmp_path.glob(f"on-{x}/*/*.npz"))]
        for x in (1, 3)
    )
    assert len(one) == 2
    chex.assert_trees_all_close(one, three, atol=1e-3)


@pytest.mark.slow
def test_devices_share_adaptation_and_evaluation_and_report_the_same(tmp_path):
    costa(4, "run rover --preset smoke --out run", tmp_path)
    for line in [
        "adapt run --trials 7 --episodes 7 --backend native",
        "adapt run --trials 7 --episodes 7 --backend mjx",
        "eval run --episodes 7 --backend native",
    ]:
        (one, whole), (four, shares) = (
            costa(x, f"{line} --env rover --json", tmp_path) for x in (1, 4)
        )
        assert (whole, shares) == (([14], [4]) if "native" in line else ([], []))
        for ours, theirs in zip(*(json.loads(x)["tasks"] for x in (one, four)), strict=True):
            for name in ("return", "cost", "adaptation_cost", "adaptation_episodes"):
                assert np.isclose(ours.get(name, 0), theirs.get(name, 0), atol=1e-3)
