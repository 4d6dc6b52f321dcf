"""The context encoders: COSTA's three, and one for each kind of baseline."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.limit import columns
from costa_jax.datasets.payoffs import Payoffs
from costa_jax.datasets.transition import Transition
from costa_jax.nets.gaussian import Gaussian, GaussianMlp
from costa_jax.nets.mlp import Linear, Mlp, Net

_REWARD_SCALE = 3.0  # So that one number is not lost among dozens.


class ContextEncoder(Net):
    """Embeds transitions [..., transition] as contexts [..., size], less any not `valid`."""

    hidden: tuple[int, ...]
    size: int
    cost_scale: float = 1.0
    cost_sizes: tuple[float, ...] = ()  # The usual ones, if sizes differ.
    payoffs: Payoffs | None = None  # If they differ, it reads the steps' rewards, or their lack.
    # The submodules that learn from the critics' losses, and not in the context stage.
    taught_by_critics: ClassVar[tuple[str, ...]] = ()

    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        raise NotImplementedError

    def draw(self, steps: Transition, noise: Array) -> tuple[Array, Array]:
        """A context to train the policy with, and its distribution's KL to the prior."""
        return self(steps), jnp.zeros(steps.obs.shape[:-2])

    @nn.nowrap
    def _inputs(self, steps: Transition) -> tuple[Array, ...]:
        costs = columns(steps)
        if self.cost_sizes:
            seen = self.cost_scale * jnp.log2(1 + costs / jnp.array(self.cost_sizes))
        else:
            seen = jnp.where(costs > 0, self.cost_scale, 0.0)
        inputs = steps.obs, steps.action, steps.next_obs, seen
        if self.payoffs is None or not self.payoffs.differ:
            return inputs
        if steps.reward is None:
            return *inputs, jnp.zeros((*costs.shape[:-1], 2))
        reward = _REWARD_SCALE * self.payoffs.standardize(steps.reward)
        return *inputs, jnp.stack([reward, jnp.ones_like(reward)], axis=-1)


class GatedEncoder(ContextEncoder):
    @nn.compact
    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        return _gated_pool(Mlp(self.hidden, name="trunk")(*self._inputs(steps)), valid, self.size)


class LstmEncoder(ContextEncoder):
    @nn.compact
    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        features = Mlp(self.hidden, name="trunk")(*self._inputs(steps))
        outputs: Any = nn.RNN(nn.OptimizedLSTMCell(self.hidden[-1], name="cell"))(features)
        # The last output alone holds little but the last few transitions. Padding comes last.
        return jnp.tanh(Linear(self.size, name="out")(_mean(outputs, valid)))


class AttentionEncoder(ContextEncoder):
    @nn.compact
    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        features = Mlp(self.hidden, name="trunk")(*self._inputs(steps))
        mask = None if valid is None else valid[..., None, None, :]
        features += nn.MultiHeadAttention(num_heads=1, name="attention")(features, mask=mask)
        return jnp.tanh(Linear(self.size, name="out")(_mean(features, valid)))


class MeanEncoder(ContextEncoder):
    """FOCAL's and IDAQ's."""

    @nn.compact
    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        return _mean(
            jnp.tanh(Mlp(self.hidden, self.size, name="trunk")(*self._inputs(steps))), valid
        )


class _Aggregator(Net):
    hidden: tuple[int, ...]
    size: int

    @nn.compact
    def __call__(self, codes: Array, valid: Array | None) -> Array:
        return _gated_pool(Mlp(self.hidden, name="trunk")(codes), valid, self.size)


class TwoLevelEncoder(ContextEncoder):
    """CORRO's: a code for each transition, and attention over the codes."""

    aggregator_hidden: tuple[int, ...] = ()
    taught_by_critics = ("aggregator",)

    def setup(self) -> None:
        self.trunk = Mlp(self.hidden, self.size)
        self.aggregator = _Aggregator(self.aggregator_hidden, self.size)

    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        return self.aggregator(self.codes(steps), valid)

    def codes(self, steps: Transition) -> Array:
        """Unit vectors [..., transition, size]."""
        codes = self.trunk(*self._inputs(steps))
        return codes / jnp.sqrt(jnp.sum(codes**2, axis=-1, keepdims=True) + 1e-8)


class GaussianEncoder(ContextEncoder):
    """PEARL's: the product of a Gaussian for each transition. A context is its mean."""

    taught_by_critics = ("factors",)

    def setup(self) -> None:
        self.factors = GaussianMlp(self.hidden, self.size, log_std_range=(-5, 5))

    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        return self.posterior(steps, valid).mean

    def draw(self, steps: Transition, noise: Array) -> tuple[Array, Array]:
        posterior = self.posterior(steps)
        return posterior.sample(noise), posterior.kl_to_standard()

    def posterior(self, steps: Transition, valid: Array | None = None) -> Gaussian:
        factors = self.factors(*self._inputs(steps))
        precision = jnp.exp(-2 * factors.log_std) * (1 if valid is None else valid[..., None])
        total = precision.sum(axis=-2)
        return Gaussian(jnp.sum(precision * factors.mean, axis=-2) / total, -jnp.log(total) / 2)


class NoEncoder(ContextEncoder):
    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        return jnp.zeros((*steps.obs.shape[:-2], self.size))


def _mean(features: Array, valid: Array | None) -> Array:
    return features.mean(axis=-2, where=None if valid is None else valid[..., None])


def _gated_pool(features: Array, valid: Array | None, size: int) -> Array:
    weights = nn.softmax(Linear(1, name="gate")(features).squeeze(-1), where=valid)
    return jnp.tanh(Linear(size, name="out")(jnp.einsum("...t,...tf->...f", weights, features)))
