"""A stand-in for an accelerator: the CPU under another name, which one process alone can open."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.toys import EXAMPLES

PLUGIN = """
import os, jax.extend.backend, jaxlib.xla_client

def open_device():
    os.mkdir("held")
    return jaxlib.xla_client.make_cpu_client()

def initialize():
    jax.extend.backend.register_backend_factory("card", open_device)
"""

# A spawned worker runs the lines above `__main__` again, and they use JAX.
SCRIPT = f"""
import gymnasium, costa_jax

name = costa_jax.register_environment({str(EXAMPLES / "rover.py")!r})
if __name__ == "__main__":
    import jax

    assert jax.pure_callback(abs, jax.numpy.float32(0), -2.0) == 2
    for context in ("fork", "spawn", "forkserver"):
        options = {{"context": context}}
        envs = gymnasium.make_vec(f"costa_jax/{{name}}-v0", 1, "async", options)
        print(envs.reset(seed=0)[0].tolist())
        envs.close()
"""


def python(folder, platforms, *arguments):
    path = os.pathsep.join([str(folder), *sys.path])
    env = os.environ | {"JAX_PLATFORMS": platforms, "PYTHONPATH": path}
    line = [sys.executable, *arguments]
    return subprocess.run(line, env=env, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_callbacks_find_a_cpu_and_workers_leave_the_device_to_their_parent(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/card.py").write_text(PLUGIN)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python(tmp_path, "card", "script.py")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "held").exists()
    forked, spawned, served = done.stdout.splitlines()
    assert forked == spawned == served


@pytest.mark.slow
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a GPU")
def test_a_job_does_not_take_the_cpu_for_a_missing_gpu(tmp_path):
    done = python(tmp_path, "cuda", "-m", "costa_jax", "collect", "cheetah-walk-safe")
    assert done.returncode == 2
    assert "JAX_PLATFORMS is cuda, but JAX finds no such device" in done.stderr
