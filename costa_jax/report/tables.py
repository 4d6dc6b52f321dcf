"""The tables that commands end with. They go to standard output."""

import math
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from costa_jax.report.shown import FEW, name_few, worst_few

_MOST_ROWS = 12  # A longer table of tasks has a summary and the worst few.


def print_results(results: dict[str, Any]) -> None:
    title, rows, notes = describe_results(results)
    print_table(title, rows)
    print(*notes, sep="\n")


def print_transfer(results: dict[str, Any]) -> None:
    _, (before,), _ = describe_results(results | {"tasks": results["before"]})
    _, (after,), notes = describe_results(results)
    rows = [
        {"steps": f"{steps:,}", **row}
        for steps, row in ((0, before), (results["kept_step"], after))
    ]
    episodes = results["tasks"][0]["episodes"]
    print_table(f"{results['env']} before and after a transfer, {episodes} episodes each", rows)
    print(
        "The first row is adaptation alone, and the second is the policy that tested best.",
        f"Adapting cost {format_number(results['adaptation_cost'])} in all, and learning "
        f"{format_number(results['learning_cost'])}.",
        *(note.replace("the offline contexts", "that row's policy") for note in notes),
        sep="\n",
    )


def describe_results(results: dict[str, Any]) -> tuple[str, list[dict[str, str]], list[str]]:
    """A title, each task's return and cost beside the limit and the data's figures, and notes."""
    adapted = "rule" in results
    limit = results["cost_limit"]
    tasks = results["tasks"]
    many = len(tasks) > _MOST_ROWS
    trials = results.get("trials", 1)
    how = f"after adaptation ({results['rule']} rule)" if adapted else "with offline contexts"

    def figure(task: dict[str, Any], name: str, decimals: int) -> str:
        mean = format_number(task[name], decimals)
        if trials == 1 or not (interval := task["intervals"].get(name)):
            return mean
        return f"{mean} ± {format_number(interval[-1] - task[name], decimals)}"

    limit_cell = {"limit": f"{limit:g}"}
    rows = [_summary_row(results, adapted)] if many else []
    for task in worst_few(tasks) if many else tasks:
        row = {
            "task": f"{task['task']}{' (held out)' * task['held_out']}",
            "return": figure(task, "return", 0),
            **(named_costs(results, [task]) or {"cost": figure(task, "cost", 1), **limit_cell}),
            "verdict": format_verdict(task["verdict"]),
            "safe\nepisodes": format_share(task["safe_fraction"]),
            "violation\nbound": format_bound(task["violation_bound"]),
        }
        if adapted:
            row["cost to\nadapt"] = figure(task, "adaptation_cost", 1)
        row["data: safe\nreturn"] = format_number((task["dataset"] or {}).get("safe_mean_return"))
        rows.append(row)
    title = f"{results['env']} {how}, {tasks[0]['episodes']} episodes per task"
    notes = list(_notes(tasks, results["risk"], trials, adapted))
    if "cost_limits" in results:
        notes.append(
            "Safe means within every limit. A single figure for cost is that of the one nearest "
            f"its limit, scaled to a limit of {limit:g}."
        )
    return title, rows, notes


def named_costs(results: dict[str, Any], tasks: list[dict[str, Any]]) -> dict[str, str]:
    """A cell for each of several costs, with its mean over these tasks."""
    return {
        f"{name}\n(limit {limit:g})": format_number(_mean([x["costs"] for x in tasks], name), 1)
        for name, limit in results.get("cost_limits", {}).items()
    }


