"""An environment's training datasets, whether or not it has a simulator here."""

from pathlib import Path

from costa_jax.datasets.fields import Expected
from costa_jax.datasets.storage import FILE_NAME, Log, dataset_path, read_log
from costa_jax.envs_mjx.registry import SPECS
from costa_jax.errors import InputError


def expected_of(env: str) -> Expected:
    if spec := SPECS.get(env):
        return Expected(spec.obs_size, spec.robot.action_size, spec.horizon)
    return Expected()


def training_files(data: Path, env: str) -> list[Path]:
    """Without a simulator, every dataset of this name is a training task."""
    if spec := SPECS.get(env):
        return [dataset_path(data, env, task) for task in spec.training_tasks]
    numbers = (x.parent.name.removeprefix(f"{env}_") for x in data.glob(f"{env}_*/{FILE_NAME}"))
    count = sum(number.isdecimal() for number in numbers)
    return [dataset_path(data, env, task) for task in range(max(count, 1))]


def read_logs(files: list[Path], env: str) -> list[Log]:
    logs, expected = [], expected_of(env)
    for path in files:
        if path.is_file():
            logs.append(read_log(path, expected))
            expected = expected.fitting(logs[-1].steps)
        elif env in SPECS:
            raise InputError(f"no dataset at {path}; run `costa collect` or set --data")
        else:
            raise InputError(
                f"no dataset at {path}, and {env!r} is not one of {', '.join(SPECS)}; "
                "run `costa data import` or set --data"
            )
    return logs
