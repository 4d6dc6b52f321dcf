"""A picture of the episodes in datasets."""

from costa_jax.config.settings import SETTINGS
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.exchange import Costs, find_datasets, read_dataset
from costa_jax.files import PathLike, check_suffix, local_path, write_bytes
from costa_jax.report.canvas import UNSAFE, add_legend, panels, png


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
    for index, file in enumerate(find_datasets(path)):
        table = EpisodeTable.of(read_dataset(file, costs=costs, allow_pickle=allow_pickle).steps)
        style = {"markersize": 3, "alpha": 0.6, "linestyle": ""}
        both.plot(table.costs, table.returns, f"oC{index % 10}", label=f" {file}", **style)
        returns.plot(table.returns, f"oC{index % 10}", **style)
        spent.plot(table.costs, f"oC{index % 10}", **style)
    if cost_limit is not None:
        both.axvline(cost_limit, color=UNSAFE, linestyle="--", label="cost limit")
        spent.axhline(cost_limit, color=UNSAFE, linestyle="--")
    both.set(xlabel="episode's cost", ylabel="episode's return")
    for axes in (returns, spent):
        axes.set_xlabel("episode")
    add_legend(figure)
    write_bytes(out, png(figure))
