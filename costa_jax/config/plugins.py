"""Stages, learners and adaptation rules by name: the built-in ones, and those that a user adds."""

import hashlib
import inspect
import linecache
import pkgutil
import re
from dataclasses import dataclass, field
from typing import Any

from costa_jax.errors import InputError


@dataclass
class Registry:
    """Built-in classes are named as text, so that checking a name does not import JAX."""

    kind: str
    contract: str
    built_in: dict[str, str]
    aliases: dict[str, str] = field(default_factory=dict)
    added: dict[str, Any] = field(default_factory=dict)

    def __contains__(self, name: object) -> bool:
        return name in self.built_in | self.aliases | self.added

    def check(self, name: str) -> str:
        """The name as runs store it."""
        if name not in self:
            known = [*self.built_in, *self.added]
            raise InputError(
                f"{self.kind} must be one of {', '.join(known)}, not {name!r}; "
                "for your own, give the file that registers it as --plugin"
            )
        return self.aliases.get(name, name)

    def get(self, name: str) -> Any:
        name = self.check(name)
        return self.added.get(name) or pkgutil.resolve_name(self.built_in[name])

    def fingerprint(self, name: str) -> str | None:
        """A hash of the files that define a user's class, or None for a built-in one."""
        if name not in self.added:
            return None
        methods = (getattr(self.added[name], x) for x in self.added[name].REQUIRED)
        files = sorted({inspect.unwrap(method).__code__.co_filename for method in methods})
        text = "".join(line for file in files for line in linecache.updatecache(file))
        return hashlib.sha256(text.encode()).hexdigest()

    def add(self, name: str, cls: type) -> None:
        # The name becomes part of folders' names.
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)):
            raise InputError(f"{name!r} cannot name a {self.kind}; use letters, digits, _ and -")
        if name in self.built_in or name in self.aliases:
            raise InputError(f"{name} is a built-in {self.kind}; choose another name")
        contract = pkgutil.resolve_name(self.contract)
        if not (isinstance(cls, type) and issubclass(cls, contract)):
            raise InputError(f"{name} must be a subclass of {contract.__name__}, not {cls!r}")
        if lacking := [x for x in contract.REQUIRED if getattr(cls, x) is getattr(contract, x)]:
            raise InputError(f"the {self.kind} {name} must define {' and '.join(lacking)}")
        self.added[name] = cls


STAGES = Registry(
    "stage",
    "costa_jax.train.stage:Stage",
    {
        "cvae": "costa_jax.train.cvae:CvaeStage",
        "cost_model": "costa_jax.train.cost_model:CostModelStage",
        "context": "costa_jax.train.context:ContextStage",
        "policy": "costa_jax.train.policy_stage:PolicyStage",
        "statistics": "costa_jax.train.planning.statistics:StatisticsStage",
        "reward_model": "costa_jax.train.reward_model:RewardModelStage",
        "world_model": "costa_jax.train.planning.world_model:WorldModel",
        "skills": "costa_jax.train.planning.skills:Skills",
        "calibration": "costa_jax.train.planning.calibration:CalibrationStage",
    },
)
LEARNERS = Registry(
    "learner",
    "costa_jax.train.learners.learner:Learner",
    {"cpq": "costa_jax.train.learners.cpq:Cpq", "in-sample": "costa_jax.train.learners.iql:Iql"},
    aliases={"iql": "in-sample"},
)
RULES = Registry(
    "rule",
    "costa_jax.adapt.rule:Rule",
    {
        "infer": "costa_jax.adapt.infer_rule:InferRule",
        "belief": "costa_jax.adapt.belief_rule:BeliefRule",
        "paper": "costa_jax.adapt.embedding_rules:PublishedRule",
        "recent": "costa_jax.adapt.embedding_rules:RecentRule",
        "best": "costa_jax.adapt.embedding_rules:BestRule",
        "none": "costa_jax.adapt.embedding_rules:NoRule",
    },
)


def register_stage(name: str, stage: type) -> None:
    """Add a training stage. A run trains it if its rule, its learner or another stage needs it.

    Args:
        name: The name to list in their `needs`.
        stage: A subclass of `Stage`.
    """
    STAGES.add(name, stage)


def register_learner(name: str, learner: type) -> None:
    """Add a policy learner.

    Args:
        name: Its value of the `learner` setting.
        learner: A subclass of `Learner`.
    """
    LEARNERS.add(name, learner)


def register_rule(name: str, rule: type) -> None:
    """Add an adaptation rule.

    Args:
        name: Its value of the `adapt.rule` setting.
        rule: A subclass of `Rule`.
    """
    RULES.add(name, rule)