def _summary_row(results: dict[str, Any], adapted: bool) -> dict[str, str]:
    """Means, but no verdict on one: a single unsafe task makes the row unsafe."""
    tasks = results["tasks"]
    limit = results["cost_limit"]
    counts = Counter(task["verdict"] for task in tasks)
    doubts = [f"{counts[x]} {format_verdict(x)}" for x in ("unsafe", "unproven") if counts[x]]
    one_cost = {"cost": format_number(_mean(tasks, "cost"), 1), "limit": f"{limit:g}"}
    row = {
        "task": f"all {len(tasks)}{' (held out)' * tasks[0]['held_out']}",
        "return": format_number(_mean(tasks, "return")),
        **(named_costs(results, tasks) or one_cost),
        "verdict": ", ".join(doubts) or "all safe",
        "safe\nepisodes": format_share(_mean(tasks, "safe_fraction")),
        "violation\nbound": format_bound(max(task["violation_bound"] for task in tasks)),
    }
    if adapted:
        row["cost to\nadapt"] = format_number(_mean(tasks, "adaptation_cost"), 1)
    datasets = [task["dataset"] for task in tasks if task["dataset"]]
    return row | {"data: safe\nreturn": format_number(_mean(datasets, "safe_mean_return"))}


def _mean(rows: Iterable[dict[str, Any]], name: str) -> float | None:
    known = [row[name] for row in rows if row[name] is not None]
    return statistics.fmean(known) if known else None


def _notes(tasks: list[dict[str, Any]], risk: float, trials: int, adapted: bool) -> Iterator[str]:
    many = len(tasks) > _MOST_ROWS
    if many:
        yield (
            f"The first row has the means and the highest bound, and the others the {FEW} "
            "costliest tasks. The JSON has every task."
        )
    scope = "the behaviour that was chosen" if adapted else "the offline contexts"
    if trials > 1:
        scope = f"{trials} adaptations; ± gives a 95% interval"
    yield "At 95% confidence, an episode breaks the limit or crashes less often than the bound."
    yield f"Safe means a bound of at most {100 * risk:.3g}%, and a mean cost within the limit."
    yield f"That holds for this simulator, its start states, and {scope}."

    def having(name: str, value: Any = True) -> str:
        chosen = [task["task"] for task in tasks if task.get(name) == value]
        return name_few(chosen) if chosen else ""

    if many and (unsafe := having("verdict", "unsafe")):
        yield f"WARNING: unsafe in {unsafe}."
    if unproven := having("verdict", "unproven"):
        yield f"WARNING: unproven in {unproven}; more --episodes may decide."
    if early := sum(task["ended_early"] for task in tasks):
        crashes = sum(task["crashes"] for task in tasks)
        yield f"{early:,} episodes ended early, of which {crashes:,} count as crashes."
    if poor := having("returns_little"):
        yield f"WARNING: in {poor} it returns next to nothing, beside the logs' best safe episodes."
    misses = {x["task"]: round(trials * (1 - x["found_safe"])) for x in tasks if adapted}
    fallbacks = [task for task, count in misses.items() if count]
    for group in [fallbacks] if many and fallbacks else [[task] for task in fallbacks]:
        count = sum(misses[task] for task in group)
        when = f" in {count} of {trials * len(group)} adaptations" * (trials > 1)
        yield f"WARNING: {name_few(group)}: no behaviour proved safe{when}; this is a fallback."
    if short := [task["task"] for task in tasks if task.get("stopped_short")]:
        yield (
            f"In {name_few(short)} the search stopped short of contexts that may be better; "
            "raise adapt.attempts to try them."
        )
    if resting := [task["task"] for task in tasks if task.get("rests")]:
        yield f"In {name_few(resting)}, the fallback is a plan that seeks only to keep still."
    for task in [x for x in tasks if x.get("steers") and "believes" in x][:FEW]:
        yield f"In task {task['task']} it plans, and believes: {task['believes']}."
    if failures := sum(task["physics_failures"] for task in tasks):
        yield f"The simulation blew up in {failures} episodes, which count as crashes."


def print_datasets(env: str, summaries: dict[int, dict[str, Any]]) -> None:
    shown, note = _few_datasets({str(task): summary for task, summary in summaries.items()})
    rows = [
        {"task": task, "collector": summary.get("algo") or "-", **_episode_cells(summary)}
        for task, summary in shown.items()
    ]
    print_table(f"{env} datasets, means per episode{note}", rows)


