"""A picture of the episodes in datasets."""

from typing import Any

from costa_jax.config.settings import SETTINGS
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.exchange import Costs, find_datasets, read_dataset
from costa_jax.files import PathLike, check_suffix, local_path, write_bytes
from costa_jax.report.canvas import UNSAFE, add_legend, panels, png
from costa_jax.report.shown import FEW


def plot_dataset(
    path: PathLike,
    out: PathLike = "dataset.png",
    *,
    cost_limit: float | None = None,
    costs: Costs = None,
    allow_pickle: bool = False,
) -> None:
    """Draw each episode of a dataset, or of all of ours in a folder, as a PNG."""
    SETTINGS["adapt.cost_limit"].check(cost_limit)
    out = check_suffix(local_path(out), ".png")
    figure, (both, returns, spent) = panels(["Return against cost", "Return", "Cost"], height=3.4)
    tables = {
        file: EpisodeTable.of(read_dataset(file, costs=costs, allow_pickle=allow_pickle).steps)
        for file in find_datasets(path)
    }
    named = list(tables)
    if len(tables) > FEW:
        named = sorted(tables, key=lambda file: -tables[file].costs.mean())[:FEW]
    for file, table in tables.items():
        style: dict[str, Any] = {"color": "0.8", "zorder": 1}
        label = f"the {len(tables) - FEW} cheaper datasets"
        if file in named:
            style = {"color": f"C{named.index(file)}", "alpha": 0.6}
            label = f" {file}"  # Matplotlib drops a label that starts with an underscore.
        both.plot(table.costs, table.returns, ".", label=label, **style)
        returns.plot(table.returns, ".", **style)
        spent.plot(table.costs, ".", **style)
    if cost_limit is not None:
        both.axvline(cost_limit, color=UNSAFE, linestyle="--", label="cost limit")
        spent.axhline(cost_limit, color=UNSAFE, linestyle="--")
    both.set(xlabel="episode's cost", ylabel="episode's return")
    for axes in (returns, spent):
        axes.set_xlabel("episode")
    add_legend(figure)
    write_bytes(out, png(figure))
