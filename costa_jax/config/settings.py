"""A config as flat, checked settings with dotted names, such as `policy.steps`.

Not pydantic, whose errors speak of tuples and do not name a list's bad item.
"""

import dataclasses
import difflib
import functools
import math
import os
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from costa_jax.config.schema import MOST_SEEDS, Config
from costa_jax.errors import InputError

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
# Runs that differ in these still share their data and their loop.
SWEPT_SECTIONS = ("cvae", "cost_model", "context", "policy", "cpq", "in_sample", "adapt")
_LIMITS = "adapt.cost_limits"
AnyConfig = TypeVar("AnyConfig")


class Setting(NamedTuple):
    name: str
    scalar: Any  # The type of the value, or of each of its items.
    choices: tuple[str, ...]
    is_list: bool
    is_optional: bool
    help: str
    low: float
    high: float
    only: Sequence[str] = ()  # The variants that read it, unless all do.

    @property
    def can_be_swept(self) -> bool:
        is_number = self.scalar in (int, float) and not self.is_list
        return is_number and self.name.partition(".")[0] in SWEPT_SECTIONS

    def check(self, value: Any) -> Any:
        """Return the value in the form that a config holds, or say what is wrong with it."""
        value = _plain(value)
        if value is None and self.is_optional:
            return None
        if not self.is_list:
            return self._check_scalar(value)
        if not isinstance(value, list | tuple) or not value:
            items = "names" if self.scalar is str else "numbers"
            raise InputError(f"{self.name} must be a list of {items}, not {value!r}")
        return tuple(self._check_scalar(_plain(item)) for item in value)

    def _check_scalar(self, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise InputError(f"{self.name} must be one of {', '.join(self.choices)}, not {value!r}")
        if self.scalar is float and type(value) is int:
            value = float(value)
        if self.scalar is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, self.scalar) or isinstance(value, bool) != (self.scalar is bool):
            raise InputError(f"{self.name} must be {_TYPE_NAMES[self.scalar]}, not {value!r}")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{self.name} must be finite, not {value}")
        if isinstance(value, int | float) and not self.low <= value <= self.high:
            bound = f"at least {self.low}" if value < self.low else f"at most {self.high}"
            raise InputError(f"{self.name} must be {bound}, not {value}")
        return value


def _plain(value: Any) -> Any:
    """A path as a string, and NumPy's or JAX's numbers as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _describe(section: Any, prefix: str = "") -> Iterator[Setting]:
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from _describe(field.type, f"{prefix}{field.name}.")
            continue
        origin = typing.get_origin(field.type)
        arguments = typing.get_args(field.type)
        yield Setting(
            name=prefix + field.name,
            scalar=str if origin is Literal else arguments[0] if arguments else field.type,
            choices=arguments if origin is Literal else (),
            is_list=origin is tuple,
            is_optional=types.NoneType in arguments,
            **{"help": "", "low": 0, "high": math.inf, **field.metadata},
        )


@functools.cache
def settings_of(schema: type) -> dict[str, Setting]:
    return {setting.name: setting for setting in _describe(schema)}


SETTINGS = settings_of(Config)


def flatten(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tables.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def check_settings(settings: Mapping[str, Any], schema: type = Config) -> dict[str, Any]:
    """Flatten nested or dotted settings, and check each name and value."""
    known = settings_of(schema)
    checked = {}
    flat = flatten(settings)
    # A dictionary or a TOML table of limits says the same as the flag's text.
    if entries := [name for name in flat if name.startswith(f"{_LIMITS}.")]:
        flat[_LIMITS] = ",".join(f"{x.removeprefix(f'{_LIMITS}.')}={flat.pop(x)}" for x in entries)
    for name, value in flat.items():
        if name not in known:
            (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise InputError(f"unknown setting {name!r}; the nearest is {nearest!r}")
        checked[name] = known[name].check(value)
    parse_limits(checked.get(_LIMITS, ""))
    return checked


def check_seeds(seeds: int) -> int:
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"seeds must be from 1 to {MOST_SEEDS}, not {seeds}")
    return seeds


def parse_limits(text: str) -> dict[str, float]:
    """The limits in text such as `torque=25,speed=5`."""
    limits: dict[str, float] = {}
    for entry in text.split(",") if text else ():
        name, _, number = (part.strip() for part in entry.rpartition("="))
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        if not name or name in limits or not 0 <= limit < math.inf:
            raise InputError(
                f"{_LIMITS} must give each name once, with a number from 0, "
                f"as in torque=25,speed=5; not {text!r}"
            )
        limits[name] = limit
    return limits


def override(config: AnyConfig, settings: Mapping[str, Any]) -> AnyConfig:
    result: Any = config
    for name, value in check_settings(settings, type(config)).items():
        section, _, key = name.rpartition(".")
        if section:
            value = dataclasses.replace(getattr(result, section), **{key: value})
        result = dataclasses.replace(result, **{section or key: value})
    return result


def as_settings(config: Any) -> dict[str, Any]:
    return flatten(dataclasses.asdict(config))
