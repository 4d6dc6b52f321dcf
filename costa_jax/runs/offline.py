"""Offline training as a job: find the runs and their data, and start or resume them."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from costa_jax.config.plugins import LEARNERS
from costa_jax.config.schema import Config
from costa_jax.config.settings import check_seeds, override, parse_limits
from costa_jax.datasets.action_range import scale_like
from costa_jax.datasets.device import Dataset, fingerprint, stack_tasks
from costa_jax.datasets.diagnosis import diagnose
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.exchange import Paths, find_all_datasets, read_dataset
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.payoffs import Payoffs
from costa_jax.datasets.planning import Planning, parse_entries
from costa_jax.datasets.storage import Log
from costa_jax.datasets.units import check_same_units
from costa_jax.errors import DivergenceError, InputError
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs import checkpoints, going_on, hosts, migration, shards
from costa_jax.runs.dashboards import check_dashboards
from costa_jax.runs.folder import Folder
from costa_jax.runs.loop import Chunk, Recording
from costa_jax.runs.memory import check_training_fits, release_freed
from costa_jax.runs.protocol import Job, States, finish
from costa_jax.runs.restored import Run, load_run
from costa_jax.runs.run_folder import (
    Manifest,
    RunFolder,
    run_folder,
    seed_folder,
    training_settings,
)
from costa_jax.runs.seeds import advance_together, first_state
from costa_jax.simulators.logs import (
    action_range_of,
    check_imported_alike,
    read_logs,
    training_files,
)
from costa_jax.simulators.registry import find_definition, tasks_of
from costa_jax.simulators.tasks import Draw, Drawn, logged_parameters
from costa_jax.train.policy_stage import learner_class
from costa_jax.train.prior import Prior
from costa_jax.train.problem import Problem
from costa_jax.train.stages import TrainState
from costa_jax.train.trainer import Trainer


class RunPlan(NamedTuple):
    """A run that may start or resume in its folder."""

    config: Config
    folder: RunFolder
    stored: Manifest | None
    step: int
    prior: list[Path]
    start: Run | None = None  # The run that a new one goes on from.

    @classmethod
    def check(cls, config: Config, folder: RunFolder, files: list[Path], prior: list[Path]) -> Self:
        check_dashboards(config.loop, folder)
        learner_class(config)
        stored = folder.check_usable(config, files + prior)
        if stored and not find_definition(config.env):
            _check_same_limit(folder, stored.problem.limit, config)
        return cls(config, folder, stored, checkpoints.latest_step(folder.checkpoints) or 0, prior)

    def check_unchanged(self, files: list[Path]) -> None:
        """Another process may have come and gone while the data was loading or collected."""
        if RunPlan.check(self.config, self.folder, files, self.prior) != self._replace(start=None):
            raise InputError(f"another process changed {self.folder.path}; run this again")

    @property
    def finished(self) -> bool:
        return self.stored is not None and self.step == self.stored.trainer.schedule.total_steps


def train_offline(
    config: Config,
    data: PathLike = "data",
    out: PathLike | None = None,
    *,
    prior: Paths = (),
    start: Run | None = None,
) -> Run:
    """Train on logged data, or resume the run in `out`.

    On a CPU, a run that was killed and resumed ends with the same parameters as an unbroken one.

    Args:
        config: The job's settings, from `make_config`. To resume, pass the same again.
        data: The folder of the datasets.
        out: The run's folder. By default, one under `checkpoints` that is named after the config.
        prior: Logs without rewards or costs, to learn from too.
        start: A run to go on from, whose logs have since gained episodes or tasks. It is not
            changed. Pass its `config`, and another `out`.

    Returns:
        The trained run.
    """
    return train_runs(*plan_runs(config, data, out, prior=prior, start=start))[0]


def train_seeds(
    config: Config,
    seeds: int,
    data: PathLike = "data",
    out: PathLike | None = None,
    *,
    prior: Paths = (),
) -> list[Run]:
    """Train several seeds at once, or resume them.

    Args:
        config: The job's settings, from `make_config`.
        seeds: How many seeds to train, counting up from `config.seed`.
        data: The folder of the datasets.
        out: A folder that gets `seedK` for each. By default, each has the folder it would have
            alone.
        prior: Logs without rewards or costs, to learn from too.

    Returns:
        A run for each seed.
    """
    return train_runs(*plan_runs(config, data, out, seeds, prior))


def plan_runs(
    config: Config,
    data: PathLike,
    out: PathLike | None,
    seeds: int | None = None,
    prior: Paths = (),
    start: Run | None = None,
) -> tuple[list[RunPlan], list[Path]]:
    """The runs of a job and its datasets' files. Nothing is written."""
    files = training_files(local_path(data), config.env, Draw.of(config))
    if start:
        config = going_on.config_after(start, config, out)
    if unlabelled := find_all_datasets(prior):
        _check_takes_prior(config)

    def plan(config: Config, find_folder: Callable[..., RunFolder]) -> RunPlan:
        folder = find_folder(config, out, bool(unlabelled))
        return RunPlan.check(config, folder, files, unlabelled)._replace(start=start)

    check_training_fits(config, len(files), check_seeds(1 if seeds is None else seeds))
    if seeds is None:
        return [plan(config, run_folder)], files
    if out and RunFolder.at(out).exists():
        raise InputError(f"{out} is a single run; leave out --seeds, or choose another --out")
    configs = [override(config, {"seed": config.seed + index}) for index in range(seeds)]
    return [plan(each, seed_folder) for each in configs], files


