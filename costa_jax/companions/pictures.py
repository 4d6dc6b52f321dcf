"""Encoding pictures [row, height, width, channel] of uint8."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.nets.mlp import Net

_PAD = 4


def random_crop(pictures: Array, key: Array) -> Array:
    """Shift each picture by up to 4 pixels each way, and fill in with zeros."""

    def crop(picture: Array, corner: Array) -> Array:
        padded = jnp.pad(picture, ((_PAD, _PAD), (_PAD, _PAD), (0, 0)))
        return jax.lax.dynamic_slice(padded, (*corner, 0), picture.shape)

    return jax.vmap(crop)(pictures, jax.random.randint(key, (len(pictures), 2), 0, 2 * _PAD + 1))


class Encoder(Net):
    """It crops only if it is given a key, and leaves vectors [row, obs] as they are."""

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
    rows = len(x)
    height = x.shape[1] // 2
    width = x.shape[2] // 2
    return x[:, : 2 * height, : 2 * width].reshape(rows, height, 2, width, 2, -1).max(axis=(2, 4))
