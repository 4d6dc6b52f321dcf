"""The main job: from nothing to an adapted, evaluated policy."""

import dataclasses

import jax

from costa_jax.collect.datasets import collect_datasets
from costa_jax.config.plugins import RULES
from costa_jax.config.schema import Config
from costa_jax.datasets.exchange import Paths
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.trials import adapt_and_film
from costa_jax.files import PathLike, write_json
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.report.page import write_page
from costa_jax.report.shown import FEW
from costa_jax.runs.memory import release_freed
from costa_jax.runs.offline import plan_runs, train_runs
from costa_jax.simulators.registry import tasks_of


def run_job(
    config: Config,
    data: PathLike = "data",
    out: PathLike | None = None,
    *,
    prior: Paths = (),
) -> Results:
    """Collect missing data, train, adapt, and write the results and a report. It resumes.

    Args:
        config: The job's settings, from `make_config`.
        data: The folder of the datasets.
        out: The run's folder. By default, one under `checkpoints` that is named after the config.
        prior: Logs without rewards or costs, to learn from too.

    Returns:
        The contents of `results.json`: each task's return, cost and verdict under `tasks`.
    """
    return run_jobs(config, data, out, prior=prior)[0]


@jax_defaults()
def run_jobs(
    config: Config,
    data: PathLike,
    out: PathLike | None,
    seeds: int | None = None,
    prior: Paths = (),
) -> list[Results]:
    """The main job, alone or for several seeds that share their data and train at once."""
    tasks_of(config)  # Without a simulator it would fail only after training.
    RULES.check(config.adapt.rule)
    plans, files = plan_runs(config, data, out, seeds, prior)
    if not all(path.exists() for path in files) and not all(plan.finished for plan in plans):
        collect_datasets(config, data)
        jax.clear_caches()  # The collector's programs are not needed again, and hold 100 MB.
    documents = []
    for plan, run in zip(plans, train_runs(plans, files), strict=True):
        # Return training's memory first, since compiling the rule is the job's peak.
        release_freed()
        settings = dataclasses.asdict(plan.config.adapt)
        results, footage = adapt_and_film(run, config.backend, settings, FEW)
        with plan.folder.claim():
            write_json(plan.folder.results, results)
            page = write_page([run.with_config(plan.config)], None, False, config.backend, footage)
        notify(f"Wrote {plan.folder.results} and {page}.")
        documents.append(results)
    return documents
