"""The best step within a trust region, with and without CPO's linear constraint.

Steps are flat vectors. g and b are the gradients of the reward and cost surrogates, and H is the
damped Fisher matrix.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

Curvature = Callable[[Array], Array]  # Multiplies by H.
_TINY = 1e-20


def step_to_edge(direction: Array, curvature: Curvature, max_kl: Array | float) -> Array:
    """The multiple x of a direction with ½ xᵀHx = max_kl. Along H⁻¹g, that is TRPO's step."""
    return jnp.sqrt(2 * max_kl / (direction @ curvature(direction) + _TINY)) * direction


def constrained_step(
    gain: Array, harm: Array, overspend: Array, curvature: Curvature, max_kl: float
) -> Array:
    """Maximise gᵀx subject to bᵀx + overspend ≤ 0 and ½ xᵀHx ≤ max_kl, given H⁻¹g and H⁻¹b.

    Where TRPO's step breaks the constraint, the best x lies on the constraint's plane: go to the
    plane's nearest point, and spend the rest of the region along it. That is the solution of CPO's
    dual. If the plane is out of reach, go straight towards it.
    """
    free = step_to_edge(gain, curvature, max_kl)
    cost_gradient = curvature(harm)
    steepness = cost_gradient @ harm + _TINY
    room = max_kl - overspend**2 / (2 * steepness)

    def along_plane(direction: Array) -> Array:
        return direction - (cost_gradient @ direction) / steepness * harm

    # Twice, since for nearly parallel gradients the first leaves little but rounding error.
    slide = step_to_edge(along_plane(along_plane(gain)), curvature, jnp.maximum(room, 0))
    return jnp.select(
        [cost_gradient @ free + overspend <= 0, room >= 0],
        [free, slide - overspend / steepness * harm],
        -jnp.sqrt(2 * max_kl / steepness) * harm,
    )
