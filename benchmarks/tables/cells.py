"""How figures are written in a table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from records import Row
from scipy import stats

Cells = dict[str, str]


def missed(text: str, is_missed: Any) -> str:
    return f"**{text}**" if is_missed else text


def count(flags: Iterable[Any]) -> str:
    """How many are true, as in "3 of 4"."""
    truths = list(map(bool, flags))
    return f"{sum(truths)} of {len(truths)}"


def each(values: Iterable[float], form: str = ",.0f") -> str:
    return " / ".join(format(x, form) for x in values)


def span(values: Sequence[float], form: str = ",.0f") -> str:
    return " to ".join(dict.fromkeys(format(x, form) for x in (min(values), max(values))))


def interval(by_seed: Any, form: str = ",.0f") -> str:
    """The mean, and with several seeds half of Student's 95% interval."""
    mean = format(np.mean(by_seed), form)
    if len(by_seed) == 1:
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed):{form}}"


def column(seeds: list[list[Row]], name: str) -> np.ndarray:
    """[seed, task]; a figure of the tasks, or of their logs."""
    return np.array([[((x.get("dataset") or {}) | x)[name] for x in rows] for rows in seeds])


def short(env: str) -> str:
    return env.removesuffix("-safe")
