"""What `costa bench` measures."""

import os
import re
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax

from costa_jax.bench import companions, workloads
from costa_jax.bench.timing import Work, time_in_turns
from costa_jax.config.schema import MOST_AT_ONCE, Backend, Config
from costa_jax.config.settings import check_seeds, override
from costa_jax.envs_mjx.physics.features import UnsimulatedError
from costa_jax.errors import InputError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify, progress_bar
from costa_jax.runs.memory import check_training_fits
from costa_jax.simulators.registry import SIMULATORS, JobEnv, make_job_env, tasks_of
from costa_jax.train.trainer import MATMUL_PRECISIONS

PARTS = ("updates", "joint", "rollouts", "adaptations", *companions.WORKS)
MATMUL = "matrix multiplication"
_MJX_TRACE_SECONDS = 0.1  # A whole call has millions of operations, whose trace takes gigabytes.


class Sizes(NamedTuple):
    """Enough work to time well, and little enough to end in minutes."""

    matrix: int
    rows_per_call: int  # Of the policy's batch, over all steps and proposals of a training call.
    envs: dict[Backend, tuple[int, ...]]  # Warp takes the sizes of MJX.
    adaptations: dict[str, int]

    @staticmethod
    def here() -> "Sizes":
        if jax.default_backend() == "cpu":
            envs: dict[Backend, tuple[int, ...]] = {"native": (128,), "mjx": (32, 512)}
            return Sizes(2048, 12_800, envs, {"native": 32, "mjx": 32})
        envs = {"native": (256,), "mjx": (256, 4096)}
        return Sizes(8192, 1_024_000, envs, {"native": 256, "mjx": 1024})

    def shortened(self, config: Config) -> Config:
        proposes = config.learner == "cpq" and not config.cpq.anchored
        rows = config.policy.batch_size * (config.cpq.proposals if proposes else 1)
        steps = min(config.loop.chunk_steps, max(self.rows_per_call // rows, 1))
        return override(config, {"loop.chunk_steps": steps})


@jax_defaults()
def benchmark(
    config: Config,
    *,
    parts: Sequence[str] = PARTS,
    envs: Sequence[int] = (),
    seeds: int = 1,
    repeats: int = 5,
    profile: PathLike | None = None,
) -> dict[str, Any]:
    """Time training, rollouts, adaptations and the companions, beside a matrix multiplication.

    Args:
        config: The job whose sizes are timed.
        parts: What to time, such as "updates", "joint", "rollouts" or "adaptations". By default,
            all.
        envs: The rollouts' batch sizes. By default they depend on the device.
        seeds: How many seeds train at once.
        repeats: How many times each part is timed.
        profile: A folder for a profiler's trace of one more call of each.

    Returns:
        A description of the machine, and each part's timings under `rows`.
    """
    if unknown := set(parts) - set(PARTS):
        raise InputError(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if (least := min(*envs, seeds, repeats)) < 1:
        raise InputError(f"envs, seeds and repeats must be at least 1, not {least}")
    if (most := max(*envs, repeats, 1)) > MOST_AT_ONCE:
        raise InputError(f"envs and repeats must be at most {MOST_AT_ONCE}, not {most}")
    check_training_fits(config, len(tasks_of(config).training), check_seeds(seeds))
    plan = dict(_plan(config, parts, envs, seeds))
    works = {}
    with progress_bar("compile", len(plan)) as update:
        for name, make in plan.items():
            works[name] = make()
            update(len(works), name)
    timings = time_in_turns(works, repeats)
    figures = {
        "env": config.env,
        "preset": config.preset,
        "learner": config.learner,
        "precision": config.precision,
        "seeds": seeds,
        "repeats": repeats,
        **describe_machine(),
        "peak_process_bytes": peak_process_bytes(),
        "peak_device_bytes": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        "matmul_flops_per_second": timings[MATMUL]["flops_per_second"],
        "rows": [{"work": name, **timing} for name, timing in timings.items()],
    }
    if profile is not None:  # Last, or the profiler would count in the peak memory.
        _trace(works, Path(profile))
    return figures


def describe_machine() -> dict[str, Any]:
    return {
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cpu_count": os.cpu_count(),
        "jax": jax.__version__,
    }


def peak_process_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _plan(
    config: Config, parts: Sequence[str], envs: Sequence[int], seeds: int
) -> Iterator[tuple[str, Callable[[], Work]]]:
    sizes = Sizes.here()
    data = workloads.random_data(config)
    config = sizes.shortened(config)
    agent = workloads.untrained_agent(config, data)

    def training(*stages: str) -> Work:
        trainer = workloads.endless_trainer(config, data, stages)
        return workloads.training(trainer, data, seeds)

    precision = MATMUL_PRECISIONS[config.precision]
    yield MATMUL, partial(workloads.matrix_multiplication, sizes.matrix, precision)
    stages = workloads.timed_stages(config, data)
    if "updates" in parts:
        for stage in stages:
            yield f"{stage.replace('_', ' ')} update", partial(training, stage)
    if "joint" in parts:
        yield "joint step", partial(training, *stages)
    if "rollouts" in parts:
        every_backend = config.backend == "auto" and config.env not in SIMULATORS
        for backend in sizes.envs if every_backend else [config.backend]:
            try:
                env = make_job_env(config.env, backend)
            except UnsimulatedError as error:
                if not every_backend:
                    raise
                notify(f"Leaving out {backend}: {error.fault}.")
                continue
            for count in envs or _at_most(env, *sizes.envs.get(backend, sizes.envs["mjx"])):
                yield (
                    f"rollouts, {env.backend}, {count}",
                    partial(workloads.rollouts, env, agent, count),
                )
    if "adaptations" in parts:
        env = make_job_env(config.env, config.backend)
        (count,) = _at_most(env, sizes.adaptations.get(env.backend, sizes.adaptations["mjx"]))
        name = f"adaptations, {env.backend}, {count}"
        yield name, partial(workloads.adaptations, env, config.adapt, agent, count)
    for part, (name, make) in companions.WORKS.items():
        if part in parts:
            yield name, partial(make, config.preset)


def _trace(works: dict[str, Work], folder: Path) -> None:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    for name, work in works.items():
        path = folder / "traces" / re.sub(r"\W+", "-", name)
        with (
            ThreadPoolExecutor(1) as thread,
            jax.profiler.trace(path, create_perfetto_trace=True, profiler_options=options),
        ):
            call = thread.submit(work.run)
            wait([call], _MJX_TRACE_SECONDS if "mjx" in name else None)
        call.result()


def _at_most(env: JobEnv, *counts: int) -> list[int]:
    """A user's simulator runs only so many copies."""
    return sorted({min(x, env.at_once) if env.on_one_device else x for x in counts})
