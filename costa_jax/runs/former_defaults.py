"""A run of an earlier release goes on as it began, though the presets have changed since."""

from collections.abc import Mapping
from typing import Any

from costa_jax.config.loading import make_config
from costa_jax.config.schema import Config
from costa_jax.config.settings import as_settings, override

# Where environments had values of their own, which the presets' have replaced.
_RETUNED = (
    "in_sample.",
    "context.",
    "policy.steps",
    "policy.most_growth",
    "adapt.boldness",
    "adapt.least_boldness",
    "adapt.extra_rungs",
    "adapt.climb_past_logs",
    "adapt.exploration_std",
    "adapt.least_useful_return",
)


def with_former_defaults(asked: Config, stored: Config, document: Mapping[str, Any]) -> Config:
    """`document` is the run's manifest, and what it lacks tells its age."""
    former: dict[str, Any] = {}
    if "most_growth" not in document["config"]["policy"]:
        today = as_settings(make_config(asked.env, asked.preset, {"method": asked.method}))
        unsaid = {name for name, value in as_settings(asked).items() if value == today[name]}
        then = as_settings(stored)
        former = {name: then[name] for name in unsaid if name.startswith(_RETUNED)}
    if "anchored" not in document["config"]["cpq"]:
        former["cpq.anchored"] = False
    if asked.signals == "auto" and not document["problem"].get("signals"):
        former["signals"] = "none"
        former["adapt.rule"] = "belief" if asked.adapt.rule == "infer" else asked.adapt.rule
    return override(asked, former)
