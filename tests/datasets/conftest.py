import pytest

from costa_jax.cli import main


@pytest.fixture
def costa(tmp_path, monkeypatch, capfd):
    """Runs `costa data` in a new folder, and returns its status and both outputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def run(line):
        capfd.readouterr()
        return main(["data", *line.split()]), *capfd.readouterr()

    return run


@pytest.fixture
def refusal(costa):
    """The one line with which a command refuses its input."""

    def run(line):
        status, out, err = costa(line)
        assert (status, out, len(err.splitlines())) == (2, "", 1)
        return err

    return run