def _check_same_limit(folder: RunFolder, trained: Limit, config: Config) -> None:
    """Without a simulator, the settings' limit is the one that a run is trained for."""
    if (asked := trained.changed(config.adapt)) != trained:
        raise InputError(
            f"the run in {folder.path} is trained for a cost limit of {trained}, not {asked}; "
            "give the new one to `costa export`, or choose another --out"
        )


def _check_takes_prior(config: Config) -> None:
    if config.method != "costa":
        raise InputError(f"--prior needs cost models, which {config.method} lacks; use costa")
    if config.policy.budget_in_state:
        raise InputError("--prior has no episode costs; turn policy.budget_in_state off")


@jax_defaults()
def train_runs(
    plans: Sequence[RunPlan],
    files: list[Path],
    on_divergence: Callable[[Folder, DivergenceError], None] | None = None,
) -> list[Run]:
    """Finish runs that share their data. Those that differ only in numbers train as one stack."""
    for plan in plans:
        if plan.stored and plan.stored.learner_fingerprint != LEARNERS.fingerprint(
            plan.config.learner
        ):
            notify(
                f"Warning: the file of {plan.config.learner} has changed since {plan.folder.path} "
                "began, and that run keeps what it has learned; for a new one, set --out."
            )
    # Finished runs do without their datasets, but are still checked against any that exist.
    if all(plan.finished for plan in plans) and not all(path.exists() for path in files):
        return [load_run(plan.folder.path) for plan in plans]

    shared, dataset, prior = _load_data(plans, files)
    _check_hosts_agree(plans, shared)
    manifests: dict[Folder, Manifest] = {plan.folder: _manifest(plan, shared) for plan in plans}

    def job(plan: RunPlan) -> Job:
        manifest = manifests[plan.folder]
        trainer = manifest.trainer
        stored = plan.stored and manifest._replace(config=plan.stored.config)
        is_written = stored and stored == plan.stored and plan.folder.has_todays_format()

        def init() -> TrainState:
            fresh = first_state(trainer, dataset, plan.config.seed)
            return going_on.state_after(plan.start, manifest, fresh) if plan.start else fresh

        return Job(
            plan.folder,
            trainer.schedule.total_steps,
            check=functools.partial(plan.check_unchanged, files),
            init=init,
            restore=lambda step: plan.folder.restore(manifest, step)[0],
            manifest=None if is_written else (stored or manifest).document(),
            inputs=files + plan.prior,
            program=trainer.program,
        )

    def advance_from(first: int, states: States) -> Callable[[], Chunk]:
        trainer = Trainer.stack([manifests[folder].trainer for folder in states])
        release_freed()
        advance = advance_together(trainer, states, dataset, prior)

        def advance_and_release() -> Chunk:
            chunk = advance()
            if chunk.step <= first + trainer.chunk_steps:
                release_freed()  # The memory that compiling took.
            return chunk

        return advance_and_release

    loop = shared.config.loop
    recording = Recording(loop, stall_seconds=loop.stall_seconds, on_divergence=on_divergence)
    stored = finish([job(plan) for plan in plans], advance_from, recording)
    return [Run.of(x.folder, manifests[x.folder], stored[x.folder]) for x in plans]


