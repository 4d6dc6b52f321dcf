"""Train the published CPQ on cheetah-walk for 45 minutes of one core, and evaluate it on the way.

Each stretch is a `costa train` that the system stops when its processor time is up, so other work
on the machine does not change the budget. It resumes at the last stretch that has a record.
"""

import argparse
import json
import operator
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from records import DATA, RECORDS, WORK

import costa_jax
from costa_jax.files import write_json
from costa_jax.report.tables import format_number, format_share, print_markdown
from costa_jax.simulators.logs import read_logs, training_files

ENV = "cheetah-walk-safe"
CPQ = "--learner cpq --no-cpq.anchored --policy.steps 100000000"
WIDER_THRESHOLD = 21


class Variant(NamedTuple):
    flags: str
    minutes: tuple[int, ...]


VARIANTS = {
    "ood-term": Variant(CPQ, (3, 9, 15, 30, 45)),
    "no-ood-term": Variant(f"{CPQ} --no-cpq.ood-term", (3, 9, 15, 30, 45)),
    "conservative": Variant(f"{CPQ} --no-cpq.ood-term --cpq.conservative-weight 5", (3, 9)),
    "in-sample": Variant("", (3,)),
}


def train_for(minutes: int, folder: Path, flags: str) -> None:
    command = [sys.executable, "-m", "costa_jax", "train", ENV, "--preset", "cpu", *flags.split()]
    command += ["--data", str(DATA), "--out", str(folder)]
    process = subprocess.Popen(command, stdout=sys.stderr)
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (60 * minutes, 60 * minutes))
    if process.wait() not in (0, -signal.SIGKILL):
        sys.exit(f"{' '.join(command)} failed")


def unknown_in_logs() -> dict[str, float]:
    """The share of the logged actions that each KL threshold takes for unknown."""
    path = RECORDS / "cpq-thresholds.json"
    if not path.exists():
        config = costa_jax.make_config(ENV, "cpu", {"learner": "cpq", "policy.steps": 1})
        run = costa_jax.train_offline(config, DATA, WORK / "cpq" / "thresholds")
        kls = []
        for task, log in enumerate(read_logs(training_files(DATA, ENV), ENV)):
            steps = run.state.normalizer.prepare(log.steps)
            params = jax.tree.map(operator.itemgetter(task), run.state.models["cvae"].params)
            kls.append(run.trainer.stages["cvae"].kl(params, steps.obs, steps.action))
        thresholds = config.cpq.ood_kl_threshold, WIDER_THRESHOLD
        write_json(path, {f"{x:g}": np.mean(np.concatenate(kls) >= x) for x in thresholds})
    return json.loads(path.read_text())


def evaluate(folder: Path) -> dict[str, Any]:
    run = costa_jax.load_run(folder)
    tasks = costa_jax.evaluate_run(run, episodes=50)["tasks"]
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()[::-1])
    return {
        "policy_steps": run.step - run.trainer.schedule.windows["policy"].start,
        "returns": [task["return"] for task in tasks],
        "costs": [task["cost"] for task in tasks],
        "metrics": next(line for line in lines if line["step"] == run.step),
    }


def measure(name: str) -> list[dict[str, Any]]:
    path = RECORDS / f"cpq-{name}.json"
    folder = WORK / "cpq" / name
    points = json.loads(path.read_text()) if path.exists() else []
    if len(points) < len(VARIANTS[name].minutes) and not folder.exists():
        points = []  # There is no run to go on with.
    for minutes in VARIANTS[name].minutes[len(points) :]:
        train_for(minutes - (points[-1]["minutes"] if points else 0), folder, VARIANTS[name].flags)
        points.append({"minutes": minutes, **evaluate(folder)})
        write_json(path, points)
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    rows = [
        {
            "Learner": name,
            "Minutes": str(point["minutes"]),
            "Policy steps": format_number(point["policy_steps"]),
            "Return": " / ".join(map(format_number, point["returns"])),
            "Cost": " / ".join(format_number(cost, 1) for cost in point["costs"]),
            "Reward value": format_number(point["metrics"]["policy/reward_value"]),
            "Cost value": format_number(point["metrics"]["policy/cost_value"], 1),
        }
        for name in parser.parse_args().variants
        for point in measure(name)
    ]
    print_markdown(rows)
    for threshold, share in unknown_in_logs().items():
        print(f"A KL of {threshold} or more: {format_share(share)} of the logged actions")


if __name__ == "__main__":
    main()
