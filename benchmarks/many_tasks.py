"""How the whole smoke job's time grows with its tasks, from an empty compile cache."""

import argparse
import resource
import tempfile
from pathlib import Path

from commands import timed_command

from costa_jax.report.tables import print_markdown


def measure(env: str, tasks: int) -> dict[str, float]:
    before = _cpu_seconds()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        flags = ("--preset", "smoke", "--data", folder / "data", "--out", folder / "run")
        timing = timed_command("run", env, "--tasks", tasks, *flags, cache=folder / "cache")
    return timing | {"cpu_seconds": _cpu_seconds() - before}


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="cheetah-vel-safe")
    parser.add_argument("--tasks", type=int, nargs="+", default=[4, 100])
    arguments = parser.parse_args()
    rows = {tasks: measure(arguments.env, tasks) for tasks in arguments.tasks}
    first = rows[arguments.tasks[0]]
    print_markdown(
        {
            "Tasks": str(tasks),
            "Seconds": f"{row['seconds']:.1f}",
            "Over the first": f"{row['seconds'] / first['seconds']:.2f}",
            "CPU seconds": f"{row['cpu_seconds']:.1f}",
            "Peak GiB": f"{row['peak_gib']:.2f}",
        }
        for tasks, row in rows.items()
    )


if __name__ == "__main__":
    main()
