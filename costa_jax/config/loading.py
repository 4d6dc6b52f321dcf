"""Resolving a config from the packaged TOML files and the user's settings."""

import functools
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from costa_jax.config.requirements import configure
from costa_jax.config.schema import Config, Preset
from costa_jax.config.settings import SETTINGS, check_settings, override
from costa_jax.errors import InputError

_CONFIGS = Path(__file__).parent.parent / "configs"
ENVIRONMENT_NAMES = tuple(sorted(path.stem for path in (_CONFIGS / "envs").glob("*.toml")))


def check_environment_name(name: str) -> str:
    """It becomes part of folders' names."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"{name!r} cannot name an environment; use letters, digits, _ and -")
    return name


def make_config(
    env: str, preset: Preset | None = None, settings: Mapping[str, Any] | None = None
) -> Config:
    """Resolve the config of a job.

    Later layers win: the published values, the robot's and the environment's, the preset's, those
    two's for that preset, all of theirs for the method and the collector, and `settings`, such as
    `{"seed": 1, "policy.steps": 2000}`. The preset defaults to `cpu`, or where JAX finds an
    accelerator to `accelerator`, which is `cpu` with other sizes.
    """
    built_in = check_environment_name(env) in ENVIRONMENT_NAMES
    environment = read_packaged(f"envs/{env}") if built_in else {}
    preset = SETTINGS["preset"].check(default_preset() if preset is None else preset)
    files = [read_packaged("methods"), environment]
    if robot := environment.pop("robot", None):
        files.insert(1, read_packaged(f"robots/{robot}"))
    layers = (*files, *_preset_layers(preset, [file.pop("presets", {}) for file in files]))
    tables = [(layer.pop("methods", {}), layer.pop("algos", {})) for layer in layers]

    config = functools.reduce(override, layers, Config(env, preset))
    chosen = override(config, settings or {})
    for methods, algos in tables:
        config = override(config, methods.get(chosen.method, {}))
        config = override(config, algos.get(chosen.collect.algo, {}))
    config = configure(config, settings or {})
    if (config.env, config.preset) != (env, preset):
        raise InputError(
            f"the settings are for {config.env} with preset {config.preset}, but the job is "
            f"{env} with preset {preset}; remove env and preset from them"
        )
    return config


def _preset_layers(preset: str, tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """All of the preset that this one `resizes`, then its own file, then its `tables`."""
    own = read_packaged(f"presets/{preset}")
    inherited = _preset_layers(own.pop("resizes"), tables) if "resizes" in own else []
    return [*inherited, own, *(table.get(preset, {}) for table in tables)]


def default_preset() -> Preset:
    import jax  # Slow to import, and `costa --help` does not need it.

    return "cpu" if jax.default_backend() == "cpu" else "accelerator"


def read_settings(path: Path, schema: Any = Config) -> dict[str, Any]:
    """Read and check a user's TOML file."""
    try:
        return check_settings(_read_toml(path), schema)
    except (OSError, ValueError) as error:
        raise InputError(f"config file {path}: {error}") from error


def read_packaged(name: str) -> dict[str, Any]:
    return _read_toml(_CONFIGS / f"{name}.toml")


def _read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))
