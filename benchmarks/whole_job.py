"""Run `costa run` from no data with one preset and back end, and record each result as it comes.

An environment that has a record is skipped, and an unfinished run resumes, without a timing.
"""

import argparse
import json
import shutil
import tempfile
import typing
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from commands import check_out, in_new_process, timed_command
from records import RECORDS, ROOT, WORK, commit, device_record

from costa_jax.bench.suite import describe_machine
from costa_jax.config.schema import Backend, Preset
from costa_jax.files import write_json
from costa_jax.report.tables import print_markdown


def measure(env: str, flags: list[Any], work: Path, source: Path) -> dict[str, Any]:
    folder = work / env
    data = work / "data"
    fresh = not any(data.glob(f"*{env}_*"))
    timing = None
    if not (folder / "results.json").exists():
        paths = ["--data", data, "--out", folder]
        timing = timed_command(
            "run", env, *flags, *paths, cache=work / "cache" / env, source=source
        )
    results = json.loads((folder / "results.json").read_text())
    rows = [{key: row[key] for key in row if key != "attempts"} for row in results["tasks"]]
    return {"timing": timing if fresh else None, **results, "tasks": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="+", metavar="ENV")
    parser.add_argument("--preset", choices=typing.get_args(Preset), default="cpu")
    parser.add_argument("--backend", choices=typing.get_args(Backend), default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=1, help="jobs that share the machine")
    parser.add_argument("--warm", action="store_true", help="time the first again, once compiled")
    parser.add_argument("--timed", action="store_true", help="start anew, where it would resume")
    parser.add_argument("--commit", help="run that commit's package, and not this checkout's")
    parser.add_argument("--out", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    name = f"job-{arguments.preset}-{arguments.backend}-seed{arguments.seed}"
    name += f"-{arguments.commit}" if arguments.commit else ""
    machine = {"commit": arguments.commit or commit()} | in_new_process(describe_machine)
    path = device_record(arguments.out, name, machine)
    work = WORK / name
    source = check_out(arguments.commit, work / "source") if arguments.commit else ROOT
    jobs = json.loads(path.read_text())["jobs"] if path.exists() else {}
    flags = ["--preset", arguments.preset, "--backend", arguments.backend, "--seed", arguments.seed]

    missing = [env for env in arguments.envs if env not in jobs]
    if missing and arguments.timed:
        for folder in ("data", *missing, *(f"cache/{env}" for env in missing)):
            shutil.rmtree(work / folder, ignore_errors=True)
    at_once = min(arguments.at_once, len(missing))
    with ThreadPoolExecutor(arguments.at_once) as pool:
        started = {pool.submit(measure, env, flags, work, source): env for env in missing}
        for job in as_completed(started):
            if not job.exception():
                jobs[started[job]] = {"jobs_at_once": at_once, **job.result()}
                write_json(path, {**machine, "jobs": jobs})
    for job in started:
        job.result()  # One failure must not cost the others their records.

    first = arguments.envs[0]
    if arguments.warm and "warm_timing" not in jobs[first]:
        with tempfile.TemporaryDirectory() as folder:
            paths = ["--data", folder, "--out", Path(folder, "run")]
            cache = work / "cache" / first
            timing = timed_command("run", first, *flags, *paths, cache=cache, source=source)
        jobs[first]["warm_timing"] = timing
        write_json(path, {**machine, "jobs": jobs})
    print_markdown(
        {
            "Environment": env,
            "Task": str(row["task"]),
            "Return": f"{row['return']:,.0f}",
            "Cost": f"{row['cost']:.1f}",
            "Seconds": f"{job['timing']['seconds']:.0f}" if job["timing"] else "",
        }
        for env, job in jobs.items()
        for row in job["tasks"]
    )


if __name__ == "__main__":
    main()
