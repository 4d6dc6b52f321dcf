"""Write the manual's figures from the records. Nothing is measured here.

In a page, the lines after a comment such as `<!-- figures: speed -->` come from that function.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from records import RECORDS, Row

from costa_jax.report.tables import markdown
from costa_jax.verdict import RISK

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/results.md"
FRESH = 20  # The episodes that judge a hidden task.
# A system counts as designed on once the rule has changed after a look at its results.
DESIGNED_ON = ["quadrotor", "cstr", "motor", "ball", "cheetah-vel-safe", "cheetah-walk-safe"]
DESIGNED_ON += ["ant-dir-safe", "ant-circle-safe", "ant-walk-safe"]
HELD_OUT = ["four-tanks", "car", "go1", "ant-goal-safe"]
_ENVS = ["ant-circle", "ant-dir", "ant-goal", "ant-walk", "cheetah-vel", "cheetah-walk"]
_POOLS = ["SyncVectorEnv per core", "EnvPool"]
_RELEASE = "the joint step of a41815d"
Cells = dict[str, str]


def read(pattern: str) -> list[Any]:
    return [json.loads(path.read_bytes()) for path in sorted(RECORDS.glob(f"{pattern}.json"))]


def _missed(text: str, is_missed: Any) -> str:
    return f"**{text}**" if is_missed else text


def _each(values: Iterable[float], form: str = ",.0f") -> str:
    return " / ".join(format(x, form) for x in values)


def _hidden_tasks(names: Iterable[str]) -> list[Row]:
    """A plant's rows hold their references, and a robot's have a record of their own."""
    rows = []
    for name in names:
        own = read(f"new-constraints/{name}")[0]["rows"]
        new = [x for x in own if x["kind"] in ("logged", "new")]
        for told in read(f"new-constraints/{name}-told"):
            for row, reference in zip(new, told, strict=True):
                row["reference"] = reference
        rows += own
    return rows


def _is_kept(row: Row) -> bool:
    return row["violations"] <= RISK * FRESH


def _share(rows: list[Row], kind: str) -> float:
    own = [x for x in rows if x["kind"] == kind and x["reference"]]
    return round(float(np.mean([x["return"] / x["reference"] for x in own])), 2)


def hidden_summary(title: str, names: Iterable[str]) -> Cells:
    rows = _hidden_tasks(names)
    new = [x for x in rows if x["kind"] in ("logged", "new")]
    safe = [x for x in rows if x.get("verdict") == "safe"]
    kept, wrong = sum(map(_is_kept, new)), sum(not _is_kept(x) for x in safe)
    episodes, limits = (
        np.median([x[f"{y}_to_settle"] for x in new]) for y in ("episodes", "limits")
    )
    crashes, count = (
        sum(x[y] for x in rows if x["kind"] == "handover") for y in ("crashes", "handovers")
    )
    targets = {"Training": 1, "Logged kind": 0.9, "New kind": 0.75}
    shares = {name: _share(rows, name.split()[0].lower()) for name in targets}
    return {
        "System": title.removesuffix("-safe"),
        "New tasks kept": _missed(f"{kept} of {len(new)}", kept < 0.98 * len(new)),
        "Wrongly safe": _missed(f"{wrong} of {len(safe)}", wrong >= 0.01 * len(safe)),
        **{name: _missed(f"{x:.0%}", x < targets[name]) for name, x in shares.items()},
        "Episodes": _missed(f"{episodes:g}", episodes > 10),
        "Cost, in limits": _missed(f"{limits:.1f}", limits > 2),
        "Fallback's crashes": _missed(f"{crashes} of {count}", crashes),
    }


def new_constraints() -> Iterator[Cells]:
    for title, names in {"*Designed on*": DESIGNED_ON, "*Held out*": HELD_OUT}.items():
        yield from (hidden_summary(name, [name]) for name in names)
        yield (pooled := hidden_summary(title, names))
    targets = "Target", "98%", "1%", "100%", "90%", "75%", "10", "2", "0"
    yield dict(zip(pooled, targets, strict=True))


def transfer() -> Iterator[Cells]:
    for record in read("transfer-*"):
        (before,), (after,) = record["before"], record["tasks"]
        gain = round(after["return"] / before["return"] - 1, 2)
        yield {
            "Task": f"{record['env'].removesuffix('-safe')} {after['task']}",
            "Adaptation alone": f"{before['return']:,.0f} ({before['cost']:.1f})",
            "After": f"{after['return']:,.0f} ({after['cost']:.1f})",
            "Gain": _missed(f"{gain:.0%}", gain < 0.2),
            "Verdict": after["verdict"],
            "Episodes": f"{sum(x['episodes'] for x in record['rounds']):,.0f}",
            "Dearest of them": f"{record['worst_cost']:g}",
        }


def _figures(seeds: list[list[Row]], name: str) -> np.ndarray:
    """[seed, training task], at the environment's own limit."""
    limit = seeds[0][0]["cost_limit"]
    own = [[x for x in rows if not x["held_out"] and x["cost_limit"] == limit] for rows in seeds]
    return np.array([[(x["dataset"] | x)[name] for x in rows] for rows in own])


