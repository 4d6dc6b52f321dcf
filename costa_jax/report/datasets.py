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
    for file in find_datasets(path):
        table = EpisodeTable.of(read_dataset(file, costs=costs, allow_pickle=allow_pickle).steps)
        # Matplotlib drops a label that starts with an underscore, hence the space.
        both.plot(table.costs, table.returns, ".", alpha=0.6, label=f" {file}")
        returns.plot(table.returns, ".", alpha=0.6)
        spent.plot(table.costs, ".", alpha=0.6)
    if cost_limit is not None:
        both.axvline(cost_limit, color=UNSAFE, linestyle="--", label="cost limit")
        spent.axhline(cost_limit, color=UNSAFE, linestyle="--")
    both.set(xlabel="episode's cost", ylabel="episode's return")
    for axes in (returns, spent):
        axes.set_xlabel("episode")
    add_legend(figure)
    write_bytes(out, png(figure))
