"""COG's actor and critic. Each has its own encoder, which leaves a vector as it is."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.nets.gaussian import Gaussian, GaussianMlp
from costa_jax.nets.mlp import Linear, Mlp, Net, uniform

_PAD, _LOG_STD_RANGE = 4, (-5.0, 2.0)
_TINY, _SMALL = (uniform(1e-4),) * 2, (uniform(1e-3),) * 2
_WIDE = (uniform(1 / 16), nn.initializers.constant(0.1))


def random_crop(pictures: Array, key: Array) -> Array:
    """Shift each picture by up to 4 pixels each way, and fill in with zeros."""

    def crop(picture: Array, corner: Array) -> Array:
        padded = jnp.pad(picture, ((_PAD, _PAD), (_PAD, _PAD), (0, 0)))
        return jax.lax.dynamic_slice(padded, (*corner, 0), picture.shape)

    return jax.vmap(crop)(pictures, jax.random.randint(key, (len(pictures), 2), 0, 2 * _PAD + 1))


class Encoder(Net):
    channels: int

    @nn.compact
    def __call__(self, obs: Array, crop_key: Array | None) -> Array:
        if obs.ndim == 2:
            return obs
        x = (obs if crop_key is None else random_crop(obs, crop_key)) / 255
        for pooled in (True, True, False):
            x = nn.Conv(self.channels, (3, 3), kernel_init=nn.initializers.xavier_uniform())(x)
            x = nn.relu(_max_pool(x) if pooled else x)
        return x.reshape(len(x), -1)


def _max_pool(x: Array) -> Array:
    """Its gradient is several times as fast on a CPU as that of `nn.max_pool`."""
    rows, height, width = len(x), x.shape[1] // 2, x.shape[2] // 2
    return x[:, : 2 * height, : 2 * width].reshape(rows, height, 2, width, 2, -1).max(axis=(2, 4))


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
        config, values = self.config, []
        hidden, start = (
            (config.hidden, None) if config.networks == "plain" else ((1024, 512, 256), _TINY)
        )
        for key in [None, None] if crop_key is None else jax.random.split(crop_key):
            features = Encoder(config.channels)(obs, key)
            values.append(Mlp(hidden, 1, start=start)(features, action)[..., 0])
        return jnp.stack(values)


def logged_log_prob(policy: Gaussian, action: Array) -> Array:
    """Of an action that was not just sampled, and may lie on its bound."""
    unsquashed = 0.5 * jnp.log(jnp.maximum(1 + action, 1e-6) / jnp.maximum(1 - action, 1e-6))
    bounded = policy._replace(mean=jnp.clip(policy.mean, -9, 9))
    return bounded.log_prob(unsquashed) - jnp.sum(jnp.log(1 - action**2 + 1e-6), axis=-1)
