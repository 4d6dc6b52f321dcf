"""In older datasets and runs, an action is the control itself wherever that is not clamped.

Today it spans any `ctrlrange`. Where that makes a difference, a new dataset is marked.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from costa_jax.envs_mjx.family import Family

_MARK = "spans_ctrlrange"


def marks(family: Family) -> dict[str, bool]:
    """For the provenance of a new dataset."""
    return {} if np.array_equal(older_range(family), family.action_range) else {_MARK: True}


def logged_range(family: Family, provenance: Mapping[str, Any]) -> np.ndarray:
    return family.action_range if provenance.get(_MARK) else older_range(family)


def older_range(family: Family) -> np.ndarray:
    robot = family.robot
    kept = robot.model.actuator_ctrllimited | (robot.action_scale is not None)
    return np.where(kept, family.action_range, [[-1], [1]])
