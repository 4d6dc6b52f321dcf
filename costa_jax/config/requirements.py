"""What some settings require of others. This is also all that defines a baseline."""

from collections.abc import Iterable, Mapping, Sequence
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
        changed = [x for x in given if x.startswith("cpq.") and given[x] != before[x]]
        check_read(config, changed)
    return config


def check_read(config: Config, names: Iterable[str]) -> None:
    """Refuse any of these settings that would have no effect."""
    for name in names:
        if readers := _other_readers(config, name):
            advice = "set cpq.anchored = false" if "published" in readers else "choose that"
            raise InputError(
                f"{name} is only for {' or '.join(readers)}; {advice}, or leave it out"
            )


def _other_readers(config: Config, name: str) -> Sequence[str]:
    """The variants that read a setting, or none if this job does. A plugin may read any."""
    section, learner, rule = name.partition(".")[0], config.learner, config.adapt.rule
    if learner in LEARNERS.built_in and (reader := _LEARNER_OF.get(section, learner)) != learner:
        return [f"the {reader} learner"]
    form = "anchored" if config.cpq.anchored else "published"
    chosen = {
        config.collect.algo.partition("_")[0],
        config.method,
        config.cpq.multiplier,
        form,
        rule,
    }
    is_users = section == "adapt" and rule not in RULES.built_in
    return SETTINGS[name].only if chosen.isdisjoint(SETTINGS[name].only) and not is_users else ()


def _spell(value: object) -> str:
    return str(value).lower()  # As in TOML.
