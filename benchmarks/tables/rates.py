"""Speed and memory."""

from collections.abc import Iterator

import numpy as np
from records import Row, documents, record

from tables.cells import Cells, missed, short

_POOLS = ["SyncVectorEnv per core", "EnvPool"]
_RELEASE = "the joint step of a41815d"
_BRAX = "Brax, our model"


def _torch(sizes: str) -> list[str]:
    return [f"{mode}, {sizes} sizes" for mode in ("torch.compile", "eager PyTorch")]


def compared(measure: str, case: str) -> Row:
    rows = (row for part in documents("speed-cpu")[0]["results"].values() for row in part)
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
        ("Steps of 64 cheetahs", "cheetah", [_BRAX], "Brax's MJX pipeline"),
        ("Steps of 64 Ants", "ant", [_BRAX, "Brax, its own Ant"], "The same; with its own Ant"),
        ("Plain IQL updates", "plain", ["d3rlpy's IQL"], "d3rlpy"),
        ("The cheetah's joint training step", "cheetah", [_RELEASE], "Commit a41815d"),
        ("The Ant's", "ant", [_RELEASE], "The same"),
        ("The joint steps of 16 seeds at once", "cheetah", ["16 seeds"], "Ours, one at a time"),
        ("The cheetah's published step", "cheetah", _torch("cpu"), "PyTorch, compiled; eager"),
        ("The Ant's", "ant", _torch("cpu"), "The same"),
        ("The cheetah's, at the paper's sizes", "cheetah", _torch("paper"), "The same"),
    ]:
        rows = [compared(measure, case) for measure in measures]
        yield {
            "Per second": title,
            "Ours": rate(rows[0]["ours"]),
            "Against": against,
            "Theirs": "; ".join(rate(x["other"]) for x in rows),
            "Ratio": "; ".join(f"{x['ratio']:.1f}" for x in rows),
        }


def physics_errors() -> Iterator[Cells]:
    for robot in ("Cheetah", "Ant", "Go1"):
        errors = compared("bare engine", robot.lower())["errors"]
        titles = "Largest error in a velocity", "Median", "99th percentile", "Worst"
        cells = (np.format_float_positional(x, 1, fractional=False) for x in errors)
        yield dict(zip(titles, (robot, *cells), strict=True))


def whole_jobs() -> Iterator[Cells]:
    now, then = (documents(f"job-cpu-auto-seed0{x}-cpu")[0]["jobs"] for x in ("", "-a41815d"))
    for env, caches, timing, target in [
        ("cheetah-walk-safe", "empty caches", "timing", 0.5),
        ("cheetah-walk-safe", "warm", "warm_timing", 0.33),
        ("ant-dir-safe", "empty caches", "timing", 0.33),
    ]:
        ours, theirs = (x[env][timing]["seconds"] for x in (now, then))
        yield {
            "Job": f"{short(env)}, {caches}",
            "Seconds": f"{ours:.0f}",
            "At a41815d": f"{theirs:.0f}",
            "Ratio": missed(f"{ours / theirs:.2f}", round(ours / theirs, 2) > target),
            "Target": f"{target}",
        }


def latency() -> Iterator[Cells]:
    adapters = record("latency")
    for title, kind, figure in [
        ("A step with a context, median", "once done", "median"),
        ("A step of a plan, median", "once done, steering", "median"),
        ("The same while adapting", "while adapting, steering", "median"),
        ("A step that searches", "once done, steering", "99th percentile"),
        ("The longest inference", "ends an attempt, steering", "worst"),
    ]:
        times = {x.title(): f"{float(f'{y[kind][figure]:.2g}'):,g}" for x, y in adapters.items()}
        yield {"Milliseconds": title} | times


def loading() -> Iterator[Cells]:
    for command, timing in record("logs/loading").items():
        if command.startswith("data"):
            figures = f"{timing['seconds']:.0f}", f"{timing['peak_gib']:.2f}"
            yield dict(
                zip(("`costa`", "Seconds", "Peak GiB"), (f"`{command}`", *figures), strict=True)
            )
