"""COG's actor and critic. Each has its own encoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.pictures import Encoder
from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.nets.gaussian import Gaussian, GaussianMlp
from costa_jax.nets.mlp import Linear, Mlp, Net, uniform

_LOG_STD_RANGE = (-5.0, 2.0)
_TINY = (uniform(1e-4),) * 2
_SMALL = (uniform(1e-3),) * 2
_WIDE = (uniform(1 / 16), nn.initializers.constant(0.1))


class Actor(Net):
    config: CogConfig
    action_size: int

    @nn.compact
    def __call__(self, obs: Array, crop_key: Array | None = None) -> Gaussian:
        x = Encoder(self.config.channels)(obs, crop_key)
        if self.config.networks == "plain":
            return GaussianMlp(self.config.hidden, self.action_size, _LOG_STD_RANGE)(x)
        x = Mlp((256, 256, 256), start=_WIDE)(Mlp((1024, 512), 256, start=_TINY)(x))
        mean, log_std = (Linear(self.action_size, start=_SMALL)(x) for _ in range(2))
        return Gaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))


class Critics(Net):
    """Two values [2, ..., row] of actions [..., row, action]. An observation is encoded once."""

    config: CogConfig

    @nn.compact
    def __call__(self, obs: Array, action: Array, crop_key: Array | None = None) -> Array:
        config = self.config
        values = []
        hidden, start = (
            (config.hidden, None) if config.networks == "plain" else ((1024, 512, 256), _TINY)
        )
        activation = _normalized_relu if config.layer_norm else nn.relu
        for key in [None, None] if crop_key is None else jax.random.split(crop_key):
            features = Encoder(config.channels)(obs, key)
            values.append(Mlp(hidden, 1, activation, start=start)(features, action)[..., 0])
        return jnp.stack(values)


def _normalized_relu(x: Array) -> Array:
    """Within an `Mlp`, the features lead."""
    return nn.relu(jax.nn.standardize(x, axis=0))


def logged_log_prob(policy: Gaussian, action: Array) -> Array:
    """Of an action that was not just sampled, and may lie on its bound."""
    unsquashed = 0.5 * jnp.log(jnp.maximum(1 + action, 1e-6) / jnp.maximum(1 - action, 1e-6))
    bounded = policy._replace(mean=jnp.clip(policy.mean, -9, 9))
    return bounded.log_prob(unsquashed) - jnp.sum(jnp.log(1 - action**2 + 1e-6), axis=-1)
