"""Measure costa-jax beside its baselines, record the figures, and print them as Markdown.

A record is kept per device. Naming comparisons measures those alone and keeps the others.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import against_release
import comparisons
from commands import in_new_process
from comparisons import ANT, CHEETAH
from gaits import GO1
from records import RECORDS, Row, commit, device_record

from costa_jax.bench.suite import describe_machine
from costa_jax.config.schema import Preset
from costa_jax.files import write_json
from costa_jax.report.tables import format_rate, print_markdown


class Scale(NamedTuple):
    preset: Preset
    pytorch_preset: Preset | None
    envs: int
    brax_envs: int
    repeats: int


SCALES = {
    "rehearsal": Scale("smoke", "smoke", 4, 4, 1),
    "cpu": Scale("cpu", "cpu", 512, 64, 9),
    "gpu": Scale("accelerator", "paper", 8192, 8192, 3),
    "tpu": Scale("accelerator", None, 8192, 8192, 3),  # PyTorch does not train on a TPU.
}


def plan(
    platform: str, rehearse: bool, headline: bool = False
) -> dict[str, Callable[[], Iterator[Row]]]:
    """What is compared on this kind of device, with what matters most first."""
    preset, size, envs, brax_envs, repeats = SCALES["rehearsal" if rehearse else platform]
    few = min(repeats, 3)

    def for_robot(robot: str, env: str) -> dict[str, Any]:
        rollouts = partial(comparisons.against_gymnasium, env, preset, envs, few)
        pytorch = partial(comparisons.against_pytorch, env, repeats=repeats)
        training = {f"pytorch-{size}-{robot}": partial(pytorch, size)} if size else {}
        physics = partial(comparisons.against_the_c_engine, env, preset, envs, repeats)
        brax = partial(comparisons.against_brax, env, preset, brax_envs, few)
        plain = partial(comparisons.against_vmap, env, preset, brax_envs, few)
        kernel = {f"kernel-{robot}": plain} if platform == "gpu" or rehearse else {}
        simulation = {f"physics-{robot}": physics, f"rollouts-{robot}": rollouts}
        return {**kernel, **simulation, **training, f"brax-{robot}": brax}

    first = {
        **for_robot("cheetah", CHEETAH),
        "seeds": partial(comparisons.many_seeds, preset, few),
    }
    ant = for_robot("ant", ANT)
    if headline:
        return first | {
            name: job for name, job in ant.items() if name.startswith(("kernel", "roll"))
        }
    on_a_cpu = {
        "physics-go1": partial(comparisons.against_the_c_engine, GO1, preset, envs, repeats),
        "joint-cheetah": partial(against_release.joint_step, CHEETAH, repeats),
        "joint-ant": partial(against_release.joint_step, ANT, repeats),
        "d3rlpy": partial(comparisons.against_d3rlpy, repeats),
        "pytorch-paper-cheetah": partial(comparisons.against_pytorch, CHEETAH, "paper", few),
    }
    return {
        **first,
        **ant,
        **(on_a_cpu if preset == "cpu" else {}),
        "second-start": partial(comparisons.second_start, preset),
    }


def _rows(job: Callable[[], Iterator[Row]]) -> list[Row]:
    return list(job())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="COMPARISON", help="default: all")
    parser.add_argument("--missing", action="store_true", help="skip those that have a record")
    parser.add_argument("--headline", action="store_true", help="the cheetah's, and Ant rollouts")
    parser.add_argument("--rehearse", action="store_true", help="an accelerator's, at tiny sizes")
    parser.add_argument("--out", type=Path, default=RECORDS, help="the record's folder")
    arguments = parser.parse_args()
    machine = in_new_process(describe_machine)
    jobs = plan(machine["platform"], arguments.rehearse)
    if unknown := set(arguments.names) - set(jobs):
        parser.error(f"unknown comparison {min(unknown)}; choose from {', '.join(jobs)}")
    path = device_record(arguments.out, "rehearsal" if arguments.rehearse else "speed", machine)
    results = json.loads(path.read_text())["results"] if path.exists() else {}
    failed = []
    for name in arguments.names or plan(
        machine["platform"], arguments.rehearse, arguments.headline
    ):
        if arguments.missing and name in results:
            continue
        try:
            results[name] = in_new_process(_rows, jobs[name])
        except Exception:  # One peer's fault must not cost the time that is left for the others.
            traceback.print_exc()
            failed.append(name)
        results = {name: results[name] for name in jobs if name in results}
        write_json(path, {"commit": commit(), **machine, "results": results})
    print_markdown(
        [
            {
                "Measure": row["measure"],
                "Case": row["case"],
                "Unit": row["unit"],
                "Ours": format_rate(row["ours"]),
                "Against": format_rate(row["other"]),
                "Ratio": f"{row['ratio']:.2f}",
            }
            for rows in results.values()
            for row in rows
        ]
    )
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
