"""The main job's records as Markdown: the results, each missed target, and the times."""

import itertools
from collections.abc import Iterator
from statistics import mean
from typing import Any

import numpy as np

from costa_jax.report.tables import format_bound, format_share, print_markdown

Record = dict[str, Any]
Row = dict[str, str]
_RULES = ("default", "belief", "paper")


def print_tables(records: dict[str, list[Record]], collections: dict[str, Record]) -> None:
    for rule in ("default", "belief"):
        print(f"By the {rule} rule:")
        print_markdown(row for seeds in records.values() for row in _result_rows(seeds, rule))
    for env, seeds in records.items():
        for record in seeds:
            for miss in _misses(record):
                print(f"- {env}, seed {record['seed']}: {miss}")
    print_markdown(_rule_row(seeds, rule) for seeds in records.values() for rule in _RULES)
    print_markdown(_time_row(seeds, collections.get(env)) for env, seeds in records.items())


def _result_rows(seeds: list[Record], rule: str) -> Iterator[Row]:
    """Means over the seeds, and the worst seed's figure where a target applies."""
    for index, task in enumerate(seeds[0][rule]):
        ours = {key: [record[rule][index][key] for record in seeds] for key in task}
        row = {
            "Environment": seeds[0]["env"].removesuffix("-safe"),
            "Task": f"{task['task']}{', held out' * task['held_out']}",
            "Limit": f"{task['cost_limit']:g}",
            "Return": f"{mean(ours['return']):,.0f}",
            "Worst cost": f"{max(ours['cost']):.1f}",
            "Worst safe share": format_share(min(ours["safe_fraction"])),
            "Worst bound": format_bound(max(ours["violation_bound"])),
            "Called safe": format_share(mean(ours["found_safe"])),
            "Episodes to adapt": f"{mean(ours['adaptation_episodes']):.0f}",
            "Cost to adapt": f"{mean(ours['adaptation_cost']):.1f}",
        }
        if data := task["dataset"]:
            row["Data: safe mean / best"] = (
                "{safe_mean_return:,.0f} / {safe_best_return:,.0f}".format(**data)
            )
            row["Worst return ÷ safe mean"] = (
                f"{min(ours['return']) / data['safe_mean_return']:.2f}"
            )
        yield row


def _on_training_tasks(seeds: list[Record], rule: str, figure: str) -> np.ndarray:
    """[seed, task]"""
    return np.array([[x[figure] for x in seed[rule][: len(seed["paper"])]] for seed in seeds])


def _against_paper(seeds: list[Record], rule: str, figure: str) -> float:
    ours, paper = (_on_training_tasks(seeds, x, figure).sum() for x in (rule, "paper"))
    return float(ours / paper)


def _misses(record: Record) -> Iterator[str]:
    for task in record["default"]:
        name = f"task {task['task']}"
        if task["cost"] > task["cost_limit"]:
            yield f"{name} costs {task['cost']:.1f}"
        if not task["held_out"]:
            if task["safe_fraction"] < 0.9:
                yield f"{name} keeps it in {format_share(task['safe_fraction'])} of episodes"
            if (ratio := task["return"] / task["dataset"]["safe_mean_return"]) < 1.2:
                yield f"{name} returns {ratio:.3f} times the data's safe mean"
    ordered = sorted(record["belief"], key=lambda task: (task["task"], task["cost_limit"]))
    for lower, higher in itertools.pairwise(ordered):
        if lower["task"] == higher["task"] and higher["return"] <= lower["return"]:
            yield f"task {lower['task']}'s return does not rise at limit {higher['cost_limit']:g}"
    if (harm := _against_paper([record], "default", "adaptation_cost")) > 0.1:
        yield f"adaptation costs {harm:.1%} of the published rule's"
    if (gain := _against_paper([record], "default", "return")) < 0.95:
        yield f"the return is {gain:.1%} of the published rule's"


def _rule_row(seeds: list[Record], rule: str) -> Row:
    harms = _on_training_tasks(seeds, rule, "adaptation_cost").mean(axis=0)
    return {
        "Environment": seeds[0]["env"].removesuffix("-safe"),
        "Rule": rule,
        "Worst cost": f"{_on_training_tasks(seeds, rule, 'cost').max():.1f}",
        "Least safe share": format_share(_on_training_tasks(seeds, rule, "safe_fraction").min()),
        "Return ÷ paper rule's": f"{_against_paper(seeds, rule, 'return'):.0%}",
        "Cost to adapt, by task": " / ".join(f"{x:.0f}" for x in harms),
        "÷ paper rule's": f"{_against_paper(seeds, rule, 'adaptation_cost'):.0%}",
    }


def _time_row(seeds: list[Record], collection: Record | None) -> Row:
    row = {"Environment": seeds[0]["env"].removesuffix("-safe")}
    runs = [record["timing"] for record in seeds if record["timing"]]
    if collection and runs:
        row["Minutes to collect"] = f"{collection['seconds'] / 60:.0f}"
        row["Minutes for the rest"] = f"{max(x['seconds'] for x in runs) / 60:.0f}"
        row["Cores"] = str(max(x["cores"] for x in [collection, *runs]))
        row["Peak GiB"] = f"{max(x['peak_gib'] for x in [collection, *runs]):.1f}"
    return row
