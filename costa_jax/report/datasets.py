"""A picture of the episodes in datasets."""

from typing import Any

from costa_jax.datasets.description import CostLimit, check_limit, each_log, given_limit
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.exchange import Paths, Reading
from costa_jax.errors import InputError
from costa_jax.files import PathLike, check_ours, check_suffix, local_path, write_bytes
from costa_jax.report.canvas import UNSAFE, add_legend, panels, png
from costa_jax.report.shown import FEW


def plot_dataset(
    path: Paths,
    out: PathLike = "dataset.png",
    *,
    cost_limit: CostLimit = None,
    **reading: Any,
) -> None:
    """Draw the return and cost of each episode in some datasets.

    Args:
        path: One or more datasets, or a folder of collected or imported ones.
        out: The PNG file to write.
        cost_limit: A limit to mark, or a dictionary for several costs.
        **reading: How to read them, as in `import_datasets`.
    """
    limit = given_limit(cost_limit)
    out = check_ours(check_suffix(local_path(out), ".png"))
    tables: dict[str, EpisodeTable] = {}
    names: list[str] = []
    for file, log in each_log(path, Reading(**reading)):
        check_limit(file, log, limit)
        if tables and log.cost_names != names:
            raise InputError(f"{file} has other costs than {next(iter(tables))}; plot it apart")
        names = log.cost_names
        tables[file] = EpisodeTable.of(log.steps, limit and log.limited_by(limit))

    # Several costs each get a panel against the return, in place of the one over time.
    titles = [f"Return against {name}" for name in names or ["cost"]]
    figure, axes = panels([*titles, "Return", *["Cost"] * (not names)], height=3.4)
    against, over_time = axes[: len(titles)], axes[len(titles) :]
    named = list(tables)
    if len(tables) > FEW:
        named = sorted(tables, key=lambda file: -tables[file].costs.mean())[:FEW]
    for file, table in tables.items():
        style: dict[str, Any] = {"color": "0.8", "zorder": 1}
        label = f"the {len(tables) - FEW} cheaper datasets"
        if file in named:
            style = {"color": f"C{named.index(file)}", "alpha": 0.6}
            label = f" {file}"  # Matplotlib drops a label that starts with an underscore.
        for panel, cost in zip(against, table.costs.reshape(-1, len(titles)).T, strict=True):
            panel.plot(cost, table.returns, ".", label=label, **style)
        for panel, values in zip(over_time, (table.returns, table.costs), strict=False):
            panel.plot(values, ".", **style)
    for panel, name in zip(against, names or ["cost"], strict=True):
        panel.set_xlabel(f"episode's {name}", parse_math=False)
        panel.set_ylabel("episode's return")
        if limit is not None:
            at = limit.each.get(name, limit.total)
            panel.axvline(at, color=UNSAFE, linestyle="--", label="cost limit")
    if limit is not None and not names:
        over_time[1].axhline(limit.total, color=UNSAFE, linestyle="--")
    for panel in over_time:
        panel.set_xlabel("episode")
    add_legend(figure)
    write_bytes(out, png(figure))
