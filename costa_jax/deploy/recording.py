"""The steps that an adapter has met, as a dataset.

An exported adapter holds a copy of this file, so it needs only NumPy and Python 3.10.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.deploy.saved import write_arrays

_NOTED = "action_range", "action_choices", "action_names", "obs_names", "obs_columns", "cost_window"


class Recording:
    def __init__(self, about: Mapping[str, Any]) -> None:
        self._about = about
        self._steps: list[dict[str, Any]] = []

    def add(self, step: Mapping[str, Any], follows: bool) -> None:
        """A step that `follows` the last one had no unobserved step before it."""
        if self._steps and not follows:
            self._steps[-1]["truncated"] = ~self._steps[-1]["terminated"]
        self._steps.append(dict(step))

    def write(self, path: Path, error: type[ValueError]) -> None:
        """Write the steps so far, and forget them."""
        if not self._steps:
            raise error("no step has been recorded since the last log")
        if path.suffix != ".npz" or path.exists():
            raise error(f"a log needs a new file that ends in .npz, not {path}")
        about = self._about
        arrays = {name: np.array([x[name] for x in self._steps]) for name in self._steps[0]}
        if origin := about.get("obs_origin"):
            arrays |= {name: arrays[name] + np.array(origin) for name in ("obs", "next_obs")}
        provenance = {name: about[name] for name in _NOTED if about.get(name)} | {"rows": "trusted"}
        if names := sorted(about.get("cost_limits", ())):
            provenance["cost_names"] = names
        arrays["terminal"] = arrays["terminated"] | arrays["truncated"]
        write_arrays(path, arrays | {"format_version": 1, "provenance": json.dumps(provenance)})
        self._steps.clear()
