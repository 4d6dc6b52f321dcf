"""A run folder under gs://, on a storage emulator that every client reaches on loopback."""

import json
import socket
import zlib

import chex
import fsspec
import pytest
from etils import epath
from gcp_storage_emulator.server import Response, create_server
from orbax.checkpoint._src.path import gcs_utils

from costa_jax import load_run
from costa_jax.cli import main


@pytest.fixture
def bucket(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name in ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
    # Without these, the clients would look for credentials and ask Google for the bucket's kind.
    monkeypatch.setenv("GOOGLE_AUTH_TOKEN_FOR_TESTING", "none")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
    monkeypatch.setattr(gcs_utils, "_get_storage_control_client", lambda: None)
    write_file = Response.write_file

    def write_with_generation(response, content, **details):
        """TensorStore needs this header, which the emulator leaves out."""
        response["x-goog-generation"] = str(zlib.crc32(content) + 1)
        write_file(response, content, **details)

    monkeypatch.setattr(Response, "write_file", write_with_generation)
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
        yield epath.Path("gs://bucket")


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_from_its_last_whole_step(workspace, bucket, capsys):
    out = bucket / "run"
    command = ["run", "cheetah-vel-safe", "--preset", "smoke", "--out", str(out)]
    assert main(command) == 0
    (out / "checkpoints/40/commit_success.txt").unlink()  # As if killed while saving.
    assert load_run(str(out)).step == 30
    assert main(command) == 0
    chex.assert_trees_all_equal(load_run(str(out)).state, load_run("run").state)
    assert (out / "metrics.jsonl").read_text() == (workspace / "run/metrics.jsonl").read_text()
    assert json.loads((out / "results.json").read_text())["step"] == 40
    assert sorted(path.name for path in workspace.iterdir()) == ["data", "run"]

    capsys.readouterr()
    assert main(["train", "cheetah-vel-safe", "--out", "gs://misspelt/run"]) == 2
    assert "cannot list gs://misspelt" in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_in_a_bucket_replaces_its_own_files_alone(workspace, bucket):
    out = bucket / "export"
    (out / "notes.txt").write_text("mine")
    command = ["export", "run", "--basis", "none", "--out", str(out), "--cost-limit"]
    for limit, flags, status in (
        ("5", ["--force-unsafe"], 0),
        ("6", ["--force-unsafe"], 0),
        ("7", [], 3),
    ):
        assert main([*command, limit, *flags]) == status
    for name in ("export.json", "adapter/adapter.json"):
        assert json.loads((out / name).read_text())["cost_limit"] == 6
    assert (out / "policy.onnx").exists()
    assert (out / "notes.txt").read_text() == "mine"
