"""All eight methods and their reference on the demo's tasks, and two of them on cheetah-walk's."""

from typing import Any

from records import WORK, recorded, run_parts

import costa_jax
from costa_jax.companions.continual.methods import METHODS
from costa_jax.report.tables import print_continual, print_rows

HERE = WORK / "continual"
SEEDS = (0, 1, 2)
IN_SEQUENCE = [method for method in METHODS if method != "multitask"]


def measure_methods() -> dict[str, Any]:
    """The demo's runs count among them."""
    costa_jax.run_demo("continual", HERE / "demo")
    for seed in SEEDS:
        for method in IN_SEQUENCE:
            base = "demo" if (HERE / "demo" / f"seed{seed}" / method).exists() else "others"
            costa_jax.train_continual(
                HERE / base / f"seed{seed}" / method, method=method, seed=seed, preset="cpu"
            )
    return costa_jax.report_continual([HERE / "demo", HERE / "others"], HERE)


def methods() -> None:
    print_continual(recorded("continual-methods", measure_methods))


def measure_multitask() -> dict[str, Any]:
    folder = HERE / "multitask"
    for seed in SEEDS:
        for popart in (False, True):
            out = folder / f"{'popart' if popart else 'plain'}-seed{seed}"
            costa_jax.train_continual(
                out, method="multitask", popart=popart, seed=seed, preset="cpu"
            )
    return costa_jax.report_continual(folder, folder)


def multitask() -> None:
    print_continual(recorded("continual-multitask", measure_multitask))


def measure_cheetah() -> dict[str, Any]:
    settings: dict[str, Any] = {"tasks": ["cheetah-walk-safe"], "preset": "cpu"}
    folder = HERE / "cheetah"
    by_task = []
    for seed in SEEDS:
        for method in ("finetune", "packnet"):
            out = folder / f"{method}-seed{seed}"
            results = costa_jax.train_continual(out, method=method, seed=seed, **settings)
            by_task += [{"method": method, "seed": seed, **row} for row in results["tasks"]]
    return costa_jax.report_continual(folder, folder) | {"by_task": by_task}


def cheetah() -> None:
    record = recorded("continual-cheetah-walk", measure_cheetah)
    print_continual(record)
    print_rows("By task", record["by_task"])


if __name__ == "__main__":
    run_parts(__doc__, methods, multitask, cheetah)
