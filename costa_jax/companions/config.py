"""The settings of a companion that acts in one environment, and checks that companions share."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from costa_jax.config.companion import CompanionConfig
from costa_jax.config.schema import setting
from costa_jax.errors import InputError

ENV_SETTINGS = ("env", "task", "horizon", "env_options", "obs_key", "backend")


@dataclass(frozen=True)
class OneEnvConfig(CompanionConfig):
    env: str | None = setting(None, "one of our environments, your FILE.py, or a Gymnasium id")
    task: int = setting(0, "which of the environment's tasks")
    obs_key: str | None = setting(None, "the entry to read, where observations are dictionaries")

    def imports(self) -> dict[str, str]:
        return {"env": self.env} if self.env and names_module(self.env) else {}


def names_module(env: str) -> bool:
    """Gymnasium imports what comes before a colon."""
    return ":" in env


def parse_options(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError) as error:
        raise InputError(f'options must be JSON like {{"size": 3}}, not {text!r}') from error


def refuse(faults: Mapping[str, Any]) -> None:
    """Raise the first message whose condition holds."""
    for message, holds in faults.items():
        if holds:
            raise InputError(message)
