"""A bound on a gauge: a posterior over it, and a safety layer that keeps the policy below it.

Dalal et al., "Safe Exploration in Continuous Action Spaces" (2018), who are given the bound.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.adapt.constraint import Stated, forbids
from costa_jax.adapt.guide import Guide
from costa_jax.datasets.signals import Signals
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.train.steering import GaugeModel

_BOUNDS = 512  # That the posterior tells apart.
_MISREAD = 1e-3  # The chance that a step's cost has nothing to do with the gauge.
_LOOSEST = 1.0  # How far above a stated constraint's bound it may still allow a step.
_CORRECTIONS = 3
_MARGINS = (3.5, 40.0)  # Below the bound, in errors of the model: at first, and at the last probe.


class Ceiling(NamedTuple):
    reading: Any


class SafetyLayer(Guide):
    """Its evidence is the log-likelihood [bound] of each bound."""

    model: GaugeModel

    def told(self, constraint: Stated) -> Self:
        """The bound is the lowest reading of the logged steps that the constraint forbids."""
        gauge = self.model.gauge
        steps = np.asarray(self.state.tally.steps)
        obs, next_obs = steps[steps.any(axis=(1, 2))].swapaxes(0, 1)
        readings = gauge.read(obs, next_obs)
        forbidden = forbids(constraint, obs, next_obs)
        bound = readings.min(where=forbidden, initial=gauge.high)
        if np.any(~forbidden & (readings > bound + _LOOSEST)):
            kept = Signals(gauge=gauge).describe(constraint.layout)
            raise InputError(
                f"this run can keep only {kept}, and the constraint is none: "
                "it forbids some logged steps that read far lower than others that it allows"
            )
        return self.replace(stated=jnp.float32(bound))

    def init(self) -> Array:
        if self.stated is None:
            return jnp.zeros(_BOUNDS)
        # Two costs outweigh it.
        return jnp.maximum(
            -(((self._bounds - self.stated) / self._blur) ** 2), 2 * np.log(_MISREAD)
        )

    def learn(self, evidence: Array, steps: Transition, valid: Array) -> Array:
        gauge = self.model.gauge
        excess = gauge.read(steps.obs, steps.next_obs)[:, None] - self._bounds
        fit = jax.nn.sigmoid(jnp.where(steps.cost[:, None], excess, -excess) / self._blur)
        evidence += jnp.sum(valid[:, None] * jnp.log(_MISREAD + fit), axis=0)
        return evidence - evidence.max()

    def believed(self, evidence: Array) -> Array:
        return jnp.cumsum(jax.nn.softmax(evidence))

    def is_free(self, step: Transition) -> Array:
        gauge = self.model.gauge
        return gauge.read(step.obs, step.next_obs) < np.array(gauge.bounds) - self._doubt

    def bars(self, evidence: Array) -> Array:
        return self._quantile(evidence, 0.99) < np.array(self.model.gauge.bounds) - self._doubt

    def has_room(self, evidence: Array, task: Array) -> Array:
        """Or the bound is lower than the task's, and its policy passes only by holding back."""
        bounds = jnp.array(self.model.gauge.bounds)
        below_best = bounds[task] < bounds.max() - self._doubt
        higher = self._quantile(evidence, 0.01) > bounds[task] + self._doubt
        return (below_best & higher) | self.bars(evidence)[task]

    def chart(self, evidence: Array, haste: Array, passes: Array) -> Ceiling:
        """Aiming at the median halves the posterior with each episode."""
        first, last = _MARGINS
        first *= 1 if self.stated is None else 2  # It is then meant to cost nothing at all.
        margin = self._error * first * (last / first) ** haste
        return Ceiling(self._quantile(evidence, 0.5) - margin)

    def is_settled(self, course: Ceiling, charted: Ceiling, passes: Array) -> Array:
        return charted.reading < course.reading + self._error

    def allowance(self, evidence: Array) -> Array:
        """Until the bound is known, one cost tells all that more would."""
        width = self._quantile(evidence, 0.9) - self._quantile(evidence, 0.1)
        return 1.0 * (width < self._doubt)

    def leader(self, course: Ceiling) -> Array:
        """The lowest that the ceiling holds back. A faster gait is harder to rein in."""
        bounds = jnp.array(self.model.gauge.bounds)
        above = bounds > course.reading[..., None]
        slowest = jnp.where(above, bounds, jnp.inf).argmin(axis=-1)
        return jnp.where(above.any(axis=-1), slowest, bounds.argmax())

    def steer(self, course: Ceiling, obs: Array, proposed: Array, spent: Array) -> Array:
        """Newton's steps to the nearest action that is predicted to read no higher."""
        scaled = self.normalizer.scale(obs)
        predict = jax.value_and_grad(self.model.predict, argnums=2)
        action = proposed
        # An episode that has spent most of its limit keeps further off.
        ceiling = course.reading - 4 * self._error * jnp.minimum(spent, 1) ** 2
        for _ in range(_CORRECTIONS):
            reading, slope = predict(self.state.model.params, scaled, action)
            action -= jnp.maximum(reading - ceiling, 0) * slope / (jnp.sum(slope**2) + 1e-3)
            action = jnp.clip(action, -1, 1)
        return action

    @property
    def _bounds(self) -> np.ndarray:
        return np.linspace(self.model.gauge.low, self.model.gauge.high, _BOUNDS, dtype=np.float32)

    def _quantile(self, evidence: Array, share: float) -> Array:
        return jnp.array(self._bounds)[jnp.argmax(self.believed(evidence) >= share)]

    @property
    def _blur(self) -> float:
        return max(self.model.gauge.blur, float(self._bounds[1] - self._bounds[0]) / 2)

    @property
    def _error(self) -> Array:
        """How far a step's cost may set in from where the model expects it to."""
        return jnp.sqrt(self.state.tally.squared_error + self._blur**2)

    @property
    def _doubt(self) -> float:
        """Bounds that are nearer than this count as the same."""
        return max(6 * self._blur, 0.05)
