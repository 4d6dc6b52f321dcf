"""What is exported, and the files that it goes into."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.constraint import Constraint
from costa_jax.config.requirements import configure
from costa_jax.config.schema import Backend
from costa_jax.datasets.transition import Transition
from costa_jax.deploy.adapter import stepwise_rule
from costa_jax.deploy.replacing import replace_together
from costa_jax.deploy.rule_calls import CALLS
from costa_jax.errors import UnsafeExportError, require_extra
from costa_jax.evaluate.check import by_section, check_run, describe_verdict, start_offset
from costa_jax.evaluate.figures import Results
from costa_jax.files import (
    MARK,
    PathLike,
    check_ours,
    check_ours_beside,
    local_or_bucket_path,
    write_bytes,
    write_json,
)
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs.restored import Run

FORMAT_VERSION = 1
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
Rows = dict[str, tuple[int, ...]]  # Each input's name, and the shape of one of its rows.
# Every file that an export can have, with a text that identifies it as ours in any release. They
# are written in this order, since the policy identifies the other graphs and the verdict is last.
_GRAPHS = {
    f"{name}{suffix}": name
    for name in ("policy", "encoder", "reward_encoder")
    for suffix in (".onnx", ".jax", ".mlir")
}
_OTHERS = {
    **{f"adapter/{name}.onnx": MARK for name in CALLS},
    "costa_adapter.py": "class StepwiseAdapter",
    "adapter/adapter.json": '"source of the rule"',
    "export.json": '"rungs"',
}


def export_run(
    run: Run,
    out: PathLike | None = None,
    *,
    data: PathLike = "data",
    seed: int | None = None,
    backend: Backend = "auto",
    constraint: Constraint | None = None,
    force_unsafe: bool = False,
    **settings: Any,
) -> Path:
    """Check the policy, and write it, its encoder and its adapter for deployment.

    Args:
        run: The trained run.
        out: The folder, by default `export` in the run's. An earlier export is replaced atomically.
        data: The folder of the datasets, which the check reads if there is no simulator.
        seed: The check's seed. By default, the run's.
        backend: The physics engine of the check.
        constraint: A known `constraint(obs, action, next_obs)`. Only the adapter keeps it.
        force_unsafe: Export with a warning even if the check does not say `safe`.
        **settings: Settings as for `check_run`. The `adapt` ones go to the exported adapter too.

    Returns:
        The folder. Its `export.json` holds the check's result as `check`.

    Raises:
        UnsafeExportError: The check did not say `safe`, and nothing was written.
    """
    folder, check = check_and_export(
        run, out, data, seed, backend, constraint, force_unsafe, **settings
    )
    if not check["safe"]:
        notify(describe_verdict(check))
    return folder


@jax_defaults()
def check_and_export(
    run: Run,
    out: PathLike | None,
    data: PathLike,
    seed: int | None = None,
    backend: Backend = "auto",
    constraint: Constraint | None = None,
    force_unsafe: bool = False,
    **settings: Any,
) -> tuple[Path, Results]:
    require_extra("export", "exporting", module="onnx")
    folder = run.path / "export" if out is None else local_or_bucket_path(out)
    _check_replaceable(folder)
    if constraint is not None:  # Fail now if it cannot be kept. Later that would only warn.
        stepwise_rule(run, by_section(settings)["adapt"], constraint)
    check = check_run(run, data=data, seed=seed, backend=backend, **settings)
    if not (check["safe"] or force_unsafe):
        advice = "Nothing was exported; force_unsafe=True exports it all the same."
        raise UnsafeExportError(f"{describe_verdict(check)} {advice}", check)

    with tempfile.TemporaryDirectory() as draft:
        _write_export(run, by_section(settings)["adapt"], Path(draft), constraint, check)
        files = (path for path in Path(draft).rglob("*") if path.is_file())
        written = {path.relative_to(draft).as_posix(): path.read_bytes() for path in files}
    _check_replaceable(folder)  # Again, since the check can take minutes.
    assert written.keys() <= {*_GRAPHS, *_OTHERS}
    replace_together(folder, {name: written.get(name) for name in (*_GRAPHS, *_OTHERS)})
    return folder, check


def _write_export(
    run: Run, settings: dict[str, Any], folder: Path, constraint: Constraint | None, check: Results
) -> None:
    from costa_jax.deploy.adapter_export import export_adapter  # It needs the extra.

    run = run.with_config(configure(run.config, {"adapt": settings}))
    agent = Agent.of(run.trainer, run.state, run.config.adapt)
    with jax.default_matmul_precision("highest"):
        _export_networks(run, agent, folder)
        settings = settings | {"start_offset": start_offset(run, check)}
        rule = export_adapter(run, settings, folder, constraint)

    description = {
        "format_version": FORMAT_VERSION,
        "env": run.config.env,
        "step": run.step,
        **run.limit.document(),
        "contexts": np.mean(agent.offline_contexts, axis=1).tolist(),
        "boldness": check["boldness"],
        "rungs": list(agent.ladder.boldness),
        "action_range": run.control_range,
        **run.layout.document(),
        "adapter": rule,
        "check": check,
    }
    write_json(folder / "export.json", description)


def _check_replaceable(folder: Path) -> None:
    check_ours_beside(folder / "policy.onnx", "boldness", _GRAPHS)
    for name, signature in _OTHERS.items():
        check_ours(folder / name, signature)


def _export_networks(run: Run, agent: Agent, folder: Path) -> None:
    def policy(obs: Array, context: Array, boldness: Array, spent: Array | float = 0.0) -> Array:
        return agent.act(obs, Choice(context, boldness), spent)

    def encoder(obs: Array, action: Array, cost: Array, next_obs: Array) -> Array:
        return agent.embed(Transition(obs, action, None, cost, next_obs, None, None))

    def reward_encoder(
        obs: Array, action: Array, cost: Array, next_obs: Array, reward: Array
    ) -> Array:
        return agent.embed(Transition(obs, action, reward, cost, next_obs, None, None))

    problem = run.trainer.problem
    obs = (problem.obs_size,)
    action = (problem.action_size,)
    cost = problem.limit.shape
    acting: Rows = {"obs": obs, "context": (run.config.context.size,), "boldness": ()}
    if agent.budget is not None:
        acting["spent"] = cost
    embedding: Rows = {"obs": obs, "action": action, "cost": cost, "next_obs": obs}
    write = functools.partial(_write, folder, run.layout.obs_origin)
    write(policy, acting, "action", 1)
    rows = run.config.context.transitions
    write(encoder, embedding, "context", rows)
    if problem.rewards_differ:
        write(reward_encoder, embedding | {"reward": ()}, "context", rows)


def _write(
    folder: Path,
    origin: list[float] | None,
    network: Callable[..., Array],
    inputs: Rows,
    output: str,
    fixed_rows: int,
) -> None:
    """Export one network. With an `origin`, observations are float64, as in the logs."""
    from costa_jax.deploy.onnx_graph import to_onnx  # It needs the extra.

    is_wide = {name: origin is not None and name.endswith("obs") for name in inputs}

    def shapes(rows: Any) -> dict[str, jax.ShapeDtypeStruct]:
        kinds = {name: np.float64 if is_wide[name] else np.float32 for name in inputs}
        return {x: jax.ShapeDtypeStruct((rows, *inputs[x]), kinds[x]) for x in inputs}

    @functools.wraps(network)
    def function(*given: Array) -> Array:
        narrow = [
            (x - np.array(origin)).astype(np.float32) if wide else x
            for x, wide in zip(given, is_wide.values(), strict=True)
        ]
        with jax.enable_x64(False):
            return network(*narrow)

    name = network.__name__
    compiled = jax.jit(function, keep_unused=True)
    any_rows = shapes(*jax.export.symbolic_shape("rows"))
    with jax.enable_x64(origin is not None):
        with _without_source_paths():
            portable = jax.export.export(compiled, platforms=_PLATFORMS)(*any_rows.values())
            serialized = bytes(portable.serialize(vjp_order=1))
        graph = to_onnx(lambda *x: {output: function(*x)}, any_rows, name)
        # Compilers other than JAX's need fixed shapes, and one platform's calling convention.
        fixed = compiled.trace(*shapes(fixed_rows).values()).lower(lowering_platforms=("cpu",))
    write_bytes(folder / f"{name}.onnx", graph.SerializeToString())
    write_bytes(folder / f"{name}.jax", serialized)
    write_bytes(folder / f"{name}.mlir", fixed.as_text().encode())


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """Keep local paths out of the export. JAX records the file of each operation."""
    setting = "jax_hlo_source_file_canonicalization_regex"
    before = getattr(jax.config, setting)
    jax.config.update(setting, r"^.*[/\\]")
    try:
        yield
    finally:
        jax.config.update(setting, before)