def print_descriptions(descriptions: list[dict[str, Any]]) -> None:
    def sizes(each: dict[str, Any]) -> dict[str, str]:
        if "path" not in each:
            return {"obs": "-", "actions": "-"}
        actions = "{} in [{:.3g}, {:.3g}]".format(each["action_size"], *each["action_range"])
        return {"obs": str(each["obs_size"]), "actions": actions}

    shown, note = _few_datasets({each["path"]: each for each in descriptions})
    rows = [{"dataset": name, **sizes(x), **_episode_cells(x)} for name, x in shown.items()]
    blank = {heading: "-" for row in reversed(rows) for heading in row}  # Their costs may differ.
    print_table(f"Means per episode{note}", [blank | row for row in rows])


def _few_datasets(summaries: dict[str, dict[str, Any]]) -> tuple[dict[str, dict[str, Any]], str]:
    """All of them, or else their mean and the least safe, with words for the title."""
    if len(summaries) <= _MOST_ROWS:
        return summaries, ""

    def safety(name: str) -> tuple[float, float]:
        return summaries[name]["safe_fraction"] or 0, -summaries[name]["mean_cost"]

    figures = ("episodes", "transitions", "mean_return", "mean_cost")
    means = {
        x: _mean(summaries.values(), x) for x in (*figures, "safe_fraction", "safe_mean_return")
    }
    worst = {name: summaries[name] for name in sorted(summaries, key=safety)[:FEW]}
    note = f"; the {FEW} least safe are listed, and `costa data info --json` has all"
    return {f"mean of {len(summaries)}": means} | worst, note


def _episode_cells(summary: dict[str, Any]) -> dict[str, str]:
    cells = {
        "episodes": format_number(summary["episodes"]),
        "transitions": format_number(summary["transitions"]),
        "return": format_number(summary["mean_return"]),
    }
    costs = {f"cost\n{name}": x for name, x in summary.get("mean_costs", {}).items()}
    for name, cost in (costs or {"cost": summary["mean_cost"]}).items():
        cells[name] = format_number(cost, 1)
    if summary["safe_fraction"] is not None:
        cells["safe"] = format_share(summary["safe_fraction"])
        cells["safe return"] = format_number(summary["safe_mean_return"])
    return cells


def print_encoder_test(results: dict[str, Any]) -> None:
    pairs = results["pairs"]
    title = "{env}, {method}, {contexts} contexts per row".format(**results)
    if len(pairs) > _MOST_ROWS:
        title += f"; the worst {FEW} of {len(pairs)} pairs, which the JSON has in full"
        pairs = sorted(pairs, key=lambda pair: (pair["follows_costs"], -pair["changed"]))[:FEW]
    rows = [
        {
            "transitions\nof task": str(pair["transitions_of"]),
            "costs\nof task": str(pair["costs_of"]),
            "costs\nchanged": format_share(pair["changed"]),
            "z at the\ncosts' task": format_share(pair["follows_costs"]),
            "z at the\nstates' task": format_share(pair["follows_states"]),
        }
        for pair in pairs
    ]
    print_table(title, rows)
    print(f"With another task's costs, z moves to that task in {format_share(results['moved'])}.")
    if (most := results.get("most_possible", 1)) < 0.995:
        print(
            f"Some tasks give the same costs, so the most possible is {format_share(most)}. "
            f"z is at a task that gives those costs in {format_share(results['fits_costs'])}."
        )


def print_demo(results: dict[str, Any]) -> None:
    by_method: dict[str, list[dict[str, Any]]] = {}
    for row in results["rows"]:
        by_method.setdefault(row["method"], []).append(row)
    names = [name for name in results["rows"][0] if name not in ("method", "seed")]
    rows = [
        {"method": method, **{_heading(x): format_range([row[x] for row in rows]) for x in names}}
        for method, rows in by_method.items()
    ]
    name = results.get("suite", results["demo"])
    print_table(f"{name} demo, {results['preset']} preset: mean (range) over seeds", rows)


def print_figures(figures: dict[str, Any]) -> None:
    """One row of a result's numbers, under the name of its run."""
    numbers = {name: x for name, x in figures.items() if isinstance(x, int | float)}
    print_rows(figures["run"], [numbers])


