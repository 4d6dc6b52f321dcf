"""Test and measure this checkout on a GPU or a TPU. It needs no network and no installation.

Packages that `make wheels` has gathered are installed beside the wheels, from no index. Each stage
writes as it goes and is stopped at its limit. Run again, speed and job take up where they stopped.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / "wheels"
PACKAGES = WHEELS / "installed"
STAGES = ("tests", "speed", "job")
ENVS = ("cheetah-walk-safe", "cheetah-vel-safe", "ant-dir-safe")
_SECONDS_TO_SAVE = 20


def install() -> None:
    wheels = sorted(WHEELS.glob("*.whl"))
    done = PACKAGES / ".whole"
    listed = " ".join(wheel.name for wheel in wheels)
    if wheels and not (done.exists() and done.read_text() == listed):
        flags = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--upgrade"]
        pip = [sys.executable, "-m", "pip", "install", *flags, "--target", PACKAGES, *wheels]
        subprocess.run(list(map(str, pip)), check=True)
        done.write_text(listed)


def command(stage: str, device: str, out: Path) -> list[object]:
    # A TPU serves one process at a time.
    processes = 1 if device == "tpu" else min(len(os.sched_getaffinity(0)), 6)
    if stage == "tests":
        # The other files import packages that only the development environment has.
        files = [x for x in ROOT.glob("tests/**/test_*.py") if "mark.accelerator" in x.read_text()]
        flags = ["-v", "-m", "accelerator", "--numprocesses", processes if processes > 1 else 0]
        return ["-m", "pytest", *flags, *sorted(files)]
    if stage == "speed":
        flags = ["--rehearse"] if device == "cpu" else []
        return [ROOT / "benchmarks/speed.py", "--headline", "--missing", "--out", out, *flags]
    preset = "smoke" if device == "cpu" else "accelerator"
    flags = ["--preset", preset, "--backend", "mjx", "--at-once", processes, "--warm"]
    return [ROOT / "benchmarks/whole_job.py", *ENVS, "--out", out, *flags]


def run(stage: str, device: str, out: Path, seconds: float) -> str:
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, PACKAGES))),
        "PYTHONUNBUFFERED": "1",
        "JAX_PLATFORMS": device,
        "XLA_FLAGS": os.environ.get("XLA_FLAGS", ""),  # Unset, the tests would not optimise.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # PyTorch and other processes need room too.
    }
    line = [sys.executable, *map(str, command(stage, device, out))]
    with (out / "tests.log").open("w") if stage == "tests" else nullcontext() as log:
        process = subprocess.Popen(
            line, cwd=ROOT, env=os.environ | variables, stdout=log, start_new_session=True
        )
        try:
            return "failed" if process.wait(seconds - _SECONDS_TO_SAVE) else "passed"
        except subprocess.TimeoutExpired:
            return "stopped at its limit"
        finally:
            _stop_all(process)


def _stop_all(leader: subprocess.Popen[bytes]) -> None:
    """A run saves itself on SIGTERM. Nothing may keep the device for the next stage."""
    deadline = time.monotonic() + _SECONDS_TO_SAVE
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.2)
            leader.poll()
            os.killpg(leader.pid, 0)
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument(
        "--device",
        choices=("cuda", "tpu", "cpu"),
        default="cuda",
        help="cpu rehearses the same programs at small sizes",
    )
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results")
    parser.add_argument("--minutes", type=float, default=8, help="each stage's limit")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    install()
    outcomes = []
    for stage in arguments.stages:
        start = time.monotonic()
        outcomes.append(run(stage, arguments.device, out, 60 * arguments.minutes))
        print(f"{stage}: {outcomes[-1]} after {time.monotonic() - start:.0f} s; see {out}")
    return int(set(outcomes) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
