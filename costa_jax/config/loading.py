"""Resolving a config from the packaged TOML files and the user's settings."""

import functools
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from costa_jax.config.requirements import configure
from costa_jax.config.schema import Config, Preset
from costa_jax.config.settings import SETTINGS, AnyConfig, as_settings, check_settings, override
from costa_jax.errors import InputError

_CONFIGS = Path(__file__).parent.parent / "configs"
ENVIRONMENT_NAMES = tuple(sorted(path.stem for path in (_CONFIGS / "envs").glob("*.toml")))
_WHOLE_TASKS = 6
# Sizes that count for each task, and the least that they shrink to.
_PER_TASK = {
    "collect.steps": 1,
    "collect.episodes_per_iteration": 2,
    "collect.kept_episodes": 20,
    "cvae.batch_size": 32,
    "cost_model.batch_size": 64,
    "context.contexts_per_task": 2,
    "context.episode_contexts": 1,
    "policy.batch_size": 32,
}
Table = Mapping[str, Any]  # Settings, nested or with dotted names.


def layered(
    defaults: AnyConfig,
    tables: Iterable[Table],
    chosen_tables: Callable[[AnyConfig], Iterable[Table]],
    settings: Table,
) -> AnyConfig:
    """The one order in which any config is resolved. Later layers win.

    Over the defaults come `tables`, then the tables for what those and `settings` have chosen,
    such as a method, and last `settings`.
    """
    config = functools.reduce(override, tables, defaults)
    chosen = override(config, settings)
    return functools.reduce(override, (*chosen_tables(chosen), settings), config)


def check_environment_name(name: str) -> str:
    """Check that a name is safe to use in folders' names."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"{name!r} cannot name an environment; use letters, digits, _ and -")
    return name


def make_config(
    env: str, preset: Preset | None = None, settings: Mapping[str, Any] | None = None
) -> Config:
    """Resolve the config of a job.

    Later layers win: the published values; the robot's and the environment's; the preset's; the
    robot's and the environment's for that preset; the method's and the collector's; and `settings`.

    Args:
        env: The name of a built-in or registered environment, or of imported logs.
        preset: The sizes. By default `cpu`, or `accelerator` where JAX finds one.
        settings: Values by dotted or nested names, such as `{"seed": 1, "policy.steps": 2000}`.

    Returns:
        A frozen config.
    """
    built_in = check_environment_name(env) in ENVIRONMENT_NAMES
    environment = read_packaged(f"envs/{env}") if built_in else {}
    preset = check_preset(preset)
    settings = settings or {}
    files = [read_packaged("methods"), environment]
    if robot := environment.pop("robot", None):
        files.insert(1, read_packaged(f"robots/{robot}"))
    layers = (*files, *_preset_layers(preset, [file.pop("presets", {}) for file in files]))
    variants = [(layer.pop("methods", {}), layer.pop("algos", {})) for layer in layers]

    def chosen_tables(chosen: Config) -> Iterable[Table]:
        for methods, algos in variants:
            yield methods.get(chosen.method, {})
            yield algos.get(chosen.collect.algo, {})

    # `configure` refuses a change to a CPQ setting that is not read, so it must see it happen.
    early = {x: value for x, value in check_settings(settings).items() if not x.startswith("cpq.")}
    config = layered(Config(env, preset), layers, chosen_tables, early)
    if shared_sizes := _shared_sizes(config):
        config = override(override(config, shared_sizes), early)
    config = configure(config, settings)
    if (config.env, config.preset) != (env, preset):
        raise InputError(
            f"the settings are for {config.env} with preset {config.preset}, but the job is "
            f"{env} with preset {preset}; remove env and preset from them"
        )
    return config


def _shared_sizes(config: Config) -> Table:
    """On a CPU, many drawn tasks share the work of a few, and one collector serves them all."""
    if config.preset != "cpu" or not config.tasks or config.tasks <= _WHOLE_TASKS:
        return {}
    sizes = as_settings(config)
    share = _WHOLE_TASKS / config.tasks
    shrunk = {
        name: min(max(math.ceil(share * sizes[name]), least), sizes[name])
        for name, least in _PER_TASK.items()
    }
    return shrunk | {"collect.shared": True}


def _preset_layers(preset: str, tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The layers of any preset that this one `resizes`, then its own file, then its `tables`."""
    own = read_packaged(f"presets/{preset}")
    inherited = _preset_layers(own.pop("resizes"), tables) if "resizes" in own else []
    return [*inherited, own, *(table.get(preset, {}) for table in tables)]


def check_preset(preset: str | None) -> Preset:
    """The given preset, or without one the device's."""
    return SETTINGS["preset"].check(default_preset() if preset is None else preset)


def default_preset() -> Preset:
    import jax  # Slow to import, and `costa --help` does not need it.

    return "cpu" if jax.default_backend() == "cpu" else "accelerator"


def read_settings(path: Path, schema: type = Config) -> dict[str, Any]:
    """Read and check a user's TOML file."""
    try:
        return check_settings(_read_toml(path), schema)
    except (OSError, ValueError) as error:
        raise InputError(f"config file {path}: {error}") from error


def read_packaged(name: str) -> dict[str, Any]:
    return _read_toml(_CONFIGS / f"{name}.toml")


def _read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))
