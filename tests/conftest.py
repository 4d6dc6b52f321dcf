import gc
import os
import shutil
import signal
import tempfile
from importlib.metadata import version
from pathlib import Path

import hypothesis
import numpy as np
import pytest

import costa_jax

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None)
hypothesis.settings.load_profile("quick")

# Tests are small and spend most of their time compiling. Subprocesses inherit the flags.
QUICK_COMPILE = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it no longer has.
    QUICK_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILE)
os.environ.setdefault("JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS", "false")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any test imports onnxruntime.
# Tracing makes millions of objects, and by default the collector keeps looking through them.
gc.set_threshold(100_000)

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

ORACLE = Path(__file__).parent / "fixtures/original"
MAPPINGS = Path("/proc/self/maps")


def pytest_configure(config):
    """Workers and subprocesses share a compile cache, which starts empty and is not the user's."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A process shares traces within a file, and among the quick tests of the smoke job."""
    for item in items:
        shared = {"smoke_job", "drawn_job"} & set(item.fixturenames)
        quick = not item.get_closest_marker("slow")
        item.add_marker(pytest.mark.xdist_group("smoke" if shared and quick else item.path.stem))


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Linux allows a process 65,530 memory mappings. Each compiled kernel holds three of them."""
    if MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > 30_000:
        import jax

        jax.clear_caches()


@pytest.fixture(scope="session")
def oracle():
    """Reads the original COSTA code's outputs under a prefix."""

    def read(file, prefix):
        with np.load(ORACLE / file) as arrays:
            names = [name for name in arrays if name.startswith(f"{prefix}/")]
            return {name.removeprefix(f"{prefix}/"): arrays[name] for name in names}

    return read


@pytest.fixture(scope="session")
def smoke_config():
    return costa_jax.make_config("cheetah-vel-safe", "smoke")


@pytest.fixture(scope="session")
def smoke_job(smoke_config, tmp_path_factory):
    """A folder with `data` and a finished `run`. Tests that write take `workspace` instead."""
    folder = tmp_path_factory.mktemp("smoke")
    costa_jax.run_job(smoke_config, folder / "data", folder / "run")
    return folder


@pytest.fixture
def workspace(smoke_job, tmp_path, monkeypatch):
    """A copy of `smoke_job`, as the working directory."""
    shutil.copytree(smoke_job, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def simulators(tmp_path, monkeypatch):
    """An empty working directory. Simulators get two processes, and are forgotten afterwards."""
    from costa_jax.simulators import pool, processes, registry

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pool, "count_cores", lambda: 2)
    monkeypatch.setattr(processes, "_CLOSING_SECONDS", 0.3)
    yield registry.SIMULATORS
    while registry.SIMULATORS:
        registry.SIMULATORS.popitem()[1].close()


@pytest.fixture
def cuda(monkeypatch):
    """Kernels take their path for a GPU. Without one, an emulator runs them."""
    from costa_jax.envs_mjx.physics import mjx
    from costa_jax.kernels import ptx, rows
    from tests.kernels.emulator import emulated_launch

    monkeypatch.setenv("COSTA_KERNELS", "1")
    if mjx.kernel_platform() != "cuda":
        monkeypatch.setattr(mjx, "kernel_platform", lambda: "cuda")
        monkeypatch.setattr(ptx, "launch", emulated_launch)
        monkeypatch.setattr(rows._OnCuda, "platform", "cpu")