def _manifest(plan: RunPlan, shared: Manifest) -> Manifest:
    """The run's own. An older run gains the planner, and if finished keeps its fingerprint."""
    if (manifest := plan.stored) is None:
        return shared._replace(config=plan.config, schedule=None)
    if plan.finished and not plan.folder.has_todays_format():
        manifest = plan.folder.restore(manifest, plan.step)[1]
    if shared.problem.planning and not manifest.problem.planning:
        facts = manifest.config, shared.problem, manifest.rows, manifest.trainer.schedule
        manifest = manifest._replace(
            problem=shared.problem, schedule=migration.with_planner(*facts)
        )
    return manifest._replace(config=plan.config)


def make_trainer(config: Config, data: PathLike = "data") -> tuple[Trainer, Dataset]:
    """Build the train step and load the data, for a training loop of your own.

    Args:
        config: The job's settings, from `make_config`.
        data: The folder of the datasets.

    Returns:
        The trainer, and all tasks' data as one pytree [task, row, ...] on the device.
    """
    files = training_files(local_path(data), config.env, Draw.of(config))
    drawn = logged_parameters(_drawn_tasks(config), Draw.of(config), len(files))
    logs = read_logs(files, config.env, drawn)
    problem = _with_planning(_problem(config, logs), config, files, logs)
    dataset = stack_tasks((log.steps for log in logs), problem.limit)
    return Trainer.of(config, problem, dataset.steps.cost.shape[1]), dataset


def _check_hosts_agree(plans: Sequence[RunPlan], manifest: Manifest) -> None:
    loop = manifest.config.loop
    with hosts.together("the start", loop.stall_seconds):
        hosts.check_same(
            {
                "settings": (training_settings(manifest.config), loop.chunk_steps, len(plans)),
                "data": (manifest.data_fingerprint, manifest.prior_fingerprint),
                "checkpoints; --out must be one folder for all": [plan.step for plan in plans],
            }
        )


def _load_data(
    plans: Sequence[RunPlan], files: list[Path]
) -> tuple[Manifest, Dataset, Prior | None]:
    loop, read = plans[0].config.loop, functools.partial(_read_and_check, plans, files)
    is_sharded = shards.are_wanted(loop, files)
    with hosts.together("the start", loop.stall_seconds):
        hosts.check_same({"settings": is_sharded})
    manifest, logs = shards.read_shared(read, files, loop.stall_seconds) if is_sharded else read()
    prior = _read_prior(plans[0].prior, logs, manifest)
    manifest = manifest._replace(prior_fingerprint=fingerprint([prior.steps]) if prior else None)
    for plan in plans:
        if plan.stored is not None and plan.stored.prior_fingerprint != manifest.prior_fingerprint:
            raise InputError(
                f"the run in {plan.folder.path} started with "
                f"{'another' if plan.stored.prior_fingerprint else 'no'} --prior; "
                "give it the same, or choose another --out"
            )
    if is_sharded:
        return manifest, shards.shard_tasks(logs, manifest), prior
    return manifest, stack_tasks((logs.pop(0).steps for _ in files), manifest.problem.limit), prior


