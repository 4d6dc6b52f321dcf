"""The main job, its rivals, and its data."""

from collections.abc import Iterator

import numpy as np
from drivers import DRIVERS
from records import ENCODERS, PUBLISHED, SEEDS, Row, read, record

from costa_jax.verdict import RISK
from tables.cells import Cells, column, count, each, interval, missed, short, span

_RIVALS = {
    "bc-safe": "BC-Safe",
    "bc-best": "BC on the best safe tenth",
    "caps": "After CAPS",
    "cdt": "CDT",
    "cpq": "CPQ",
}


def kept(seeds: list[list[Row]]) -> np.ndarray:
    within = column(seeds, "cost") <= column(seeds, "cost_limit")
    return within & (column(seeds, "safe_fraction") >= 1 - RISK - 1e-9)


def wrongly_safe(seeds: list[list[Row]]) -> np.ndarray:
    """For each task that was called safe, whether it was not."""
    return ~kept(seeds)[column(seeds, "found_safe") > 0]


def main_job() -> Iterator[Cells]:
    for name in (*PUBLISHED, "go1", *DRIVERS):
        if seeds := read(f"main-job/{name}-seed*"):
            returns, logged = (column(seeds, x).mean(1) for x in ("return", "safe_top_return"))
            is_kept, is_wrong = kept(seeds).ravel(), wrongly_safe(seeds)
            yield {
                "Environment": short(name),
                "Limit": f"{seeds[0][0]['cost_limit']:g}",
                "Seeds": str(len(seeds)),
                "Return": interval(returns),
                "÷ logs' best tenth": interval(returns / logged, ".2f"),
                "Kept": missed(count(is_kept), not is_kept.all()),
                "Wrongly safe": missed(count(is_wrong), is_wrong.any()),
                "Episodes": f"{np.median(column(seeds, 'adaptation_episodes')):g}",
                "Cost to adapt": interval(column(seeds, "adaptation_cost").mean(axis=1)),
            }


def _outcome(seeds: list[list[Row]]) -> str:
    """The return, the tasks that keep the limit, and any cost to adapt."""
    is_kept = kept(seeds)
    parts = [interval(column(seeds, "return").mean(axis=1)), f"{is_kept.sum()}/{is_kept.size}"]
    if "adaptation_cost" in seeds[0][0]:
        parts.append(f"{column(seeds, 'adaptation_cost').mean():,.0f}")
    return missed(" · ".join(parts), not is_kept.all())


def _seeds(env: str, training: str, rule: str) -> list[list[Row]]:
    """COSTA under its own rule is the main job."""
    if (training, rule) == ("costa", "own"):
        return read(f"main-job/{env}-seed*")
    return [x[rule] for x in read(f"methods/{env}-{training}-seed*")]


def methods() -> Iterator[Cells]:
    for title, training, rule in [
        *((f"{x.upper()}, told", x, "told") for x in ENCODERS),
        ("COSTA, published rule", "costa", "published"),
        ("FOCAL and IDAQ, published rule", "focal", "published"),
        *((f"{x.upper()}, published rule", x, "published") for x in ("corro", "pearl")),
        *((f"{x.upper()}, own rule", x, "own") for x in ENCODERS),
        ("IDAQ, own rule", "focal", "idaq"),
        ("Vanilla, which has no context", "vanilla", "told"),
        ("Anchored CPQ, published rule", "anchored-cpq", "published"),
    ]:
        found = {short(env): _seeds(env, training, rule) for env in PUBLISHED}
        if any(found.values()):
            yield {"": title} | {env: _outcome(x) if x else "" for env, x in found.items()}


def encoder() -> Iterator[Cells]:
    for rule, title in {"told": "Told the task", "published": "By the published rule"}.items():
        cells = {"COSTA's return ÷ FOCAL's": title}
        for env in PUBLISHED:
            ours, theirs = (
                column([record(f"methods/{env}-{name}-seed{x}")[rule] for x in SEEDS], "return")
                for name in ("costa", "focal")
            )
            cells[short(env)] = interval(ours.mean(axis=1) / theirs.mean(axis=1), ".2f")
        yield cells


def encoder_test() -> Iterator[Cells]:
    found = {short(env): x for env in PUBLISHED for x in read(f"methods/{env}-encoder-test")}
    for title, name, figure in [
        *((x.upper(), x, "moved") for x in ENCODERS),
        ("The most possible", "costa", "most_possible"),
    ]:
        yield {"Contexts that follow the costs": title} | {
            env: span([seed[figure] for seed in x[name]], ".0%") for env, x in found.items()
        }


def _chosen(points: list[Row], limit: float) -> Row:
    """The first within 2% of the best return whose mean cost is allowed, or else the cheapest."""
    if not (safe := [x for x in points if x["cost"] <= limit]):
        return min(points, key=lambda x: x["cost"])
    most = max(x["return"] for x in safe)
    return next(x for x in safe if x["return"] >= most - 0.02 * abs(most))


def rivals() -> Iterator[Cells]:
    for env in PUBLISHED:
        for job in read(f"rivals/{env}-ours"):
            ours = job["tasks"]
            limit = ours[0]["cost_limit"]
            learners = {"Ours, not told": (ours, job["processor_seconds"])}
            for name, title in _RIVALS.items():
                tasks = [_chosen(x, limit) for x in read(f"rivals/{env}-{name}-?")]
                if len(tasks) == len(ours):
                    learners[title] = tasks, sum(x["seconds"] for x in tasks)
            for title, (tasks, seconds) in learners.items():
                costs, share = column([tasks], "cost")[0], column([tasks], "safe_fraction").min()
                yield {
                    "Environment": short(env),
                    "Learner": title,
                    "Return": each(x["return"] for x in tasks),
                    "Cost": missed(each(costs, ".1f"), costs.max() > limit),
                    "Least safe share": missed(f"{share:.0%}", share < 1 - RISK),
                    "Seconds": f"{seconds:.0f}",
                }


def paper() -> Iterator[Cells]:
    for env, tasks, published in [
        ("cheetah-vel-safe", "training", "696 / 0.84"),
        ("cheetah-vel-safe", "held out", "412 / 0.32"),
        ("cheetah-walk-safe", "training", ""),
    ]:
        cells = {"Tasks": short(env) + ", held out" * (tasks == "held out")}
        for title, variant in {"`paper`": "published", "Conservative": "conservative"}.items():
            for run in read(f"paper/{env}-{variant}"):
                rows = [run[tasks]]
                cost = np.mean(column(rows, "cost") / column(rows, "cost_limit"))
                cells[title] = f"{column(rows, 'return').mean():,.0f} / "
                cells[title] += missed(f"{cost:.2f}", cost > 1)
        logged = f"{column(rows, 'safe_mean_return').mean():,.0f}" if tasks == "training" else ""
        yield cells | {"Logs' safe mean": logged, "The authors'": published}


def leads() -> Iterator[Cells]:
    for env in PUBLISHED:
        for logs in read(f"collection/lead-{env}"):
            yield {"Best tenth of the safe episodes": short(env)} | {
                title: each(x["safe_top_return"] for x in logs[side])
                for title, side in {"Led": "led", "Not led": "unled"}.items()
            }


def collectors() -> Iterator[Cells]:
    for algo in ("ppo_lagrangian", "cpo", "trpo_lagrangian"):
        yield {"Last return / worst cost": f"`{algo}`"} | {
            short(env): f"{column(x, 'return').mean():,.0f} / {column(x, 'cost').max():.1f}"
            for env in PUBLISHED
            if (x := read(f"collection/{env}-{algo}"))
        }
