import json
from pathlib import Path

import jax
import numpy as np
import pytest

from costa_jax.cli import main
from costa_jax.datasets.storage import Log, write_log
from costa_jax.optimize import Trainable
from costa_jax.runs.folder import Folder


def save(path, steps, **provenance):
    write_log(Path(path), Log(steps, provenance))
    return str(path)


def drawn_like(shapes, seed=0):
    """Weights from NumPy, since a network's own initialiser takes a second to compile."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.uniform(-0.5, 0.5, x.shape).astype(x.dtype), shapes)


def state_like(shapes):
    """A learner's state of zeros, but for the weights of each `Trainable`."""

    def fill(part):
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), part)
        return zeros._replace(params=drawn_like(part.params)) if is_trainable(part) else zeros

    def is_trainable(part):
        return isinstance(part, Trainable)

    return jax.tree.map(fill, shapes, is_leaf=is_trainable)


def costa(capsys, line, *more):
    """Run a command that must succeed, and return its JSON."""
    capsys.readouterr()
    status, printed = main([*line.split(), *more, "--json"]), capsys.readouterr()
    assert status == 0, printed.err
    return json.loads(printed.out)


def refusal(capsys, line, *more):
    """Run a command that must be refused, and return its one line."""
    capsys.readouterr()
    assert main([*line.split(), *more]) == 2
    *_, last = lines = capsys.readouterr().err.splitlines()
    assert [x for x in lines if x.startswith("costa:")] == [last]
    return last


def assert_resumes_exactly(monkeypatch, train, at_line):
    """`train(out)`, stopped before that line of metrics and run again, equals an unbroken run."""
    append = Folder.append_metrics

    def interrupt(folder, row):
        if len(folder.read_metrics()) == at_line:
            raise KeyboardInterrupt
        append(folder, row)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "append_metrics", interrupt)
        train("broken")
    assert not Path("broken/results.json").exists()
    assert list(Path("broken/checkpoints").iterdir())
    assert train("broken") | {"run": ""} == train("whole") | {"run": ""}
    rows, whole = (Folder.at(x).read_metrics() for x in ("broken", "whole"))
    assert rows == whole
    digests = [
        json.loads(Path(x, f"checkpoints/{rows[-1]['step']}/_CHECKPOINT_METADATA").read_text())
        for x in ("broken", "whole")
    ]
    assert digests[0]["custom_metadata"] == digests[1]["custom_metadata"]
