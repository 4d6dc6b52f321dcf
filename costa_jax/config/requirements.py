"""What some settings require of others. This is also all that defines a baseline."""

import re
from collections.abc import Mapping
from typing import Any

from costa_jax.config.plugins import LEARNERS, RULES
from costa_jax.config.schema import Config
from costa_jax.config.settings import SETTINGS, as_settings, check_settings, override
from costa_jax.errors import InputError

Allowed = dict[str, tuple[Any, ...]]  # The first value of each is the default.
_LEARNER_OF = {"cvae": "cpq", "cpq": "cpq", "in_sample": "in-sample"}
# A user's value is not adjusted to the data, unless the user asks for that too.
_TAKEN_AS_GIVEN = {
    "context.steps": ("context.most_growth", 1.0),
    "policy.steps": ("policy.most_growth", 1.0),
    "in_sample.cost_gate": ("in_sample.gate_share", None),
}


def _baseline(encoder: str, *rules: str, metric_weight: float = 0) -> Allowed:
    return {
        "context.encoder": (encoder,),
        "context.metric_weight": (metric_weight,),
        "context.contrastive_weight": (0,),
        "context.decoder_weight": (0,),
        "context.saturation_weight": (0,),
        "signals": ("none",),
        "adapt.rule": rules,  # Infer and belief need cost models, which only COSTA trains.
    }


_REQUIREMENTS: dict[tuple[str, Any], Allowed] = {
    ("method", "costa"): {"context.encoder": ("gated", "lstm", "attention")},
    ("method", "focal"): _baseline("mean", "recent", "best", "paper", metric_weight=1),
    ("method", "idaq"): _baseline("mean", "best", "recent", "paper", metric_weight=1),
    ("method", "corro"): _baseline("two_level", "recent", "best", "paper"),
    ("method", "pearl"): _baseline("gaussian", "recent", "best", "paper"),
    ("method", "vanilla"): _baseline("none", "none"),
    ("context.negatives", "random"): {"method": ("costa",)},
    ("cpq.multiplier", "pid"): {
        "learner": ("cpq",),
        "cpq.anchored": (False,),
        "cpq.lagrangian": (True,),
    },
    ("adapt.selection", False): {"adapt.rule": ("paper",)},
    ("adapt.offline_contexts", False): {"adapt.rule": ("paper",)},
    ("adapt.cut", False): {"adapt.rule": ("paper",)},
    # CPO's step meets one constraint, and a shared collector has one per task.
    ("collect.algo", "cpo"): {"collect.shared": (False,)},
}


def configure(config: Config, settings: Mapping[str, Any]) -> Config:
    """Apply the settings and all that they require, or say which two contradict each other."""
    given = check_settings(settings)
    for name, registry in {"learner": LEARNERS, "adapt.rule": RULES}.items():
        if name in given:
            given[name] = registry.check(given[name])
    for name, (other, value) in _TAKEN_AS_GIVEN.items():
        if name in given:
            given.setdefault(other, value)
    settled, before = set(given), as_settings(config)
    config = override(config, given)
    for (cause, choice), needs in _REQUIREMENTS.items():
        values = as_settings(config)
        if values[cause] != choice:
            continue
        for name, allowed in needs.items():
            if (cause, name) == ("method", "adapt.rule") and values[name] not in RULES.built_in:
                continue  # What a user's rule needs of a method shows only when it runs.
            if values[name] not in allowed:
                if name in settled:
                    raise InputError(
                        f"with {cause} = {_spell(choice)}, {name} must be "
                        f"{' or '.join(map(_spell, allowed))}, not {_spell(values[name])}"
                    )
                config = override(config, {name: allowed[0]})
        settled |= {cause, *needs}
    if config.learner == "cpq" and config.cpq.anchored:
        for name in given:
            if (
                name.startswith("cpq.")
                and given[name] != before[name]
                and not is_read(config, name)
            ):
                raise InputError(f"{name} is for the published CPQ; set cpq.anchored = false too")
    return config


def is_read(config: Config, name: str) -> bool:
    """Whether a job reads a setting. A help text's prefix names the variants that read it."""
    section = name.partition(".")[0]
    learner = config.learner
    if learner in LEARNERS.built_in and _LEARNER_OF.get(section, learner) != learner:
        return False
    variants, colon, _ = SETTINGS[name].help.partition(": ")
    if not colon or section not in ("collect", "context", "cpq", "adapt"):
        return True
    rule = config.adapt.rule
    chosen = {config.collect.algo.partition("_")[0], config.method, config.cpq.multiplier, rule}
    chosen |= {"anchored" if config.cpq.anchored else "published"}
    chosen |= {"belief"} if rule == "infer" else set()
    is_users = section == "adapt" and rule not in RULES.built_in
    return is_users or not chosen.isdisjoint(re.findall(r"\w+", variants.lower()))


def _spell(value: object) -> str:
    return str(value).lower()  # As in TOML.
