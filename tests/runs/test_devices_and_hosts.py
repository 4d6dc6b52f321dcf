"""`costa train` on simulated devices, and in processes that meet on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

from costa_jax import load_run, train_offline
from costa_jax.cli import main
from costa_jax.config.settings import override
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.storage import read_log, write_log
from costa_jax.datasets.transition import concatenate
from costa_jax.runs.run_folder import RunFolder
from tests.runs.runs import ARGUMENTS, TRAIN
from tests.toys import assert_same_to_rounding

# It keeps up its heartbeat, so JAX alone would wait for it for ever.
STALLED = """
import sys, time, jax
jax.distributed.initialize(sys.argv[3], 2, 1, cluster_detection_method="deactivate")
jax.devices()
time.sleep(600)
"""

FLOPS_PER_DEVICE = """
import costa_jax
from costa_jax.bench.workloads import endless_trainer, random_data
from costa_jax.kernels import mlp
from costa_jax.runs.seeds import first_state, place_seeds
from costa_jax.train import step_loop, trainer as module

# XLA counts one pass of each loop, and nothing in a kernel of ours.
step_loop._MOST_STEPS_AHEAD = 1
mlp.serves = lambda *arguments: False
config = costa_jax.make_config("cheetah-walk-safe", "cpu", {"collect.kept_episodes": 4})
data = random_data(config)
trainer = endless_trainer(config, data, ("cvae",))
state = first_state(trainer, data, 0)
whole = place_seeds(trainer, [state], data)
assert len(whole[0].key.devices()) == 1
module._LEAST_SHARE = 1
for inputs in [whole, *(place_seeds(trainer, [state] * seeds, data) for seeds in (1, 2))]:
    compiled = type(trainer).train_chunk.lower(trainer, *inputs).compile()
    kept = compiled.input_shardings[0][1] == compiled.output_shardings[0]
    print(compiled.cost_analysis()["flops"], kept)
"""


# Batches as small as the smoke job's would not be split.
SPLIT = """
import sys
from costa_jax import cli
from costa_jax.train import trainer

trainer._LEAST_SHARE = 1
sys.exit(cli.main(sys.argv[1:]))
"""
TRAIN_SPLIT = [sys.executable, "-c", SPLIT, *ARGUMENTS]


SHARD = "--loop.shard-logs"
BYTES_PER_DEVICE = """
import costa_jax
from costa_jax.runs import memory, offline, seeds

for shards in (False, True):
    settings = {"signals": "auto", "loop.shard_logs": shards}
    config = costa_jax.make_config("cheetah-vel-safe", "smoke", settings)
    manifest, data, _ = offline._load_data(*offline.plan_runs(config, "data", "unused"))
    trainer = manifest.trainer
    inputs = seeds.place_seeds(trainer, [seeds.first_state(trainer, data, 0)], data)
    print(memory.peak_bytes(type(trainer).train_chunk.lower(trainer, *inputs).compile()))
"""


def with_devices(count):
    return os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"}


def train_on(devices, out):
    subprocess.run([*TRAIN_SPLIT, "--out", out], env=with_devices(devices), check=True)
    return load_run(out)


@pytest.fixture
def start_hosts():
    """Starts each command as one host. They are killed when the test ends."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def start(*commands, devices=1):
        hosts = []
        for index, command in enumerate(commands):
            join = f"--distributed --coordinator {address} --processes 2 --process-id {index}"
            host = subprocess.Popen(
                [*command, *join.split()],
                env=with_devices(devices),
                stderr=subprocess.PIPE,
                text=True,
            )
            hosts.append(stack.enter_context(host))
            stack.callback(host.kill)
        return hosts

    with ExitStack() as stack:
        yield start


def outcome(host):
    errors = host.communicate(timeout=200)[1]
    return host.returncode, errors.splitlines()[-1] if errors else ""


@pytest.mark.slow
def test_devices_agree_with_one_and_take_up_each_others_checkpoints(workspace):
    alone = load_run("run")
    assert_same_to_rounding(train_on(8, "eight"), alone)
    for saved, devices in [("eight", 2), ("run", 8)]:
        moved = shutil.copytree(saved, Path(f"{saved}-on-{devices}"))
        shutil.rmtree(moved / "checkpoints/40")
        assert_same_to_rounding(train_on(devices, moved), alone)


@pytest.mark.slow
def test_eight_devices_share_the_work_and_keep_the_layout():
    lines = subprocess.check_output([sys.executable, "-c", FLOPS_PER_DEVICE], env=with_devices(8))
    (alone, _), (one_seed, kept), (two_seeds, both_kept) = map(bytes.split, lines.splitlines())
    assert float(one_seed) < float(alone) / 5
    assert float(two_seeds) < 2 * float(alone) / 5
    assert kept == both_kept == b"True"


