import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def build_wheel(folder):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    return wheel


def test_the_wheel_has_every_file_of_the_package_and_the_licence(tmp_path):
    names = set(zipfile.ZipFile(build_wheel(tmp_path)).namelist())
    files = [x for x in ROOT.glob("costa_jax/**/*") if x.is_file() and x.suffix != ".pyc"]
    assert {x.relative_to(ROOT).as_posix() for x in files} | {"costa_jax/py.typed"} <= names
    assert any(name.endswith("/licenses/LICENSE") for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("source", [build_wheel, lambda _: f"git+{ROOT.as_uri()}"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", "site"]
    subprocess.run([*install, source(tmp_path)], cwd=tmp_path, check=True)

    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": "site"}, "text": True}
    where = [sys.executable, "-c", "import costa_jax; print(costa_jax.__file__)"]
    assert subprocess.check_output(where, **there).startswith(str(tmp_path / "site"))
    job = ["site/bin/costa", "run", "cheetah-walk-safe", "--preset", "smoke", "--out", "run"]
    subprocess.run(job, check=True, **there)
    assert len(json.loads((tmp_path / "run/results.json").read_text())["tasks"]) == 2
    assert (tmp_path / "run/report/index.html").exists()
