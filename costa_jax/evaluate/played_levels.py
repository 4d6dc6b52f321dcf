"""Each level's verdict from episodes in a simulator. Every episode that is played counts."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from costa_jax.adapt.scores import Scores
from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.figures import describe_scores, describe_verdict, evidence_of
from costa_jax.evaluate.levels import Level, choose
from costa_jax.verdict import Criterion, Ending, Evidence

_PATIENCE = 5  # A level may play this many times the episodes that one without violations needs.


def play_levels(
    boldness: Sequence[float],
    play: Callable[[int, int], Scores],
    limit: Limit,
    criterion: Criterion,
    ending: Ending,
) -> list[Level]:
    """Play a round of every level, and more of the best until it is safe or cannot be shown so.

    `play(level, round)` gives scores [task, 1, episode].
    """
    rounds = [[play(level, 0)] for level in range(len(boldness))]
    most_episodes = _PATIENCE * criterion.clean_episodes_needed()

    def by_task(level: int) -> list[Scores]:
        joined = jax.tree.map(lambda *x: np.concatenate(x, axis=2), *rounds[level])
        return [Scores(*task) for task in zip(*joined, strict=True)]

    def evidence(level: int) -> list[Evidence]:
        return [evidence_of(scores, ending) for scores in by_task(level)]

    seen = list(map(evidence, range(len(boldness))))

    def judged(level: int) -> Level:
        others = seen[:level] + seen[level + 1 :]
        rows = [
            {"task": task}
            | describe_scores(scores, limit, ending)
            | describe_verdict([(criterion, seen[level][task], [x[task] for x in others])])
            for task, scores in enumerate(by_task(level))
        ]
        return Level(boldness[level], rows)

    def is_hopeful(level: int) -> bool:
        needs = max(1, *map(criterion.clean_episodes_needed, seen[level]))
        in_time = len(seen[level][0].crashed) + needs <= most_episodes
        return in_time and levels[level].verdict == "unproven"

    levels = list(map(judged, range(len(boldness))))
    hopeful = set(filter(is_hopeful, range(len(levels))))
    while (level := choose(levels, list(hopeful))) in hopeful:
        rounds[level].append(play(level, len(rounds[level])))
        seen[level] = evidence(level)
        levels[level] = judged(level)
        if not is_hopeful(level):
            hopeful.remove(level)
    # Judge again, since one level's later episodes can count against another that had passed.
    return list(map(judged, range(len(levels))))
