"""A level's figures and verdict, from episodes in learned models and their held-out errors."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from costa_jax.datasets.layout import Layout
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.transition import AnyArray
from costa_jax.evaluate.figures import CONFIDENCE, Results
from costa_jax.evaluate.held_out import Replays
from costa_jax.verdict import Criterion, Evidence, Verdict, overall, within

# The most variance that history may explain. It always explains a little of a model's error.
_MOST_HISTORY_SHARE = 0.1


class Imagined(NamedTuple):
    """Totals [quiet or noisy, episode, member, return and each cost] of episodes in the models."""

    drawn: AnyArray
    lowest: AnyArray  # Without unlikely costs. Steps outside the logs get the lowest logged values.
    # With all possible costs. Steps outside the logs get the highest logged values.
    highest: AnyArray
    unknown: AnyArray  # The part of `highest` that comes from steps outside the logs.
    crashed: AnyArray  # This and the next lack the last axis.
    beyond_logs: AnyArray  # The share of steps that are outside the logs' range.


class Calibration(NamedTuple):
    """What one task's held-out episodes say of the models."""

    replays: Replays
    history_shares: np.ndarray  # [obs]
    extremes: np.ndarray  # [least or most, return and each cost]; what logged steps can sum to.
    criterion: Criterion
    limit: Limit
    layout: Layout = Layout()

    def describe(self, imagined: Imagined) -> Results:
        mean = imagined.drawn.mean(axis=(0, 1, 2))
        like = self._like(mean)
        low, high = self._interval(imagined, like)
        if reason := self._fault():
            verdict, bounded = "unproven", np.False_
            low, high = self.extremes
        else:
            verdict, reason = self._judge(imagined, like, high[1:])
            # Episodes without a cost say nothing of how large one can be.
            bounded = like.logged[:, 1:].any(axis=0) & ~self._leaves_logs(imagined)

        costs = np.array([mean[1:], np.maximum(low[1:], 0), high[1:]])
        cost, least, most = self.limit.load(costs.reshape(3, *self.limit.shape)).tolist()
        intervals: Results = {
            "return": [low[0].item(), high[0].item()],
            "cost": [least, most if bounded.all() else None],
        }
        row = {"return": mean[0].item(), "cost": cost, "intervals": intervals}
        if self.limit.each:
            row["costs"] = dict(zip(self.limit.names, costs[0].tolist(), strict=True))
            ends = np.where(np.array([[True], [False]]) | bounded, costs[1:], np.array(None))
            intervals["costs"] = dict(zip(self.limit.names, ends.T.tolist(), strict=True))
        row |= {"beyond_logs": imagined.beyond_logs.mean().item(), "verdict": verdict}
        return row | ({"reason": reason} if reason else {})

    def _fault(self) -> str | None:
        """Why the models are too unreliable to judge any level, or None."""
        episodes = len(self.replays.logged)
        if episodes < (needed := self.criterion._replace(weight=1).clean_episodes_needed()):
            return f"Testing the models takes {needed} logged episodes, and there are {episodes}."
        if (share := self.history_shares.max()) > _MOST_HISTORY_SHARE:
            name = self.layout.name(int(self.history_shares.argmax()))
            return (
                f"Earlier steps explain {share:.0%} of how {name} "
                "changes, which the models miss, as when a state is hidden, delayed or noisy."
            )
        if not self._keeps(missed := self._unforeseen()):
            return (
                f"Held-out episodes have a mean cost of {self._load(missed):.3g} that the models "
                "do not foresee, which is more than the limit."
            )
        return None

    def _judge(
        self, imagined: Imagined, like: Replays, upper: np.ndarray
    ) -> tuple[Verdict, str | None]:
        if self._leaves_logs(imagined):
            return "unproven", (
                f"The policy leaves the logs in {imagined.beyond_logs.mean():.1%} of its steps, "
                "which could break the limit."
            )
        # Each imagined episode takes the error of a held-out one.
        turns = np.arange(imagined.crashed[0].size).reshape(imagined.crashed[0].shape)
        turns %= len(like.logged)
        errors = (like.logged - like.predicted)[turns]
        crashed = imagined.crashed | like.crash_missed[turns]
        worst = _evidence(imagined.highest + np.maximum(errors, 0), crashed)
        if overall(map(self.criterion.judge, worst)) == "safe" and self._keeps(upper):
            return "safe", None

        crashed = imagined.crashed & (imagined.beyond_logs == 0)
        best = _evidence(np.maximum(imagined.lowest + np.minimum(errors, 0), 0), crashed)
        if all(self.criterion.judge(x) == "unsafe" for x in best):
            drawn = Evidence.joined(_evidence(imagined.drawn, imagined.crashed))
            share = self.criterion.violations(drawn).mean()
            return "unsafe", (
                f"In the models, the mean cost is {self._load(drawn.costs.mean(axis=0)):.3g} and "
                f"{share:.0%} of episodes break the limit or crash."
            )
        share = max(self.criterion.violations(x).mean() for x in worst)
        return "unproven", (
            f"Allowing for the models' errors, the mean cost may be {self._load(upper):.3g}, and "
            f"{share:.0%} of imagined episodes break the limit or crash."
        )

    def _leaves_logs(self, imagined: Imagined) -> np.bool_:
        """Whether the steps beyond the logs could alone make it unsafe."""
        unknown = _evidence(imagined.unknown, np.zeros_like(imagined.crashed))
        verdict = overall(map(self.criterion.judge, unknown))
        return imagined.beyond_logs.any() & (verdict != "safe")

    def _like(self, mean: np.ndarray) -> Replays:
        """The held-out episodes whose predicted return and cost are nearest to `mean`.

        It takes as many as a verdict needs. Errors grow with a cost, so square roots are compared.
        """

        def place(totals: np.ndarray) -> np.ndarray:
            return np.concatenate([totals[..., :1], np.sqrt(totals[..., 1:])], axis=-1)

        spread = place(self.replays.logged).std(axis=0)
        gaps = (place(self.replays.predicted) - place(mean)) / np.where(spread > 0, spread, 1)
        nearest = np.argsort(np.sum(gaps**2, axis=1))[: self.criterion.clean_episodes_needed()]
        return Replays(*(x[nearest] for x in self.replays))

    def _interval(self, imagined: Imagined, like: Replays) -> tuple[np.ndarray, np.ndarray]:
        """The members' spread, widened by the errors that they may share.

        An error does not average out over a policy's episodes, which all go much the same way. So
        the mean may be as far off as one held-out episode was.
        """
        lowest, highest = imagined.lowest.mean(axis=1), imagined.highest.mean(axis=1)
        width = stats.t.interval(CONFIDENCE, lowest.shape[1] - 1)[1]
        low = (lowest.mean(axis=1) - width * lowest.std(axis=1, ddof=1)).min(axis=0)
        high = (highest.mean(axis=1) + width * highest.std(axis=1, ddof=1)).max(axis=0)
        tail = (1 - CONFIDENCE) / 2
        under, over = np.quantile(like.logged - like.predicted, [tail, 1 - tail], axis=0)
        logged, predicted = like.logged[:, 1:], like.predicted[:, 1:]
        # Errors grow with a cost's root, and the level may cost more than those episodes did.
        root_error = np.quantile(np.sqrt(logged) - np.sqrt(predicted), 1 - tail, axis=0)
        grown = (np.sqrt(high[1:]) + np.maximum(root_error, 0)) ** 2 - high[1:]
        # The costliest of them may recur, even if no imagined episode had a cost.
        least = np.max([grown, self._unforeseen(), logged.max(axis=0) / len(logged)], axis=0)
        return low + np.minimum(under, 0), high + np.maximum(over, np.append(0, least))

    def _unforeseen(self) -> np.ndarray:
        """The mean unpredicted cost [cost], from episodes that cost over twice their prediction.

        The mean is over all held-out episodes, since a rare cost with no known cause may strike
        any.
        """
        predicted, logged = self.replays.predicted[:, 1:], self.replays.logged[:, 1:]
        return np.mean((logged - predicted) * (logged > 2 * predicted), axis=0)

    def _keeps(self, costs: np.ndarray) -> bool:
        return bool(within(costs, np.asarray(self.criterion.limits)).all())

    def _load(self, costs: np.ndarray) -> float:
        return float(self.limit.load(costs.reshape(self.limit.shape)))


def _evidence(totals: np.ndarray, crashed: np.ndarray) -> list[Evidence]:
    """The evidence of the quiet episodes, and that of the noisy ones."""
    return [
        Evidence.of(x[..., 1:].reshape(flags.size, -1), flags.ravel())
        for x, flags in zip(totals, crashed, strict=True)
    ]
