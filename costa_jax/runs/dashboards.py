"""Copies of a run's metrics in TensorBoard and Weights & Biases."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from costa_jax.config.schema import RecordConfig
from costa_jax.errors import InputError, first_line, require_extra
from costa_jax.files import in_bucket
from costa_jax.runs.folder import Folder

Show = Callable[[int, dict[str, float]], None]


def check_dashboards(config: RecordConfig, folder: Folder) -> None:
    for name in _DASHBOARDS:
        if getattr(config, name):
            require_extra(name, f"logging to {name}")
            if in_bucket(folder.path):
                raise InputError(f"logging to {name} needs a local --out, not {folder.path}")


@contextmanager
def open_dashboards(config: RecordConfig, folder: Folder) -> Iterator[Show]:
    """Yield `show(step, metrics)`. Each starts from `metrics.jsonl`, which a resume rewinds."""
    with ExitStack() as stack:
        wanted = [start for name, start in _DASHBOARDS.items() if getattr(config, name)]
        dashboards = [stack.enter_context(start(folder)) for start in wanted]

        def show(step: int, metrics: dict[str, float]) -> None:
            for dashboard in dashboards:
                dashboard(step, metrics)

        for row in folder.read_metrics() if dashboards else ():
            show(int(row.pop("step")), row)
        yield show


@contextmanager
def _tensorboard(folder: Folder) -> Iterator[Show]:
    from tensorboard.summary import Writer

    for events in folder.path.glob("tensorboard/events.out.tfevents.*"):
        events.unlink()
    with closing(Writer(str(folder.path / "tensorboard"))) as writer:

        def show(step: int, metrics: dict[str, float]) -> None:
            for name, value in metrics.items():
                writer.add_scalar(name, value, step)
            writer.flush()

        yield show


@contextmanager
def _wandb(folder: Folder) -> Iterator[Show]:
    import wandb

    with folder.reading_manifest() as document:
        settings = document["config"]
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "costa-jax"),
            name=folder.path.name,
            dir=folder.path,
            config=settings,
            reinit="create_new",  # Several seeds have one each at the same time.
        )
    except wandb.Error as error:
        raise InputError(f"cannot start Weights & Biases: {first_line(error)}") from error
    with run:
        yield lambda step, metrics: run.log(metrics, step=step, commit=True)


_DASHBOARDS = {"tensorboard": _tensorboard, "wandb": _wandb}
