"""A report on runs: one HTML page that needs no other file, and its pictures as PNGs."""

import base64
import html
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from costa_jax.config.schema import Backend
from costa_jax.config.settings import as_settings
from costa_jax.errors import InputError
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.trials import Footage, adapt_online, film_adaptation
from costa_jax.files import MARK, PathLike, check_ours_beside, local_or_bucket_path, write_bytes
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.report import run_figures
from costa_jax.report.believed import believed_constraints
from costa_jax.report.canvas import png
from costa_jax.report.shown import FEW, worst_few
from costa_jax.report.tables import describe_results
from costa_jax.runs.restored import Run
from costa_jax.runs.run_folder import RunFolder
from costa_jax.simulators.registry import FAMILIES, find_definition

_TITLE = "<title>COSTA report</title>"
_CAPTIONS = {
    "learning-curves": ("Learning curves", "Means over tasks, against the training step."),
    "tasks": ("All tasks", f"One mark per task. The pictures below show the {FEW} costliest."),
    "paths": (
        "Paths",
        "One adaptation to each task, and episodes after it. Shading is where the robot would pay "
        "in its starting pose.",
    ),
    "episodes": ("Episodes", "One adaptation to each task, and episodes after it."),
    "adaptation-cost": ("Cost during adaptation", "Means over the trials in the table."),
    "belief": ("Belief over time", "The posterior over the training tasks, in one adaptation."),
    "believed": (
        "The believed constraint",
        "After one adaptation, over all its episodes. The truth is drawn where it is known.",
    ),
    "contexts": (
        "Contexts",
        "A t-SNE of z, in which only nearness means anything. An online episode's is what the "
        "encoder makes of one episode after adaptation.",
    ),
}


@jax_defaults()
def write_report(
    runs: Sequence[Run],
    out: PathLike | None = None,
    *,
    ood: bool = False,
    backend: Backend = "auto",
) -> Path:
    """Write an HTML report on some runs, with its pictures.

    Args:
        runs: The trained runs.
        out: The folder. By default `report` in a single run's folder, or else `checkpoints/report`.
        ood: Adapt to the held-out tasks in place of the training tasks.
        backend: The physics engine.

    Returns:
        The path of `index.html`.
    """
    return write_page(runs, out, ood, backend)


def write_page(
    runs: Sequence[Run],
    out: PathLike | None,
    ood: bool,
    backend: Backend,
    footage: Footage | None = None,
) -> Path:
    """`write_report`. Given a single run's `footage`, it does not adapt again for the pictures."""
    if not runs:
        raise InputError("there is nothing to report; give at least one run")
    default = runs[0].path / "report" if len(runs) == 1 else Path("checkpoints", "report")
    folder = default if out is None else local_or_bucket_path(out)
    prefixes = [f"run{number + 1}-" * (len(runs) > 1) for number in range(len(runs))]
    names = [f"{prefix}{kind}.png" for prefix in {"", *prefixes} for kind in _CAPTIONS]
    check_ours_beside(folder / "index.html", _TITLE, dict.fromkeys(names, MARK))
    titles = _short_names([run.path for run in runs])
    pictures = {}

    def picture(kind: str, figure: Figure | None, prefix: str = "") -> str:
        if figure is None:
            return ""
        pictures[f"{prefix}{kind}.png"] = image = png(figure)
        title, caption = _CAPTIONS[kind]
        data = base64.b64encode(image).decode()
        tag = f'<img alt="{title}" src="data:image/png;base64,{data}">'
        return f"<h3>{title}</h3>{_tag('p', caption)}{tag}"

    by_title = dict(zip(titles, runs, strict=True))
    curves = {title: RunFolder(run.path).read_metrics() for title, run in by_title.items()}
    parts = []
    for run, title, prefix in zip(runs, titles, prefixes, strict=True):
        text, figures = _describe(run, ood, backend, footage)
        parts.append(_tag("h2", title))
        parts += [*text, *(picture(kind, figure, prefix) for kind, figure in figures.items())]
    parts += ["<h2>Training</h2>", picture("learning-curves", run_figures.learning_curves(curves))]
    parts += ["<details><summary>Settings</summary>", _table(_settings(by_title)), "</details>"]

    template = string.Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    for name, image in pictures.items():
        write_bytes(folder / name, image)
    write_bytes(folder / "index.html", template.substitute(body="\n".join(parts)).encode())
    return folder / "index.html"


def _describe(
    run: Run, ood: bool, backend: Backend, footage: Footage | None
) -> tuple[list[str], dict[str, Figure | None]]:
    config = run.config
    offline = np.asarray(run.state.offline_contexts)
    total = run.trainer.schedule.total_steps
    about = f"{config.method} with the {config.learner} learner, at step {run.step:,} of {total:,}."
    text = [_tag("p", about)]
    if find_definition(config.env) is None:
        note = f"{config.env} has no simulator here, so adaptation is not shown; see --env."
        notify(note)
        note += f" The contexts are the first {FEW} tasks'." * (len(offline) > FEW)
        return [*text, _tag("p", note)], {"contexts": run_figures.contexts(offline, None)}

    results = _results(run, ood, backend)
    title, rows, notes = describe_results(results)
    text += [_tag("h3", title), _table(rows), *(_tag("p", note) for note in notes)]
    limits = "cost_limits" if "cost_limits" in results else "cost_limit"
    settings = {"rule": results["rule"], limits: results[limits]}
    shown = [task["task"] for task in worst_few(results["tasks"])]
    footage = footage or film_adaptation(run, ood, None, backend, settings, shown)
    is_robot = config.env in FAMILIES  # Others do not tell where they are.
    return text, {
        "tasks": run_figures.overview(results),
        "paths": run_figures.paths(footage) if is_robot else None,
        "episodes": None if is_robot else run_figures.progress(footage),
        "adaptation-cost": run_figures.adaptation_costs(results),
        "belief": run_figures.beliefs(footage),
        "believed": believed_constraints(footage, run.trainer.problem.planning, run.wording),
        "contexts": run_figures.contexts(offline, footage),
    }


def _results(run: Run, ood: bool, backend: Backend) -> Results:
    stored = None if ood else RunFolder(run.path).read_results(run.step)
    return stored or adapt_online(run, ood=ood, backend=backend)


def _short_names(paths: Sequence[Path]) -> list[str]:
    """As much of their ends as tells them apart. A page is passed on, and a path is private."""
    parts = [path.resolve().parts for path in paths]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    return ["/".join(each[-depth:]) for each in parts]


def _settings(runs: Mapping[str, Run]) -> Iterator[dict[str, str]]:
    columns = {f"{title} ": as_settings(run.config) for title, run in runs.items()}
    for name in next(iter(columns.values())):
        yield {"setting": name} | {run: str(values[name]) for run, values in columns.items()}


def _table(rows: Iterable[dict[str, str]]) -> str:
    first, *others = rows
    lines = [("th", list(first)), *(("td", list(row.values())) for row in (first, *others))]
    body = "".join(f"<tr>{''.join(_tag(tag, x) for x in cells)}</tr>" for tag, cells in lines)
    return f'<div class="scroll"><table>{body}</table></div>'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"
