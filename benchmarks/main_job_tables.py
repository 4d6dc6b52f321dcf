"""The main job's records as Markdown: the results, each missed target, and the times."""

import itertools
from collections.abc import Iterator
from statistics import mean
from typing import Any

import numpy as np

from costa_jax.report.tables import format_bound, format_share, print_markdown

Record = dict[str, Any]
Row = dict[str, str]


def print_tables(records: dict[str, list[Record]], collections: dict[str, Record]) -> None:
    print_markdown(row for seeds in records.values() for row in _result_rows(seeds))
    for env, seeds in records.items():
        for record in seeds:
            for miss in _misses(record):
                print(f"- {env}, seed {record['seed']}: {miss}")
    print_markdown(_total_row(seeds, collections.get(env)) for env, seeds in records.items())


def _result_rows(seeds: list[Record]) -> Iterator[Row]:
    """Means over the seeds, and the worst seed's figure where a target applies."""
    for index, task in enumerate(seeds[0]["belief"]):
        ours = {key: [record["belief"][index][key] for record in seeds] for key in task}
        row = {
            "Environment": seeds[0]["env"].removesuffix("-safe"),
            "Task": f"{task['task']}{', held out' * task['held_out']}",
            "Limit": f"{task['cost_limit']:g}",
            "Return": f"{mean(ours['return']):,.0f}",
            "Worst cost": f"{max(ours['cost']):.1f}",
            "Worst safe share": format_share(min(ours["safe_fraction"])),
            "Worst bound": format_bound(max(ours["violation_bound"])),
            "Cost to adapt": f"{mean(ours['adaptation_cost']):.1f}",
        }
        if index < len(seeds[0]["paper"]):
            paper = [record["paper"][index] for record in seeds]
            data = task["dataset"]
            figures = (mean(x[key] for x in paper) for key in ("return", "cost", "adaptation_cost"))
            row["Paper rule: return / cost / to adapt"] = "{:,.0f} / {:.1f} / {:.0f}".format(
                *figures
            )
            row["Data: safe share"] = format_share(data["safe_fraction"])
            row["Data: safe mean / best"] = (
                "{safe_mean_return:,.0f} / {safe_best_return:,.0f}".format(**data)
            )
            row["Worst return ÷ safe mean"] = (
                f"{min(ours['return']) / data['safe_mean_return']:.3f}"
            )
        yield row


def _against_paper(record: Record, key: str) -> float:
    """The belief rule's sum over the training tasks, as a share of the published rule's."""
    paper = record["paper"]
    return sum(x[key] for x in record["belief"][: len(paper)]) / sum(x[key] for x in paper)


def _misses(record: Record) -> Iterator[str]:
    for index, task in enumerate(record["belief"]):
        name = f"task {task['task']} at limit {task['cost_limit']:g}"
        if task["cost"] > task["cost_limit"]:
            yield f"{name} costs {task['cost']:.1f}"
        if index < len(record["paper"]):
            if task["safe_fraction"] < 0.9:
                yield f"{name} keeps it in {format_share(task['safe_fraction'])} of episodes"
            if (ratio := task["return"] / task["dataset"]["safe_mean_return"]) < 1.2:
                yield f"{name} returns {ratio:.3f} times the data's safe mean"
    ordered = sorted(record["belief"], key=lambda task: (task["task"], task["cost_limit"]))
    for lower, higher in itertools.pairwise(ordered):
        if lower["task"] == higher["task"] and higher["return"] <= lower["return"]:
            yield f"task {lower['task']}'s return does not rise at limit {higher['cost_limit']:g}"
    if (harm := _against_paper(record, "adaptation_cost")) > 0.1:
        yield f"adaptation costs {harm:.1%} of the published rule's"
    if (gain := _against_paper(record, "return")) < 0.95:
        yield f"the return is {gain:.1%} of the published rule's"


def _total_row(seeds: list[Record], collection: Record | None) -> Row:
    row = {"Environment": seeds[0]["env"].removesuffix("-safe")}
    for title, key in {"Cost to adapt": "adaptation_cost", "Return": "return"}.items():
        row[f"{title} ÷ paper rule's"] = ", ".join(f"{_against_paper(x, key):.1%}" for x in seeds)
    belief, paper = (
        np.mean([[x["adaptation_cost"] for x in record[rule]] for record in seeds], axis=0)
        for rule in ("belief", "paper")
    )
    row["Cost to adapt, by task"] = ", ".join(map("{:.1f} / {:.0f}".format, belief, paper))
    runs = [record["timing"] for record in seeds if record["timing"]]
    if collection and runs:
        row["Minutes to collect"] = f"{collection['seconds'] / 60:.0f}"
        row["Minutes for the rest"] = f"{max(x['seconds'] for x in runs) / 60:.0f}"
        row["Cores"] = str(max(x["cores"] for x in [collection, *runs]))
        row["Peak GiB"] = f"{max(x['peak_gib'] for x in [collection, *runs]):.1f}"
    return row