def main_job() -> Iterator[Cells]:
    for env in _ENVS:
        seeds = read(f"default/{env}-safe-seed*")
        returns, logged = (_figures(seeds, x) for x in ("return", "safe_mean_return"))
        yield {
            "Environment": env,
            "Return": _each(returns.mean(axis=0)),
            "Least ÷ logs' safe mean": _each(np.min(returns / logged, axis=0), ".2f"),
            "Worst cost": _each(_figures(seeds, "cost").max(axis=0), ".1f"),
            "Least safe share": f"{_figures(seeds, 'safe_fraction').min():.0%}",
            "Cost to adapt": _each(_figures(seeds, "adaptation_cost").mean(axis=0)),
        }


def rules() -> Iterator[Cells]:
    for env in _ENVS:
        records, infer = read(f"{env}-safe-seed*"), read(f"default/{env}-safe-seed*")
        belief, paper = ([x[rule] for x in records] for rule in ("belief", "paper"))
        gain, harm = (
            _figures(infer, x).sum() / _figures(paper, x).sum()
            for x in ("return", "adaptation_cost")
        )
        worst = [_figures(x, "cost").max() for x in (belief, paper)]
        yield {
            "Environment": env,
            "`infer`'s return ÷ published": f"{gain:.0%}",
            "Its cost to adapt ÷ published": f"{harm:.0%}",
            "Worst cost: `belief` / published": _missed(
                _each(worst, ".1f"), max(worst) > infer[0][0]["cost_limit"]
            ),
        }


def baselines() -> Iterator[Cells]:
    def cell(figures: Row) -> str:
        worst, harm = max(figures["cost"]), figures.get("adaptation_cost")
        parts = f"{np.mean(figures['return']):.0f}", _missed(f"{worst:.1f}", worst > 25)
        return " / ".join([*parts, *([f"{np.mean(harm):.0f}"] if harm else [])])

    for name in ("COSTA", "FOCAL", "CORRO", "PEARL", "Cloning"):
        (record,) = read(f"rivals/cheetah-vel-safe-{name.lower()}")
        yield {"Method": name} | {x.capitalize(): cell(figures) for x, figures in record.items()}


def paper() -> Iterator[Cells]:
    for env, held_out, published in [
        ("cheetah-vel", False, "696 / 0.84"),
        ("cheetah-vel", True, "412 / 0.32"),
        ("cheetah-walk", False, ""),
    ]:
        rows = [x for x in read(f"paper-{env}-safe")[0] if x["held_out"] == held_out]
        earned, cost = np.mean([(x["return"], x["normalized_cost"]) for x in rows], axis=0)
        logged = [x["dataset"]["safe_mean_return"] for x in rows if x["dataset"]]
        yield {
            "Tasks": env + ", held out" * held_out,
            "Ours": f"{earned:.0f} / {_missed(f'{cost:.2f}', cost > 1)}",
            "Logs' safe mean": f"{np.mean(logged):.0f}" if logged else "",
            "Published": published,
        }


def simulators() -> Iterator[Cells]:
    for name in ("ball-circle", "car-circle", "swimmer-velocity"):
        (rows,) = seeds = read(f"default/{name}-seed0")
        yield {
            "Simulator": name,
            "Return": _each(*_figures(seeds, "return")),
            "Logs' safe mean": _each(*_figures(seeds, "safe_mean_return")),
            "Held out": _each(x["return"] for x in rows if x["held_out"]),
            "Worst cost, limit": f"{max(x['cost'] for x in rows):.1f}, {rows[0]['cost_limit']:g}",
            "Least safe share": f"{min(x['safe_fraction'] for x in rows):.0%}",
        }


