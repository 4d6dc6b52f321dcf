"""Starting, resuming and reopening a companion's run."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import optax
from jax.typing import ArrayLike

from costa_jax.config.companion import CompanionConfig
from costa_jax.config.schema import MOST_AT_ONCE
from costa_jax.config.settings import SETTINGS, override
from costa_jax.errors import InputError
from costa_jax.files import PathLike, write_json
from costa_jax.runs import checkpoints
from costa_jax.runs.dashboards import check_dashboards
from costa_jax.runs.documents import CompanionManifest
from costa_jax.runs.folder import Folder
from costa_jax.runs.loop import Chunk, Recording
from costa_jax.runs.memory import check_fits, floats_in
from costa_jax.runs.protocol import Job, States, finish
from costa_jax.simulators.registry import register_environment
from costa_jax.trees import PyTree

AnyConfig = TypeVar("AnyConfig", bound=CompanionConfig)
State = TypeVar("State", bound=Any)  # A named tuple of arrays with a `step`.
Row = dict[str, float]
_NOTED = ("success", "performance", "return", "cost")


class Stored(NamedTuple, Generic[AnyConfig]):
    """What a run's `config.json` says."""

    folder: Folder
    config: AnyConfig
    facts: dict[str, Any]  # What else it must resume with, such as its data's fingerprint.
    notes: dict[str, Any]
    format_version: int

    def configured(self, settings: Mapping[str, Any]) -> AnyConfig:
        """The stored config with `settings`. A module is imported only if the user names it."""
        config = override(self.config, settings)
        for name, value in config.imports().items():
            if name not in settings:
                raise InputError(
                    f"the environment of {self.folder.path} has to be imported; if you trust it, "
                    f"give --{name} {value}, or the file that defines it"
                )
        return config

    def restore(
        self,
        init: Callable[[], State],
        step: int | None = None,
        read: Callable[[Path, int, State], State] = checkpoints.restore,
    ) -> State:
        """The state at a step, by default the latest."""
        steps = checkpoints.whole_steps(self.folder.checkpoints)
        if not steps:
            raise InputError(f"{self.folder.path} has no checkpoint yet; train it first")
        if step not in (None, *steps):
            kept = ", ".join(map(str, steps))
            raise InputError(f"{self.folder.path} has no checkpoint {step}; it has {kept}")
        step = steps[-1] if step is None else step
        return read(self.folder.checkpoints, step, jax.eval_shape(init))


def read_run(schema: type[AnyConfig], path: PathLike) -> Stored[AnyConfig]:
    folder = Folder.at(path)
    with folder.reading_manifest(schema.kind, CompanionManifest) as document:
        settings = {name: x for name, x in document["config"].items() if x != []}
        config = override(schema(), settings | {"backend": "auto"})
        return Stored(
            folder, config, document["facts"], document["notes"], document["format_version"]
        )


def named_environment(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A Python file is run when it is given, and a run stores only its environment's name."""
    env = str(settings.get("env", ""))
    return {**settings, **({"env": register_environment(env)} if env.endswith(".py") else {})}


def only(settings: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The settings that a trained run may be given."""
    if others := settings.keys() - set(names):
        raise InputError(f"a trained run takes {', '.join(names)}, but not {min(others)}")
    return named_environment(settings)


def find_run(
    fresh: AnyConfig, settings: Mapping[str, Any], out: PathLike | None, *labels: Any
) -> tuple[AnyConfig, Folder]:
    """The job's config and folder. An existing run supplies the settings that are not given."""
    words = [fresh.kind, *filter(None, labels), fresh.preset, f"seed{fresh.seed}"]
    folder = Folder.at(out or Path("checkpoints", re.sub(r"[^\w.]+", "-", " ".join(words))))
    config = fresh
    if folder.exists():
        stored = read_run(type(fresh), folder.path)
        if folder.has_begun():
            config = stored.configured(settings)
            folder.check_agrees(stored.config.deciding(), config.deciding())
    config.check()
    check_dashboards(config, folder)
    return config, folder


def finish_run(
    folder: Folder,
    config: CompanionConfig,
    facts: Mapping[str, Any],
    init: Callable[[], State],
    advance: Callable[[State], tuple[State, Row]],
    total: int,
    *,
    first_row: Callable[[State], Row] | None = None,
    keep_every: int = 0,
    notes: Mapping[str, Any] | None = None,
    restore: Callable[[Path, int, State], State] = checkpoints.restore,
) -> State:
    """Advance from the last checkpoint, or from `init()`, until the state's step is `total`."""
    facts = json.loads(json.dumps(facts))
    shapes = jax.eval_shape(init)
    # An update holds the state from before it and the one after.
    check_fits(2 * floats_in(shapes), "this training", "its widths, or the steps that it keeps")

    def check() -> None:
        if folder.has_begun():
            stored = read_run(type(config), folder.path)
            folder.check_agrees(stored.config.deciding(), config.deciding())
            folder.check_agrees(dict.fromkeys(facts) | stored.facts, facts)

    def resume(step: int) -> State:
        return restore(folder.checkpoints, step, shapes)

    def advance_from(step: int, states: States) -> Callable[[], Chunk]:
        state = states[folder]

        def next_chunk() -> Chunk:
            nonlocal state, step
            state, row = (state, first_row(state)) if first_row and step < 0 else advance(state)
            step = int(state.step)
            row = {name: float(x) for name, x in row.items()}
            note = ", ".join(f"{name} {row[name]:.3g}" for name in _NOTED if name in row)
            return Chunk(step, {folder: state}, {folder: row}, note)

        return next_chunk

    described = {"config": dataclasses.asdict(config), "facts": facts, "notes": notes or {}}
    manifest = {"format_version": config.format_version, "kind": config.kind, **described}
    job = Job(folder, total, check, init, resume, manifest, first_step=-1 if first_row else 0)
    title = f"train, seed {config.seed}"  # A demo's seeds may run side by side.
    return finish([job], advance_from, Recording(config, title, keep_every))[folder]


def write_results(folder: Folder, results: Mapping[str, Any]) -> dict[str, Any]:
    """Write `results.json`, and return it with the folder's path, which is not stored."""
    write_json(folder.results, results)
    return {"run": str(folder.path), **results}


def evaluation_key(seed: int, episodes: int) -> jax.Array:
    """A key for evaluation, which training has not used."""
    if not 1 <= episodes <= MOST_AT_ONCE:
        bound = "at least 1" if episodes < 1 else f"at most {MOST_AT_ONCE}"
        raise InputError(f"episodes must be {bound}, not {episodes}")
    return jax.random.fold_in(jax.random.PRNGKey(SETTINGS["seed"].check(seed)), 2**32 - 1)


def repeat_until(play_round: Any, state: State, until: ArrayLike) -> tuple[State, PyTree]:
    """Call the jitted `play_round(state)` until that step, and sum what else it returns."""

    def add_round(carry: tuple[State, Any]) -> tuple[State, Any]:
        state, tally = play_round(carry[0])
        return state, optax.tree.add(carry[1], tally)

    nothing = optax.tree.zeros_like(play_round.eval_shape(state)[1])
    return jax.lax.while_loop(lambda carry: carry[0].step < until, add_round, (state, nothing))


def keys_at(key: jax.Array, step: ArrayLike, count: int) -> jax.Array:
    """Keys that depend on the step alone, and so not on where a run was resumed."""
    return jax.random.split(jax.random.fold_in(key, step), count)
