import pytest

from tests.companions import toy_envs  # noqa: F401 (registers them)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