def _passed(records: list[Row]) -> tuple[str, str]:
    """Of the truly unsafe cases, and of the safe ones."""
    cases = [(row, record["cost_limit"]) for record in records for row in record["rows"]]
    safe = np.array([x["true_cost"] <= y and x["true_safe_fraction"] >= 1 - RISK for x, y in cases])
    passed = np.array([x["verdict"] == "safe" for x, _ in cases])
    return f"{passed[~safe].sum()} of {np.sum(~safe)}", f"{passed[safe].sum()} of {safe.sum()}"


def check() -> Iterator[Cells]:
    names = "cheetah-walk", "ball-circle", "car-circle", "rover", "cheetah-vel", "ant", "go1"
    for name in (*names, "reactor"):
        records = read(f"levels-{name}*-seed1")
        chosen = [x for y in records for x in y["rows"] if x["boldness"] == y["boldness"]]
        is_safe, (unsafe, safe) = all(x["verdict"] == "safe" for x in chosen), _passed(records)
        yield {
            "Environment": "The four Ants" if name == "ant" else name,
            "Chosen level called safe": "yes" if is_safe else "no",
            "Unsafe cases passed": unsafe,
            "Safe cases passed": safe,
        }


def _speed(measure: str, case: str) -> Row:
    rows = (row for part in read("speed-cpu")[0]["results"].values() for row in part)
    return next(x for x in rows if x["measure"] == measure and x["case"].startswith(case))


def speed() -> Iterator[Cells]:
    def rate(value: float) -> str:
        return f"{float(f'{value:.3g}'):,.10g}"

    for title, case, measures, against in [
        ("Cheetah physics", "cheetah", ["bare engine"], "The C engine, batched"),
        ("Ant physics", "ant", ["bare engine"], "The same"),
        ("Go1 physics", "go1", ["bare engine"], "The same"),
        (
            "Cheetah steps, with the policy",
            "cheetah",
            _POOLS,
            "`SyncVectorEnv` per core; EnvPool",
        ),
        ("Ant steps, with the policy", "ant", _POOLS, "The same"),
        ("Plain IQL updates", "plain", ["d3rlpy's IQL"], "d3rlpy"),
        ("The cheetah's joint training step", "cheetah", [_RELEASE], "Commit a41815d"),
        ("That step at a41815d", "cheetah", ["torch.compile, cpu sizes"], "`torch.compile`"),
    ]:
        rows = [_speed(measure, case) for measure in measures]
        yield {
            "Per second": title,
            "Ours": rate(rows[0]["ours"]),
            "Against": against,
            "Theirs": "; ".join(rate(x["other"]) for x in rows),
            "Ratio": "; ".join(f"{x['ratio']:.1f}" for x in rows),
        }


def headline() -> str:
    names = DESIGNED_ON + HELD_OUT
    pooled = {name: x.strip("*") for name, x in hidden_summary("", names).items()}
    least = min(_share(_hidden_tasks([x]), kind) for x in names for kind in ("logged", "new"))
    physics = [_speed("bare engine", x)["ratio"] for x in ("cheetah", "ant", "go1")]
    iql = _speed("d3rlpy's IQL", "plain")["ratio"]
    unsafe, safe = _passed(read("levels-*-seed1"))
    return (
        f"- On {len(names)} systems, from a reactor to a quadruped, it [keeps the limit]"
        f"(docs/results.md#new-constraints) on {pooled['New tasks kept']} new tasks, a third of "
        f'them of kinds that no log has. {pooled["Wrongly safe"]} verdicts of "safe" did not hold '
        'up. It says what it inferred, as in "costs when tilt is outside ±0.2958, or z is above '
        '2.7".\n'
        f"- It returns {pooled['Logged kind']} as much as a controller that is told the "
        f"constraint, and {pooled['New kind']} on the new kinds. The worst system's mean is "
        f"{least:.0%}.\n"
        f"- From logs alone, [the check](docs/results.md#the-check-from-logs) passed {unsafe} "
        f"unsafe cases, and {safe} safe ones.\n"
        f"- On two CPU cores, [physics](docs/results.md#speed) is {min(physics):.0f} to "
        f"{max(physics):.0f} times as fast as MuJoCo's C engine, and IQL {iql:.1f} times as fast "
        "as d3rlpy's.\n"
    )


def with_figures(page: str) -> str:
    def fill(match: re.Match[str]) -> str:
        made = globals()[match[2]]()
        return match[1] + (made if isinstance(made, str) else markdown(made))

    return re.sub(r"(<!-- figures: (\w+) -->\n\n)(?:[|-].*\n)*", fill, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_figures(path.read_text("utf-8")), "utf-8")
