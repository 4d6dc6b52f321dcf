"""The `costa` program. Commands import JAX only when they run, which keeps `--help` quick."""

import argparse
import gc
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from costa_jax.cli import (
    adapt,
    bench,
    collect,
    compare,
    continual,
    data,
    encoder_test,
    evaluate,
    export,
    multi_agent,
    options,
    prior_data,
    report,
    run,
    skills,
    sweep,
    train,
    transfer,
    video,
)
from costa_jax.errors import DivergenceError, InputError, UnsafeExportError, first_line
from costa_jax.files import cache_folder
from costa_jax.scripts import run_script
from costa_jax.signals import Terminated
from costa_jax.version import VERSION

_COMMANDS = {
    "run": run,
    "collect": collect,
    "train": train,
    "adapt": adapt,
    "eval": evaluate,
    "transfer": transfer,
    "compare": compare,
    "sweep": sweep,
    "encoder-test": encoder_test,
    "bench": bench,
    "report": report,
    "video": video,
    "export": export,
    "data": data,
    "prior-data": prior_data,
    "skills": skills,
    "continual": continual,
    "multi-agent": multi_agent,
}


def _whole_number(text: str) -> int:
    """Such as 100000 or 1e5."""
    if not (number := float(text)).is_integer():
        raise ValueError(text)
    return int(number)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("type", int, _whole_number)
        # Before Python 3.14, it takes -1e3 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="costa", description="Offline safe meta reinforcement learning.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        # An abbreviation that works today could be made ambiguous by a new flag.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        _hush_orbax()
        # Imports and tracing make millions of objects, which the collector would keep rereading.
        gc.set_threshold(100_000)
        logging.getLogger("jax._src.debugging").disabled = True  # It repeats a callback's error.
        if arguments.command != "bench":  # It times the compiler.
            _keep_compiled_programs()
        if not getattr(arguments, "distributed", False):
            os.environ["TPU_HOST_BOUNDS"] = "1,1,1"  # Or a host of a pod waits for all the others.
        for plugin in getattr(arguments, "plugin", ()):
            run_script(Path(plugin))
        if getattr(arguments, "env_file", None):
            options.attach_environment(arguments)
        _COMMANDS[arguments.command].execute(arguments)
    except InputError as error:
        return _fail(str(error), 2)
    except UnsafeExportError:  # The command has printed the check.
        return _fail("nothing was exported, since the check did not pass; see --force-unsafe", 3)
    except (DivergenceError, OSError) as error:
        return _fail(str(error), 1)
    except RuntimeError as error:
        # JAX hands back the text of an error that a compiled program's callback raised.
        if cause := re.search(r"\bInputError: (.*)", str(error)):
            return _fail(cause[1], 2)
        if "RESOURCE_EXHAUSTED" in str(error):
            return _fail(f"out of memory; lower the job's sizes ({first_line(error)})", 1)
        raise
    except KeyboardInterrupt:
        return _fail("interrupted; the same command takes up from what was saved", 130)
    except Terminated:
        return _fail("terminated; the same command takes up from what was saved", 143)
    return 0


def _hush_orbax() -> None:
    """A failed save or restore raises. It also logs pages, and a trace for each array it drops."""

    def hook(failure: "sys.UnraisableHookArgs") -> None:
        if str(failure.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(failure)

    for name in ("absl", "asyncio"):
        logging.getLogger(name).disabled = True
    sys.unraisablehook = hook


def _keep_compiled_programs() -> None:
    """JAX reads these variables on import, which is still to come."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder()))
    # By default it keeps only what took a second, and a job has dozens of smaller programs.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _fail(message: str, status: int) -> int:
    print("costa:", " ".join(message.splitlines()), file=sys.stderr)
    return status
