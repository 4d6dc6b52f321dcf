"""The settings that were tuned for each environment."""

import tomllib
from pathlib import Path
from typing import Any

from costa_jax.config.settings import flatten


def tuned_settings(env: str, method: str = "costa") -> dict[str, Any]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    names = dict.fromkeys(("all", env.split("-")[0], env))
    layers = [tables[name] for name in names if name in tables]
    layers += [layer.pop("methods", {}).get(method, {}) for layer in layers]
    settings = {name: value for layer in layers for name, value in flatten(layer).items()}
    return settings | {"method": method}
