"""The main job: from nothing to an adapted, evaluated policy."""

import dataclasses
import os

from costa_jax.adapt.figures import Results
from costa_jax.adapt.online import adapt_online
from costa_jax.collect.loop import collect_datasets
from costa_jax.config.schema import Config
from costa_jax.files import write_json
from costa_jax.progress import notify
from costa_jax.train.offline import plan_runs, train_runs


def run_job(
    config: Config,
    data: str | os.PathLike[str] = "data",
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Collect missing data, train, adapt, and write `results.json`. Called again, it resumes."""
    return run_jobs(config, data, out)[0]


def run_jobs(
    config: Config,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None,
    seeds: int | None = None,
) -> list[Results]:
    """The main job, alone or for several seeds that share their data and train at once."""
    plans, files = plan_runs(config, data, out, seeds)
    if not all(path.exists() for path in files) and not all(plan.finished for plan in plans):
        collect_datasets(config, data)
    documents = []
    for plan, run in zip(plans, train_runs(plans, files), strict=True):
        results = adapt_online(run, backend=config.backend, **dataclasses.asdict(config.adapt))
        write_json(plan.folder.results, results)
        notify(f"Wrote {plan.folder.results}.")
        documents.append(results)
    return documents
