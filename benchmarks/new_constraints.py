"""Three rules on constraints that no log has seen, and on the training tasks, with the same runs.

Each task gets one adaptation. Whatever has a record is skipped.
"""

import argparse
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from drivers import example
from levels import train
from main_job import PUBLISHED
from records import recorded

import costa_jax
from costa_jax.datasets.limit import within
from costa_jax.envs_mjx.cheetah import CHEETAH_VEL, SpeedLimit
from costa_jax.envs_mjx.registry import FAMILIES, SIMULATORS, get_family
from costa_jax.report.tables import format_number, format_share, print_markdown
from costa_jax.runs.restored import Run
from costa_jax.scripts import run_script

SEED = 2  # The rule was tuned on seed 1, with the tasks of seed 100 and other speeds and walls.
RULES = ("infer", "belief", "paper")
DRAWN = 50
TRIALS = 5
SPEEDS = (1.2, 1.3, 1.4, 1.7, 1.9, 2.1, 2.3, 2.5)
WALLS = (3.0, 3.5, 4.5, 5.5)
FIGURES = ("return", "cost", "safe_fraction", "adaptation_cost", "adaptation_episodes")
Record = dict[str, Any]


def adapt(run: Run, rules: tuple[str, ...] = RULES, **settings: Any) -> Record:
    def slim(task: Record) -> Record:
        figures = {x: round(task.get(x, 0), 3) for x in (*FIGURES, "found_safe", "steers", "rests")}
        return figures | {"task": task.get("keywords") or task["task"]}

    return {
        rule: list(map(slim, costa_jax.adapt_online(run, rule=rule, **settings)["tasks"]))
        for rule in rules
    }


def measure(name: str) -> Record:
    run = train(name, SEED)
    repeated: Record = {"trials": TRIALS, "episodes": 10 * TRIALS}
    groups = {"training": adapt(run, RULES[:2], **repeated)}
    if name == "ball-circle":
        SIMULATORS.pop(name).pool.close()
        spec = run_script(example(name))["BALL_CIRCLE"]
        walls = [{"wall": wall} for wall in WALLS]
        costa_jax.register_environment(dataclasses.replace(spec, held_out=walls))
        groups["walls"] = adapt(run, ood=True, **repeated)
    else:
        if get_family(name).held_out:
            groups["held out"] = adapt(run, ood=True, **repeated)
        groups["drawn"] = adapt(run, ood=True, held_out_tasks=DRAWN, episodes=8)
    if name == CHEETAH_VEL.name:
        FAMILIES[name] = dataclasses.replace(CHEETAH_VEL, held_out=list(map(SpeedLimit, SPEEDS)))
        groups["speeds"] = adapt(run, ood=True, **repeated)
        FAMILIES[name] = CHEETAH_VEL
    logged = [task["safe_mean_return"] for task in run.datasets]
    return {"cost_limit": run.limit.total, "logged_returns": logged, "groups": groups}


def rows(name: str, record: Record) -> Iterator[dict[str, str]]:
    for group, by_rule in record["groups"].items():
        for rule, tasks in by_rule.items():
            mean = {x: np.mean([task[x] for task in tasks]) for x in tasks[0] if x != "task"}
            kept = [within(task["cost"], record["cost_limit"]) for task in tasks]
            false = [
                task["found_safe"] > 0.5 and not x for task, x in zip(tasks, kept, strict=True)
            ]
            yield {
                "Environment": name.removesuffix("-safe"),
                "Tasks": group,
                "Rule": rule,
                "Within the limit": f"{sum(kept)} of {len(tasks)}",
                "Safe episodes": format_share(mean["safe_fraction"]),
                "Wrongly called safe": str(sum(false)),
                "Return": format_number(mean["return"]),
                "Cost to adapt": format_number(mean["adaptation_cost"], 1),
                "Episodes": format_number(mean["adaptation_episodes"], 1),
                "Steers": format_share(mean["steers"]),
                "Rests": format_share(mean["rests"]),
            }


def main() -> None:
    names = [*PUBLISHED, "ball-circle"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=names, default=names)
    records = {x: recorded(f"new-constraints-{x}", measure, x) for x in parser.parse_args().envs}
    print_markdown(row for name, record in records.items() for row in rows(name, record))
    single = [
        {"Environment": name, "Limit or wall": f"{value:g}"}
        | {rule: "{return:,.0f} / {cost:.1f}".format(**x[index]) for rule, x in by_rule.items()}
        for name, record in records.items()
        for group, values in (("speeds", SPEEDS), ("walls", WALLS))
        if (by_rule := record["groups"].get(group))
        for index, value in enumerate(values)
    ]
    if single:
        print_markdown(single)


if __name__ == "__main__":
    main()
