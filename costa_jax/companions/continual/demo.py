"""Fine-tuning, EWC and PackNet on three landmarks, one after another."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from costa_jax.companions.continual.report import draw_groups, read_groups, report_continual
from costa_jax.companions.continual.run import train_continual

METHODS = ("finetune", "ewc", "packnet")


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    settings: dict[str, Any] = {"seed": seed, "preset": "smoke" if smoke else "cpu"}
    for task in range(3):
        train_continual(folder / "alone" / f"task{task}", tasks=[f"landmarks:{task}"], **settings)
    for method in METHODS:
        train_continual(folder / method, method=method, **settings)
        (row,) = report_continual([folder / method, folder / "alone"])["methods"]
        yield {x: row[x] for x in ("method", "performance", "forgetting", "forward_transfer")}


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    return draw_groups(
        *read_groups([seed / name for name in (*METHODS, "alone") for seed in seeds])
    )
