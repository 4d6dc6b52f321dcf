"""How any run starts, resumes and ends."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from costa_jax.progress import notify
from costa_jax.runs import checkpoints, hosts
from costa_jax.runs.folder import Folder
from costa_jax.runs.loop import Chunk, Recording, train_to_end
from costa_jax.trees import PyTree

States = Mapping[Any, PyTree]  # By folder; named tuples of arrays.
_FEW_JOBS = 32
_FILES_PER_JOB = 4


@dataclass(frozen=True)
class Job:
    """One run's folder, length, and functions to start or restore it."""

    folder: Folder
    total: int  # The step at which it ends.
    check: Callable[[], None]  # Raises if the folder holds another run.
    init: Callable[[], PyTree]
    restore: Callable[[int], PyTree]
    manifest: Mapping[str, Any] | None  # None leaves `config.json` as it is.
    inputs: Sequence[Path] = ()  # Input files, which may already be in a new run's folder.
    program: Hashable = None  # Runs with the same value advance together.
    first_step: int = 0


def finish(
    jobs: Sequence[Job],
    advance_from: Callable[[int, States], Callable[[], Chunk]],
    recording: Recording,
) -> States:
    """Take each run from its last checkpoint, or from its start, to its end.

    `advance_from(step, states)` gives the function that takes those runs through their next chunk.
    """
    if len(jobs) > _FEW_JOBS:
        _allow_open_files(_FILES_PER_JOB * len(jobs))
    with ExitStack() as claims:
        for job in jobs if hosts.is_leader() else ():
            if not job.folder.exists():
                job.folder.check_vacant(job.inputs)
            if _step(job) < job.total:  # A finished run may be read-only.
                claims.enter_context(job.folder.claim())
            job.check()

        states = {}
        groups: dict[tuple[int, int, Hashable], list[Folder]] = {}
        for job in jobs:
            saved = checkpoints.latest_step(job.folder.checkpoints)
            states[job.folder] = job.init() if saved is None else job.restore(saved)
            if (step := _step(job)) >= job.total:
                continue
            if saved is not None:
                notify(f"Resuming {job.folder.path} at step {step:,} of {job.total:,}.")
            if job.manifest is not None and hosts.is_leader():
                job.folder.write_manifest(job.manifest)
            # Runs under one `vmap` share a step count, and a kill can leave some a save ahead.
            groups.setdefault((step, job.total, job.program), []).append(job.folder)

        for (step, total, _), folders in groups.items():
            advance = advance_from(step, {folder: states[folder] for folder in folders})
            states |= train_to_end(advance, folders, step, total, recording).states
    return states


def _allow_open_files(more: int) -> None:
    """Each run holds its lock open, and a shell's usual limit is 256 or 1,024 files."""
    import resource  # Windows lacks it.

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY:
        wanted = max(soft, 256 + more)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _step(job: Job) -> int:
    saved = checkpoints.latest_step(job.folder.checkpoints)
    return job.first_step if saved is None else saved
