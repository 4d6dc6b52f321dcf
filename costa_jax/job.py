"""The main job: from nothing to an adapted, evaluated policy."""

import dataclasses
import os

from costa_jax.adapt.figures import Results
from costa_jax.adapt.online import adapt_online
from costa_jax.collect.loop import collect_datasets
from costa_jax.config.schema import Config
from costa_jax.datasets.storage import training_files
from costa_jax.envs_mjx.registry import get_spec
from costa_jax.files import local_path, write_json
from costa_jax.progress import notify
from costa_jax.train.loop import needs_data, train_offline
from costa_jax.train.run_folder import RunFolder, default_run_path


def run_job(
    config: Config,
    data: str | os.PathLike[str] = "data",
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Collect missing data, train, adapt, and write `results.json`. Called again, it resumes."""
    files = training_files(local_path(data), get_spec(config.env))
    folder = RunFolder(local_path(out or default_run_path(config)))
    stored = folder.check_usable(config, files)
    missing = not all(path.exists() for path in files)
    if missing and (stored is None or needs_data(folder, stored, files)):
        collect_datasets(config, data)
    run = train_offline(config, data, folder.path)
    results = adapt_online(run, backend=config.backend, **dataclasses.asdict(config.adapt))
    write_json(folder.results, results)
    notify(f"Wrote {folder.results}.")
    return results
