import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.adapt.agent import Agent, Choice
from costa_jax.cli import main
from costa_jax.datasets.transition import Transition
from tests.deploy.runs import ONE_COST, SIZED_COSTS, random_run

WITHOUT_JAX = """
import json, sys
import numpy as np, onnxruntime

inputs = dict(np.load("inputs.npz"))
(action,) = onnxruntime.InferenceSession("run/export/policy.onnx").run(None, inputs)
assert "jax" not in sys.modules
print(json.dumps(action.tolist()))
"""


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"policy.budget_in_state": True, "context.cost_scale": 4}, ONE_COST),
        ({"policy.budget_in_state": True}, SIZED_COSTS),
        ({"context.encoder": "lstm", "learner": "cpq"}, ONE_COST),
        ({"context.encoder": "attention"}, ONE_COST),
        *(({"method": name}, ONE_COST) for name in ("focal", "corro", "pearl", "vanilla")),
    ],
    ids=str,
)
def test_onnx_agrees_with_the_agent_for_any_number_of_rows(
    settings, problem, tmp_path, monkeypatch
):
    monkeypatch.setattr("costa_jax.deploy.adapter_export.export_adapter", lambda *_: None)
    run, rng = random_run(settings, problem), np.random.default_rng(1)
    costa_jax.export_run(run, tmp_path, basis="none", force_unsafe=True)
    agent = Agent.of(run.trainer, run.state, run.config.adapt)
    policy, encoder = (
        onnxruntime.InferenceSession(tmp_path / f"{name}.onnx") for name in ("policy", "encoder")
    )
    for rows in (1, 37):
        obs, next_obs = rng.normal(size=(2, rows, 5)).astype("f")
        action, context = (rng.normal(size=(rows, n)).astype("f") for n in (3, 4))
        boldness = rng.integers(3, size=rows).astype("f") * 0.7
        cost, spent = rng.integers(3, size=(2, rows, *problem.limit.shape)).astype("f") * 0.7
        inputs = {"obs": obs, "context": context, "boldness": boldness}
        inputs |= {"spent": spent} if agent.budget else {}
        expected = jax.jit(Agent.act)(agent, obs, Choice(context, boldness), spent)
        assert_allclose(policy.run(["action"], inputs)[0], expected, rtol=0, atol=1e-5)

        inputs = {"obs": obs, "action": action, "cost": cost, "next_obs": next_obs}
        steps = Transition(**inputs, reward=cost, terminated=None, truncated=None)
        expected = jax.jit(Agent.embed)(agent, steps)
        assert_allclose(encoder.run(["context"], inputs)[0], expected, rtol=0, atol=1e-5)


def test_every_format_acts_as_the_adapter_does_and_onnx_needs_no_jax(workspace):
    assert main(["export", "run", "--basis", "none", "--force-unsafe"]) == 0
    adapter = costa_jax.Adapter(costa_jax.load_run("run"))
    obs = np.random.default_rng(0).normal(size=20).astype("f")
    expected = adapter.act(obs)[None]
    inputs = {name: x[None] for name, x in {"obs": obs, **adapter.choice}.items()}

    np.savez("inputs.npz", **inputs)
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_JAX])
    assert_allclose(json.loads(printed), expected, rtol=0, atol=1e-5)

    exported = jax.export.deserialize(Path("run/export/policy.jax").read_bytes())
    assert_allclose(exported.call(*inputs.values()), expected, rtol=0, atol=1e-5)

    text, backend = Path("run/export/policy.mlir").read_text(), get_backend()
    program = backend.compile_and_load(text, backend.devices()[:1])
    (action,) = program.execute(list(map(jax.device_put, inputs.values())))
    assert_allclose(action, expected, rtol=0, atol=1e-5)
    assert "site-packages" not in text

    description = json.loads(Path("run/export/export.json").read_text())
    assert_allclose(description["contexts"][0], inputs["context"][0], atol=1e-6)
    assert description["boldness"] == inputs["boldness"][0]
