"""Running a user's Python file."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from costa_jax.errors import InputError, first_line


def run_script(path: Path) -> dict[str, Any]:
    """The names that it defines."""
    file = path.resolve()
    sys.path.append(str(file.parent))  # As for any script, its neighbours can be imported.
    try:
        return runpy.run_path(str(file))
    except Exception as error:  # The file is the user's, and may raise anything.
        raise InputError(f"cannot run {path}: {describe_error(error, str(file))}") from error


def describe_error(error: Exception, file: str = "") -> str:
    lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
    where = f"line {lines[-1]}: " if lines else ""
    return f"{where}{type(error).__name__}: {first_line(error)}"
