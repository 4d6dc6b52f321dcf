"""Write the manual's figures from the records. Nothing is measured here.

In a page, the lines after a comment such as `<!-- figures: speed -->` come from that function.
"""

import re
from collections.abc import Iterator

from records import DESIGNED_ON, HELD_OUT, RECORDS, ROOT, documents, read
from tables import adapting, companions, learning, problems, rates, safety
from tables.cells import Cells, count

from costa_jax.report.tables import markdown

PAGES = ROOT / "README.md", ROOT / "docs/results.md", ROOT / "docs/companions.md"


def headline() -> str:
    names = DESIGNED_ON + HELD_OUT
    hidden = adapting.hidden_tasks(names)
    kept = count(adapting.kept_tasks(adapting.new_tasks(hidden)))
    logged, new = (adapting.share(hidden, kind) for kind in ("logged", "new"))
    least = min(
        adapting.share(adapting.hidden_tasks([x]), kind)
        for x in names
        for kind in ("logged", "new")
    )
    physics = [rates.compared("bare engine", x)["ratio"] for x in ("cheetah", "ant", "go1")]
    iql = rates.compared("d3rlpy's IQL", "plain")["ratio"]
    unsafe, safe = safety.passed([x for x in read("check/*") if "rows" in x])
    jobs = [x for seeds in read("main-job/*") for x in seeds]
    example = next(x for x in adapting.hidden_tasks(["quadrotor"]) if x["kind"] == "logged")
    return (
        f"- On the robots' training tasks, with seeds that nothing was tuned on, "
        f"[{count(learning.kept([jobs])[0])} adaptations](docs/results.md#the-main-job) "
        f'keep the limit. "Safe" was wrong in {count(learning.wrongly_safe([jobs]))} verdicts.\n'
        f"- On {len(names)} systems, from a reactor to a quadruped, it [keeps the limit]"
        f"(docs/results.md#new-constraints) on {kept} new tasks, a third of them of kinds that no "
        f'log has. "Safe" was wrong in {count(adapting.wrong_verdicts(hidden))} verdicts. '
        f'It says what it inferred, as in "{example["believes"]}".\n'
        f"- It returns {logged:.0%} as much as a controller that is told the "
        f"constraint, and {new:.0%} on the new kinds. The worst system's mean is "
        f"{least:.0%}.\n"
        f"- From logs alone, [the check](docs/results.md#the-check-from-logs) passed {unsafe} "
        f"unsafe cases, and {safe} safe ones.\n"
        f"- On two CPU cores, [physics](docs/results.md#speed) is {min(physics):.1f} to "
        f"{max(physics):.1f} times as fast as MuJoCo's C engine, and IQL {iql:.1f} times as fast "
        "as d3rlpy's.\n"
    )


def commits() -> Iterator[Cells]:
    for path in sorted(RECORDS.iterdir()):
        records = documents(f"{path.name}/*" if path.is_dir() else path.stem)
        yield {
            "Records": f"[{path.stem}](../benchmarks/results/{path.name})",
            "Commits": ", ".join(sorted({x["commit"] for x in records})),
        }


def with_figures(page: str) -> str:
    functions = globals().copy()
    for module in (adapting, companions, learning, problems, rates, safety):
        functions |= vars(module)

    def fill(match: re.Match[str]) -> str:
        made = functions[match[2]]()
        return match[1] + (made if isinstance(made, str) else markdown(made))

    return re.sub(r"(<!-- figures: (\w+) -->\n\n)(?:[|-].*\n)*", fill, page)


def write() -> None:
    for path in PAGES:
        path.write_text(with_figures(path.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    write()
