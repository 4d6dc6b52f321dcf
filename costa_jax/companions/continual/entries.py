"""How a sequence's tasks are written."""

import re

from costa_jax.companions.worlds import META_WORLD

CW10 = (
    *("hammer", "push-wall", "faucet-close", "push-back", "stick-pull"),
    *("handle-press-side", "push", "shelf-place", "window-close", "peg-unplug-side"),
)
_NAMED = {"cw10": CW10, "cw20": 2 * CW10}


def split_entry(entry: str) -> tuple[str, int | None, str]:
    """The environment, the task if one is named, and any options as JSON."""
    match = re.fullmatch(r"(.*?)(?::(\d+)|:(\{.*))?", entry, re.DOTALL)
    assert match is not None
    return match[1], int(match[2]) if match[2] else None, match[3] or "{}"


def spell_out(entry: str) -> list[str]:
    return [META_WORLD + name for name in _NAMED.get(entry.lower(), ())] or [entry]
