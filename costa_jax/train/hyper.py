"""Settings as pytrees: numbers are traced, and whatever shapes a program is static.

So changing a rate or a weight compiles nothing, and a sweep is one more axis under `vmap`.
"""

import dataclasses
from collections.abc import Iterable

import jax
from jax.typing import ArrayLike

from costa_jax.config import schema
from costa_jax.trees import PyTree

_NUMBERS = (float, float | None, tuple[float, ...])
# Integer settings that are no array's length, and so can be traced.
_COUNTS = {"steps", "start", "epochs", "validations", "lagrangian_delay"}
_COUNTS |= {"confirmations", "extra_rungs"}
_SIZES = {"prior_ratio"}
# At 0 these stay static, so that their terms are left out of the program.
_SWITCHES = {"contrastive_weight", "decoder_weight", "saturation_weight", "logged_share"}
_SWITCHES |= {"conservative_weight"}


def is_on(switch: ArrayLike) -> bool:
    """Whether a weight is nonzero. A traced one is, since 0 stays static."""
    return not isinstance(switch, int | float) or switch != 0


def _register(section: type) -> None:
    fields = dataclasses.fields(section)
    numbers = [x.name for x in fields if x.type in _NUMBERS or x.name in _COUNTS]
    numbers = [name for name in numbers if name not in _SIZES]

    def flatten(config: PyTree) -> tuple[list[PyTree], PyTree]:
        values = dict(vars(config))
        traced = tuple(name for name in numbers if name not in _SWITCHES or is_on(values[name]))
        leaves = [values.pop(name) for name in traced]
        return leaves, (traced, tuple(values.items()))

    def unflatten(structure: PyTree, leaves: Iterable[PyTree]) -> PyTree:
        traced, static = structure
        return section(**dict(static), **dict(zip(traced, leaves, strict=True)))

    jax.tree_util.register_pytree_node(section, flatten, unflatten)


for _section in (
    schema.CvaeConfig,
    schema.CostModelConfig,
    schema.ContextConfig,
    schema.PolicyConfig,
    schema.CpqConfig,
    schema.InSampleConfig,
    schema.PlannerConfig,
    schema.AdaptConfig,
):
    _register(_section)