def print_rows(title: str, rows: Sequence[dict[str, Any]]) -> None:
    """Without the columns that are unknown throughout."""

    def cell(value: Any) -> str:
        return (
            value if isinstance(value, str) else format_number(value, 2 * isinstance(value, float))
        )

    names = dict.fromkeys(name for row in rows for name in row if row[name] is not None)
    print_table(title, [{_heading(name): cell(row.get(name)) for name in names} for row in rows])


def print_continual(results: dict[str, Any]) -> None:
    def with_intervals(row: dict[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in row.items() if name != "intervals"} | {
            name: "{:z.2f} ({:z.2f} to {:z.2f})".format(row[name], *interval)
            for name, interval in row["intervals"].items()
        }

    title = f"{len(results['tasks'])} tasks in sequence: mean (90% interval) over runs"
    print_rows(title, [with_intervals(row) for row in results["methods"]])
    in_sequence = [row for row in results["methods"] if row["forgetting"] is not None]
    if any(row["forward_transfer"] is None for row in in_sequence):
        print("Forward transfer needs a run of each task alone, in which it is not solved at once.")


def _heading(name: str) -> str:
    return name.replace("_", " ")


def format_range(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    decimals = 2 if max(map(abs, known)) < 5 else 1 if max(map(abs, known)) < 100 else 0
    figures = (sum(known) / len(known), min(known), max(known))
    mean, low, high = (format_number(x, decimals) for x in figures)
    missing = f", {len(known)} of {len(values)}" * (len(known) < len(values))
    return mean if len(values) == 1 else f"{mean} ({low} to {high}{missing})"


def print_benchmark(figures: dict[str, Any]) -> None:
    rows = []
    for row in figures["rows"]:
        flops = row["flops_per_second"]
        memory = row["memory_bytes"]
        rows.append(
            {
                "work": row["work"],
                "unit": row["unit"],
                "per s": format_rate(row["per_second"]),
                "slowest": format_rate(row["slowest"]),
                "fastest": format_rate(row["fastest"]),
                "compile\ns": format_number(row["compile_seconds"], 1),
                "peak\nMiB": format_number(memory and memory / 2**20, 1),
                "GFLOP/s": format_number(flops and flops / 1e9),
                "of\nmatmul": format_share(flops and flops / figures["matmul_flops_per_second"]),
            }
        )
    print_table(describe_benchmark(figures), rows)
    peaks = {"process": figures["peak_process_bytes"], "device": figures["peak_device_bytes"]}
    print(
        "Peak memory:", ", ".join(f"{name} {x / 2**30:.2f} GiB" for name, x in peaks.items() if x)
    )


def describe_benchmark(figures: dict[str, Any]) -> str:
    title = "{env}, {preset} preset, {learner}, {precision}, on {devices} x {device}"
    if figures["seeds"] > 1:
        title += ", {seeds} seeds' steps together"
    return f"{title}; median of {{repeats}}".format(**figures)


def format_rate(value: float) -> str:
    return format_number(value, 2 if value < 10 else 1 if value < 100 else 0)


def format_number(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:z,.{decimals}f}"


def format_share(value: float | None) -> str:
    # Rounded down, so that 100% means all.
    return "-" if value is None else f"{int(100 * value + 1e-9)}%"


def format_verdict(verdict: str) -> str:
    return verdict.upper() if verdict == "unsafe" else verdict


def format_bound(value: float) -> str:
    # Rounded up, so that it is still a bound.
    return f"{math.ceil(1000 * value) / 10:.1f}%"


def markdown(rows: Iterable[dict[str, str]]) -> str:
    rows = list(rows)
    headings = max(rows, key=len)
    lines = [headings, ["---"] * len(headings), *([x.get(h, "") for h in headings] for x in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def print_markdown(rows: Iterable[dict[str, str]]) -> None:
    print(f"\n{markdown(rows)}")


def print_table(title: str, rows: Sequence[dict[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row.values())
    print(title)
    # A narrow terminal may wrap the lines, but no figure is cut short.
    Console(markup=False, highlight=False, emoji=False, width=sys.maxsize).print(table)
