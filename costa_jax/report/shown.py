"""Which tasks a table or a picture shows, where there are too many to show all."""

from typing import Any

FEW = 6


def worst_few(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A few tasks' results as they are. Of more, the costliest, and among equals the poorest."""
    if len(tasks) <= FEW:
        return tasks
    return sorted(tasks, key=lambda task: (-task["cost"], task["return"]))[:FEW]


def name_few(numbers: list[int]) -> str:
    more = f" and {len(numbers) - FEW} more" * (len(numbers) > FEW)
    return f"task{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:FEW]))}{more}"
