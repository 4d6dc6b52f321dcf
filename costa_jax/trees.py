"""Operations on pytrees whose leaves share a leading axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def where_rows(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda *leaves: jax.vmap(jnp.where)(condition, *leaves), chosen, other)