@pytest.mark.slow
def test_two_hosts_agree_with_one_device_and_each_keeps_its_programs(workspace, start_hosts):
    hosts = start_hosts(*[[*TRAIN, "--out", "both"]] * 2)
    assert [outcome(host)[0] for host in hosts] == [0, 0]
    assert_same_to_rounding(load_run("both"), load_run("run"))
    assert any(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("process1/jit_train_chunk*"))


@pytest.mark.slow
def test_seeds_spread_over_two_hosts_of_two_devices(smoke_config, workspace, start_hosts):
    hosts = start_hosts(*[[*TRAIN_SPLIT, "--out", "both", "--seeds", "2"]] * 2, devices=2)
    assert [outcome(host)[0] for host in hosts] == [0, 0]
    assert_same_to_rounding(load_run("both/seed0"), load_run("run"))
    second = train_offline(override(smoke_config, {"seed": 1}), out="second")
    assert_same_to_rounding(load_run("both/seed1"), second)


@pytest.mark.slow
def test_logs_dealt_among_two_hosts_teach_the_same(workspace, start_hosts):
    hosts = start_hosts(*[[*TRAIN, SHARD, "--out", "both", "--seeds", "2"]] * 2, devices=2)
    assert [outcome(host)[0] for host in hosts] == [0, 0]
    assert_same_to_rounding(load_run("both/seed0"), load_run("run"))


@pytest.mark.slow
def test_a_host_whose_own_rows_differ_is_refused(workspace, start_hosts):
    other = shutil.copytree("data", Path("other")) / "cheetah-vel-safe_1/offline_buffer.npz"
    log = read_log(other, Expected())
    log.steps.action[-1] += 0.1
    write_log(other, log)
    command = [*TRAIN, SHARD, "--out", "both"]
    for host in start_hosts(command, [*command, "--data", "other"]):
        assert "the hosts differ in their data" in outcome(host)[1]


@pytest.mark.slow
def test_each_device_holds_its_share_of_the_logs(workspace):
    for path in Path("data").glob("*/offline_buffer.npz"):
        log = read_log(path, Expected())
        write_log(path, log._replace(steps=concatenate([log.steps] * 40)))
    lines = subprocess.check_output([sys.executable, "-c", BYTES_PER_DEVICE], env=with_devices(4))
    whole, dealt = map(int, lines.split())
    assert whole / 4 < dealt < whole / 3


@pytest.mark.slow
def test_a_stalled_host_ends_the_other_with_a_message(workspace, start_hosts):
    waiting, _ = start_hosts(
        [*TRAIN, "--loop.stall-seconds", "12"], [sys.executable, "-c", STALLED]
    )
    status, message = outcome(waiting)
    assert status == 1
    assert message.startswith("costa: another host stalled during the start: nothing came in 12 s")


@pytest.mark.slow
def test_hosts_with_other_settings_are_refused(workspace, start_hosts):
    hosts = start_hosts([*TRAIN, "--out", "both"], [*TRAIN, "--out", "both", "--seed", "1"])
    assert {outcome(host) for host in hosts} == {(2, "costa: the hosts differ in their settings")}
    assert not Path("both").exists()


@pytest.mark.slow
def test_a_signal_to_one_host_saves_and_stops_both(workspace, start_hosts):
    endless = ["--policy.steps", "100000000", "--loop.checkpoint-seconds", "1000"]
    hosts = start_hosts(*[[*TRAIN, "--out", "both", *endless]] * 2)
    while hosts[0].poll() is None and not Path("both/checkpoints/10").exists():
        time.sleep(0.1)
    hosts[1].terminate()
    for host in hosts:
        host.communicate(timeout=200)
    assert [host.returncode for host in hosts] == [143, 143]
    assert 10 < load_run("both").step == RunFolder(Path("both")).read_metrics()[-1]["step"]


@pytest.mark.parametrize(
    ("flags", "bound"), [([], "127.0.0.1:9"), (["--bind", "127.0.0.2:9"], "127.0.0.2:9")]
)
def test_process_0_listens_where_it_is_told(flags, bound, monkeypatch):
    initialize = mock.Mock(side_effect=ValueError("no cluster"))
    monkeypatch.setattr("jax.distributed.initialize", initialize)
    join = "--distributed --coordinator 127.0.0.1:9 --processes 2 --process-id 0"
    assert main([*ARGUMENTS, *join.split(), *flags]) == 2
    assert initialize.call_args.args == ("127.0.0.1:9", 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == bound


@pytest.mark.parametrize(("flags", "bounds"), [([], "1,1,1"), (["--distributed"], "2,2,1")])
def test_a_host_of_a_pod_works_alone_unless_it_is_told_to_join(flags, bounds, monkeypatch):
    monkeypatch.setenv("TPU_HOST_BOUNDS", "2,2,1")
    monkeypatch.setattr("costa_jax.cli.train.execute", lambda arguments: None)
    assert main([*ARGUMENTS, *flags]) == 0
    assert os.environ["TPU_HOST_BOUNDS"] == bounds
