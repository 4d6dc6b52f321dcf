"""The settings that every companion has."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from costa_jax.config.loading import check_preset, layered, read_packaged
from costa_jax.config.schema import Backend, Preset, RecordConfig, setting

_NEVER_DECIDING = ("checkpoint_seconds", "tensorboard", "wandb", "backend")


@dataclass(frozen=True)
class CompanionConfig(RecordConfig):
    """The defaults are the published values, and `configs/companions` holds the presets."""

    kind: ClassVar[str]  # The command's name.
    format_version: ClassVar[int] = 1  # Of its folder.
    free: ClassVar[tuple[str, ...]] = ()  # Further settings that a resumed run may change.

    preset: Preset = setting("paper", "sizes; unset, cpu or accelerator by device")
    seed: int = setting(0, "seed of every random draw", high=2**32 - 1)
    horizon: int | None = setting(None, "steps per episode; unset, the environment's own", low=1)
    env_options: str = setting("{}", "JSON keywords for another library's environment")
    backend: Backend = setting("auto", "physics: native is MuJoCo's C engine; auto is that or mjx")

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        """The preset's table, then the further tables, then the given settings."""
        preset = check_preset(settings.get("preset"))
        tables = read_packaged(f"companions/{cls.kind}")
        return layered(
            cls(preset=preset),
            [tables.get(preset, {})],
            lambda chosen: [tables.get(name, {}) for name in chosen.further_tables()],
            settings,
        )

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
