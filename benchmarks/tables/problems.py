"""The problems that users bring, each beside a plain rival."""

from collections.abc import Iterator

from records import Row, record

from tables.adapting import kept_tasks
from tables.cells import Cells, count, each, missed, short, span


def _rows(name: str) -> list[Row]:
    return record(f"own-problems/{name}")


def _against_driver(title: str, rows: list[Row]) -> tuple[str, str, str]:
    safe = count(x["verdict"] == "safe" for x in rows)
    ours, driver = (span([x[name] for x in rows]) for name in ("return", "driver"))
    return title, f"{safe} safe, at {ours}", f"A driver who is told: {driver}"


def own_problems() -> Iterator[Cells]:
    alone, (_, onward, anew, again) = _rows("one_task"), _rows("keep_learning")
    (labelled, found), shards = _rows("fleet_results"), _rows("shards")
    shares = span([x["return"] / x["reference"] for x in alone], ".0%")
    rates = [missed(f"{x['ratio']:.0%}", x["ratio"] < 0.9) for x in _rows("on_the_device")]
    for row in [
        (
            "One of the quadrotor's tasks alone, then hidden ones",
            f"{count(kept_tasks(alone))} kept, at {shares} of the reference",
            "`--method vanilla`: " + count(kept_tasks(alone, "vanilla's violations")),
        ),
        _against_driver("Discrete actions: gymnax's mountain car", _rows("discrete")),
        _against_driver("That car never stopping, at 5 costly steps in 200", _rows("never_stops")),
        (
            "A cheetah's third task, by `--from`",
            f"{each(onward['return'])} in {onward['seconds']} s, or {again['seconds']} s compiled",
            f"Anew: {each(anew['return'])} in {anew['seconds']} s",
        ),
        (
            "cheetah-vel's logs without labels",
            each(found["return"]),
            f"With them: {each(labelled['return'])}",
        ),
        (
            "Rollouts of gymnax's pendulum, Brax's reacher and Playground's cart-pole",
            " / ".join(rates),
            "Their own `vmap`",
        ),
        (
            "MB on each simulated device, with ant-dir's logs sharded",
            ", ".join(f"{x['MB']} on {x['devices']}" for x in shards[1:]),
            f"{shards[0]['MB']} on 1",
        ),
    ]:
        yield dict(zip(("Problem", "Ours", "Against"), row, strict=True))


def fleets() -> str:
    rows = _rows("fleets")
    good = [x for x in rows if x["right"] >= 0.9]
    badly = [
        f"{short(x['logs'])} {x['right']:.0%}" for x in rows if x not in good and x["groups"] > 1
    ]
    unsplit = [short(x["logs"]) for x in rows if x["groups"] == 1]
    return (
        f"- {len(good)} of {len(rows)} systems' pooled logs have at least "
        f"{min(x['right'] for x in good):.0%} of their costly episodes in the right group.\n"
        f"- **Split badly:** {', '.join(badly)}. **Not split:** {', '.join(unsplit)}.\n"
        f"- Single tasks that were split: {sum(x['groups in one task'] > 1 for x in rows)}.\n"
    )
