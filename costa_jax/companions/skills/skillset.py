"""A set of skills, its file, and the baselines that are made from it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from costa_jax.companions.skills.config import SkillsConfig
from costa_jax.companions.skills.merging import Token
from costa_jax.datasets.storage import blaming
from costa_jax.envs_mjx.env import Spec
from costa_jax.errors import InputError
from costa_jax.files import write_json

FORMAT_VERSION = 1


class SkillSet(NamedTuple):
    centres: tuple[tuple[float, ...], ...]  # In [-1, 1], or each a choice's number.
    skills: tuple[Token, ...]  # Each a sequence of centres' indices.
    discrete: bool

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        centres, skills = (tuple(map(tuple, document[name])) for name in ("centres", "skills"))
        values = np.array(centres, float)
        if values.ndim != 2 or not np.isfinite(values).all():
            raise InputError("centres must be a table of finite numbers")
        known = all(type(x) is int and 0 <= x < len(centres) for skill in skills for x in skill)
        if not (skills and all(skills) and known):
            raise InputError(f"skills must be lists of indices below {len(centres)}, and not empty")
        return cls(centres, skills, bool(document["discrete"]))

    @classmethod
    def read(cls, path: Path) -> Self:
        with blaming(path, "skill file"):
            document = json.loads(path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise InputError("its format is newer than this release; upgrade costa-jax")
            return cls.of(document)

    def write(self, path: Path, notes: Mapping[str, Any]) -> dict[str, Any]:
        document = json.loads(
            json.dumps({"format_version": FORMAT_VERSION, **self._asdict(), **notes})
        )
        if path.exists() and self.read(path) != self:
            raise InputError(f"{path} holds other skills; delete it, or choose another --out")
        write_json(path, document)
        return document

    def check_fits(self, spec: Spec) -> None:
        def kind(discrete: bool, size: int) -> str:
            return f"one of {size} choices" if discrete else f"{size} numbers"

        centres = np.array(self.centres)
        size = int(centres.max()) + 1 if self.discrete else centres.shape[1]
        fits = size <= spec.action_size if self.discrete else size == spec.action_size
        if self.discrete != spec.discrete or not fits:
            raise InputError(
                f"an action of these skills is {kind(self.discrete, size)}, "
                f"but one of {spec.name} is {kind(spec.discrete, spec.action_size)}"
            )

    def variant(self, config: SkillsConfig) -> "SkillSet":
        """The repeated and the random baseline keep the skills' number and lengths."""
        rng = np.random.default_rng(config.seed)
        count = len(self.centres)
        singles = tuple((symbol,) for symbol in range(count))
        skills = self.skills
        match config.actions:
            case "single":
                skills = singles
            case "repeated":
                skills = tuple(skill[:1] * len(skill) for skill in skills)
            case "random":
                drawn = (tuple(rng.integers(count, size=len(skill)).tolist()) for skill in skills)
                skills = tuple(
                    new if len(new) > 1 else old for old, new in zip(skills, drawn, strict=True)
                )
        extra = tuple(single for single in singles if config.with_singles and single not in skills)
        return self._replace(skills=skills + extra)

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """Actions [skill, step, ...], padded to the longest skill, and each skill's length."""
        lengths = np.array([len(skill) for skill in self.skills], np.int32)
        symbols = np.array([np.resize(skill, lengths.max()) for skill in self.skills])
        actions = np.array(self.centres, np.float32)[symbols]
        return actions[..., 0].astype(np.int32) if self.discrete else actions, lengths
