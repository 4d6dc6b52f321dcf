"""Compare the six methods with `costa compare`, and print the tables of their records.

COSTA also adapts by the published rule, on the same runs.
"""

import argparse
import json
import shutil
import typing
from typing import Any

from records import DATA, RECORDS, WORK

import costa_jax
from costa_jax.config.schema import Method
from costa_jax.files import write_json
from costa_jax.report.comparison import comparison_markdown

SEEDS = {"cheetah-vel-safe": 3, "ant-dir-safe": 1, "cheetah-walk-safe": 1}
EVALUATION = {"adapt.trials": 10, "adapt.episodes": 50}
METHODS = {name: {"method": name} for name in typing.get_args(Method)}
METHODS["costa"] |= {"adapt.rule": "belief"}  # Like the others, it can only choose a context.
METHODS["costa-paper-rule"] = {"method": "costa", "adapt.rule": "paper"}


def measure(env: str) -> dict[str, Any]:
    path = RECORDS / f"methods-{env}.json"
    folder = WORK / "methods" / env
    if not path.exists():
        configs = {
            name: costa_jax.make_config(env, "cpu", x | EVALUATION) for name, x in METHODS.items()
        }
        comparison = costa_jax.compare_methods(configs, SEEDS[env], DATA, folder)
        shutil.copy(folder / "comparison.png", path.with_suffix(".png"))
        write_json(path, {key: value for key, value in comparison.items() if key != "rows"})
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=SEEDS, default=SEEDS)
    for env in parser.parse_args().envs:
        print(comparison_markdown(measure(env)))


if __name__ == "__main__":
    main()