def _read_and_check(plans: Sequence[RunPlan], files: list[Path]) -> tuple[Manifest, list[Log]]:
    config, stored, start = plans[0].config, plans[0].stored, plans[0].start
    drawn = stored.drawn_tasks if stored else _drawn_tasks(config)
    known = stored or start
    layout = known.layout if known and known.layout.obs_origin else None
    parameters = logged_parameters(drawn, Draw.of(config), len(files))
    logs = read_logs(files, config.env, parameters, layout)
    if not stored:
        check_imported_alike(files, logs, config.env)
    problem = stored.problem if stored else _problem(config, logs)
    if start and not stored:
        problem = going_on.problem_after(start, problem)
    problem = _with_planning(problem, config, files, logs)
    summaries = [EpisodeTable.of(x.steps, problem.limit).summary(problem.limit) for x in logs]
    rows = max(len(log.steps.reward) for log in logs)
    manifest = Manifest(config, problem, fingerprint([log.steps for log in logs]), summaries, rows)
    manifest = manifest._replace(
        drawn_tasks=drawn,
        learner_fingerprint=LEARNERS.fingerprint(config.learner),
        extent=Extent.of([log.steps for log in logs], problem.limit),
        layout=logs[0].layout,
    )
    if not all(plan.stored for plan in plans):
        manifest = manifest._replace(action_range=action_range_of(files, logs, config.env))
        check_same_units(list(map(str, files)), logs)
        if start:
            going_on.check_same_robot(start, manifest)
    for plan in plans:
        if plan.stored is not None and plan.stored.data_fingerprint != manifest.data_fingerprint:
            raise InputError(
                f"the data in {files[0].parent.parent} is not what the run in {plan.folder.path} "
                "started on; set --data to that, or choose another --out, with --from to go on"
            )
    if problem.planning and (steps := problem.planning.history):
        notify(f"Earlier steps help to predict these logs, so the planner reads the last {steps}.")
    if problem.rewards_differ:
        notify("The tasks differ in their rewards too, so those count as evidence of the task.")
    problem.limit.changed(config.adapt)  # A limit that does not fit would fail only after training.
    _warn_of_poor_data(config, files, logs, problem.limit, plans[0].folder)
    return manifest, logs


def _drawn_tasks(config: Config) -> Drawn | None:
    return tasks_of(config).drawn if Draw.of(config).label else None


def _read_prior(paths: list[Path], logs: list[Log], manifest: Manifest) -> Prior | None:
    expected = Expected(labels=(), needs_episodes=False, layout=manifest.layout).fitting(*logs[0])
    if logs[0].layout.action_choices:
        expected = expected.of_choices()
    unlabelled = [scale_like(logs[0], path, read_dataset(path, expected)).steps for path in paths]
    return Prior.of(unlabelled, [log.steps for log in logs]) if paths else None


def _problem(config: Config, logs: list[Log]) -> Problem:
    """The problem from the simulator or, without one, from the data and the given limits."""
    steps = logs[0].steps
    if definition := find_definition(config.env):
        problem = Problem.of(definition, len(logs))
    else:
        limit = logs[0].limited_by(_given_limit(config, logs[0].cost_names))
        problem = Problem(len(logs), steps.obs.shape[1], steps.action.shape[1], *limit)
        problem = problem.replace(discrete=logs[0].layout.action_choices is not None)
    by_task = [log.steps for log in logs]
    problem = problem.sized_by(by_task).in_units_of(by_task)
    plans = config.signals != "none"
    if plans or not config.adapt.climb_past_logs:
        problem = problem.replace(payoffs=Payoffs.of(by_task, problem.limit, may_differ=plans))
    return problem


def _with_planning(problem: Problem, config: Config, files: list[Path], logs: list[Log]) -> Problem:
    if problem.planning or config.signals == "none":
        return problem
    entries = parse_entries(config.signals, problem.obs_size, logs[0].layout.obs_names or ())
    ends = action_range_of(files, logs, config.env)
    return problem.replace(planning=Planning.of([log.steps for log in logs], entries, ends))


def _given_limit(config: Config, names: list[str]) -> Limit:
    limits = parse_limits(config.adapt.cost_limits)
    if names and sorted(limits) == names:
        return Limit.of(limits)
    if not names and config.adapt.cost_limit is not None:
        return Limit.of(config.adapt.cost_limit)
    flag = "--cost-limits " + ",".join(f"{x}=LIMIT" for x in names) if names else "--cost-limit"
    raise InputError(f"{config.env} has no simulator to give its limit; set {flag}")


def _warn_of_poor_data(
    config: Config, files: list[Path], logs: list[Log], limit: Limit, folder: RunFolder
) -> None:
    for path, log in zip(files, logs, strict=True):
        if log.provenance.get("preset") == "smoke" and config.preset != "smoke":
            notify(
                f"Warning: {path} is from the smoke preset and teaches nothing; "
                f"delete it and {folder.path} to start again with real data."
            )
    for fault in diagnose(files, logs, limit, imitates=config.learner == "in-sample"):
        notify(f"Warning: {fault}")
