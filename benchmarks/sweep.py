"""Time 16 learning rates as one `costa sweep`, against 16 separate commands.

Each side starts with an empty compile cache and the same data. The separate commands share theirs,
as a user's would, and do the same work: they train, adapt and evaluate, and write no report.
Further flags go to every command.
"""

import argparse
import json
import tempfile
import typing
from pathlib import Path

import numpy as np
from commands import in_new_process, timed_command
from records import DATA, RECORDS, device_record

from costa_jax.bench.suite import describe_machine
from costa_jax.config.schema import Preset
from costa_jax.files import write_json
from costa_jax.report.tables import print_markdown

ENV = "cheetah-walk-safe"
RATES = [f"{rate:.2g}" for rate in np.geomspace(1e-4, 3e-2, 16)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--preset", choices=typing.get_args(Preset), default="cpu")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--out", type=Path, default=RECORDS)
    arguments, settings = parser.parse_known_args()
    machine = in_new_process(describe_machine)
    job = [ENV, "--preset", arguments.preset, "--data", arguments.data]
    timed_command("collect", *job)
    job += settings
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = ["--out", folder / "sweep", "--in-sample.learning-rate", *RATES]
        together = timed_command("sweep", *job, *flags, cache=folder / "one")["seconds"]
        sweep = json.loads((folder / "sweep/sweep.json").read_text())
        separate = 0.0
        for rate in RATES:  # Given twice, a value makes a grid of one point.
            flags = ["--out", folder / rate, "--in-sample.learning-rate", rate, rate]
            separate += timed_command("sweep", *job, *flags, cache=folder / "many")["seconds"]
    seconds = {"one sweep": together, "16 commands": separate}
    record = {
        **machine,
        "env": ENV,
        "flags": settings,
        "seconds": seconds,
        "summary": sweep["summary"],
    }
    write_json(device_record(arguments.out, f"sweep-{arguments.preset}", machine), record)
    print_markdown({"Way": way, "Seconds": f"{x:.0f}"} for way, x in seconds.items())


if __name__ == "__main__":
    main()
