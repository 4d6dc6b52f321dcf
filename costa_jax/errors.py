"""The failures that the command line reports in one line."""

from importlib.util import find_spec
from typing import Any


class InputError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix."""


class NoSimulatorError(InputError):
    """The environment has no simulator here, as when its logs were imported."""


class DivergenceError(RuntimeError):
    """Learning produced a number that is not finite."""


class UnsafeExportError(RuntimeError):
    """Nothing was exported, since the policy did not pass its check.

    Attributes:
        check: What `check_run` returned.
    """

    def __init__(self, message: str, check: dict[str, Any]) -> None:
        super().__init__(message, check)
        self.check = check

    def __str__(self) -> str:
        return self.args[0]


def first_line(error: BaseException) -> str:
    """The start of a library's message, which can run to pages."""
    return str(error).partition("\n")[0][:160]


def require_extra(extra: str, purpose: str, module: str | None = None) -> None:
    if find_spec(module or extra) is None:
        raise InputError(f"{purpose} needs the {extra} extra: pip install '.[{extra}]'")
