"""The companions. A cell is a mean over seeds, with the least and the most."""

from collections.abc import Iterator

import numpy as np
from records import read, record

from tables.cells import Cells, span


def _values(pattern: str, method: str, figure: str) -> list[float]:
    records = [x if isinstance(x, list) else x["rows"] for x in read(f"companions/{pattern}")]
    return [row[figure] for rows in records for row in rows if row["method"] == method]


def _cell(values: list[float], form: str) -> str:
    if len(values) < 2:
        return "".join(f"{x:{form}} (one seed)" for x in values)
    spread = span(values, form)
    return f"{np.mean(values):{form}}" + f" ({spread})" * (" to " in spread)


def _table(methods: dict[str, str], *rows: tuple[str, str, str, str]) -> Iterator[Cells]:
    """A row is its title, its records, its figure and that figure's form."""
    for title, pattern, figure, form in rows:
        cells = {x: _cell(_values(pattern, method, figure), form) for x, method in methods.items()}
        if any(cells.values()):
            yield {"": title} | cells


def prior_data() -> Iterator[Cells]:
    suite = "`--suite manipulation`: OGBench's arm, from a shut drawer"
    for title, pattern in {"The demo's maze": "prior-data-demo", suite: "manipulation-*"}.items():
        methods = {row["method"] for x in read("companions/manipulation-*") for row in x}
        successes = {x: _values(pattern, x, "success_new_start") for x in sorted(methods)}
        clones = [y for x, y in successes.items() if x.startswith("clone") and y]
        yield {
            "Success from a new start": title,
            "COG": _cell(successes["cog"], ".0%"),
            "Best cloning": _cell(max(clones, key=sum), ".0%"),
            "Without prior data": _cell(successes["cql-task"], ".0%"),
        }


def skills() -> Iterator[Cells]:
    return _table(
        {"Subwords": "subword", "Repeated actions": "repeated", "Single actions": "single"},
        ("Success in the demo's maze", "skills-demo", "success", ".0%"),
        ("In `--suite antmaze`", "antmaze-*", "success", ".0%"),
        ("There, with `--hindsight 0`", "no-hindsight-*", "success", ".0%"),
    )


def continual() -> Iterator[Cells]:
    return _table(
        {"PackNet": "packnet", "EWC": "ewc", "Fine-tuning": "finetune"},
        ("Performance on the demo's landmarks", "continual-demo", "performance", ".2f"),
        ("Forgetting", "continual-demo", "forgetting", "z.2f"),
        ("Performance in `--suite meta-world`", "meta-world-*", "performance", ".2f"),
        ("Forgetting", "meta-world-*", "forgetting", "z.2f"),
    )


def teams() -> Iterator[Cells]:
    methods = "DICG-CE", "DICG-DE", "Decentralised", "Centralised"
    return _table(
        {x: x.lower() for x in methods} | {"Always moving": "always-moving"},
        ("The demo's return", "multi-agent-demo", "return", ".1f"),
        ("Success in `--suite traffic-junction`", "traffic-junction-*", "success", ".0%"),
        ("Its return", "traffic-junction-*", "return", ".1f"),
    )


def lstm() -> Iterator[Cells]:
    return _table(
        {
            "Centralised LSTM": "centralised",
            "Always moving": "always-moving",
            "Untrained": "untrained",
        },
        ("Categorical: success at the easy junction", "categorical-lstm-*", "success", ".0%"),
        ("Its return", "categorical-lstm-*", "return", ".1f"),
        ("Gaussian: return on cheetah-vel's first task", "gaussian-lstm-*", "return", "z.0f"),
        ("Its cost, at a limit of 25", "gaussian-lstm-*", "cost", ".1f"),
    )


def published_game() -> str:
    ours = record("companions/multi-agent-published")["sampled"]["return"]
    return f"- In predator-prey, a seed of `paper` returns {ours:.1f}, beside the published 70.2.\n"
