"""Fine-tuning, EWC and PackNet on three of Meta-World's tasks, one after another."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from costa_jax.companions.continual.demo import METHODS
from costa_jax.companions.continual.report import draw_groups, read_groups
from costa_jax.companions.continual.run import train_continual
from costa_jax.companions.worlds import META_WORLD

# In their order in CW10.
TASKS = [META_WORLD + name for name in ("faucet-close", "handle-press-side", "window-close")]


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    settings: dict[str, Any] = {"seed": seed, "preset": "smoke" if smoke else "cpu"}
    for method in METHODS:
        results = train_continual(folder / method, tasks=TASKS, method=method, **settings)
        yield {name: results[name] for name in ("method", "performance", "forgetting")}


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    return draw_groups(*read_groups([seed / name for name in METHODS for seed in seeds]))
