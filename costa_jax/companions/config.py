"""The settings that every companion has."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from costa_jax.config.loading import default_preset, read_packaged
from costa_jax.config.schema import Backend, Preset, RecordConfig, setting
from costa_jax.config.settings import check_settings, override
from costa_jax.errors import InputError

WORLD_SETTINGS = ("env", "task", "horizon", "env_options", "obs_key", "backend")
_NEVER_DECIDING = ("checkpoint_seconds", "tensorboard", "wandb", "backend")


@dataclass(frozen=True)
class CompanionConfig(RecordConfig):
    """The defaults are the published values, and `configs/companions` holds the presets."""

    kind: ClassVar[str]  # The command's name.
    free: ClassVar[tuple[str, ...]] = ()  # What else a resumed run may change.

    preset: Preset = setting("paper", "sizes; unset, cpu or accelerator by device")
    seed: int = setting(0, "seed of every random draw", high=2**32 - 1)
    horizon: int | None = setting(None, "steps per episode; unset, the environment's own", low=1)
    env_options: str = setting("{}", "JSON keywords for another library's environment")
    backend: Backend = setting("auto", "physics: native is MuJoCo's C engine; auto goes by device")

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        """The preset's values, and over them the given ones."""
        preset = check_settings(settings, cls).get("preset") or default_preset()
        given, tables = {**settings, "preset": preset}, read_packaged(f"companions/{cls.kind}")
        config = cls()
        for name in (preset, *override(config, given).further_tables()):
            config = override(config, tables.get(name, {}))
        return override(config, given)

    def further_tables(self) -> tuple[str, ...]:
        """Which tables of the presets' file apply after the preset's own."""
        return ()

    def imports(self) -> dict[str, str]:
        """The settings that name a module to import."""
        return {}

    def check(self) -> None:
        """Refuse settings that contradict one another."""

    def deciding(self) -> dict[str, Any]:
        """The settings that decide what is learnt."""
        free = (*_NEVER_DECIDING, *self.free)
        return {name: x for name, x in dataclasses.asdict(self).items() if name not in free}

    def for_compiling(self, *unread: str) -> Self:
        """Without the settings that compiled code does not read, so that more runs share it."""
        names = ("seed", *self.free, *unread)
        return dataclasses.replace(self, **{name: getattr(type(self), name) for name in names})


@dataclass(frozen=True)
class OneWorldConfig(CompanionConfig):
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
