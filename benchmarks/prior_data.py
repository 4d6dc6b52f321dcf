"""COG on pictures, fine-tuning, and unlabelled logs in the main job."""

from typing import Any

import numpy as np
from records import DATA, WORK, print_ranges, recorded, run_parts

import costa_jax
from costa_jax.companions.prior_data.demo import NEW_START, STARTS, compare, write_data
from costa_jax.datasets.exchange import find_datasets, read_dataset
from costa_jax.datasets.storage import Log, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.report.tables import format_range, print_demo, print_markdown

HERE = WORK / "prior-data"
SEEDS = (0, 1, 2)
EPISODES = 100
ENV = "cheetah-vel-safe"
TRIALS = 10


def measure_pictures(seed: int) -> list[dict[str, Any]]:
    """The demo, seen in pictures by a smaller network."""
    folder = HERE / f"pictures-seed{seed}"
    env = "u-maze-pictures"
    write_data(folder, seed, env)
    return list(compare(folder, seed, False, STARTS, env=env, channels=4, batch_size=32, epochs=12))


def pictures() -> None:
    rows = recorded("prior-data-pictures", measure_pictures, 0)
    print_demo({"demo": "pictures", "preset": "cpu", "rows": rows})


def measure_finetuning(seed: int) -> dict[str, dict[str, float]]:
    """From the end of cloning. The offline control gets as many updates as fine-tuning does."""
    folder = HERE / f"finetuning-seed{seed}"
    first = 2
    more = (5, 12)
    write_data(folder, seed)
    settings: dict[str, Any] = {"env": "u-maze", "task": NEW_START, "seed": seed, "keep_every": 1}
    data = (folder / "task.npz", folder / "prior.npz")
    offline = folder / "offline"
    costa_jax.train_cog(*data, offline, preset="cpu", epochs=first + more[-1], **settings)
    checkpoints = {"undertrained": (offline, first)}
    checkpoints |= {f"offline, {epochs} epochs": (offline, first + epochs) for epochs in more}
    for replay in ("pooled", "online", "balanced"):
        out = folder / replay
        costa_jax.finetune_cog(offline, out, checkpoint_epoch=first, epochs=more[-1], replay=replay)
        checkpoints |= {f"{replay}, {epochs} epochs": (out, epochs) for epochs in more}
    figures = {}
    for name, (run, epoch) in checkpoints.items():
        results = costa_jax.load_cog(run, checkpoint_epoch=epoch).evaluate(EPISODES)
        figures[name] = {x: results[x] for x in ("success", "return")}
    return figures


def finetuning() -> None:
    records = [recorded(f"prior-data-finetuning-seed{x}", measure_finetuning, x) for x in SEEDS]
    print_ranges({name: [record[name] for record in records] for name in records[0]})


def split_data() -> None:
    """Every tenth episode keeps its labels. All tasks' other episodes are the prior data."""
    costa_jax.collect_datasets(costa_jax.make_config(ENV, "cpu"), DATA)
    for path in find_datasets(DATA):
        if path.parent.name.startswith(ENV):
            steps, provenance = read_dataset(path)
            labelled = (np.cumsum(steps.done) - steps.done) % 10 == 9
            for name, rows in (("tenth", labelled), ("rest", ~labelled)):
                part = Log(Transition(*(column[rows] for column in steps)), provenance)
                write_log(HERE / name / path.relative_to(DATA), part)


def measure_main_job(seed: int, with_prior: bool) -> list[dict[str, Any]]:
    if not (HERE / "rest").exists():
        split_data()
    config = costa_jax.make_config(ENV, "cpu", {"seed": seed})
    out = HERE / f"main-job-{'with' if with_prior else 'without'}-seed{seed}"
    run = costa_jax.train_offline(config, HERE / "tenth", out, prior=[HERE / "rest"] * with_prior)
    tasks = costa_jax.adapt_online(run, trials=TRIALS)["tasks"]
    return [{x: task[x] for x in ("task", "return", "cost", "safe_fraction")} for task in tasks]


def main_job() -> None:
    records = {
        (name, seed): recorded(
            f"prior-data-{name}-seed{seed}", measure_main_job, seed, name == "with"
        )
        for seed in SEEDS
        for name in ("with", "without")
    }
    print_markdown(
        {"Task": str(task), "Prior": name}
        | {
            figure: format_range([records[name, seed][task][figure] for seed in SEEDS])
            for figure in ("return", "cost", "safe_fraction")
        }
        for task in range(len(records["with", 0]))
        for name in ("without", "with")
    )


if __name__ == "__main__":
    run_parts(__doc__, pictures, finetuning, main_job)
