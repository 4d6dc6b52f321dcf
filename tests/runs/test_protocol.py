import resource

from costa_jax.config.schema import RecordConfig
from costa_jax.runs import protocol
from costa_jax.runs.folder import Folder
from costa_jax.runs.loop import Chunk, Recording


def test_more_runs_than_a_shell_allows_open_files_are_claimed_and_grouped(tmp_path, monkeypatch):
    folders = [Folder(tmp_path / str(index)) for index in range(600)]
    jobs = [
        protocol.Job(folder, 1, lambda: None, list, list, None, program=index % 2)
        for index, folder in enumerate(folders)
    ]

    def train(advance, group, *_):
        return Chunk(1, dict.fromkeys(group, group[0]), {}, "")

    monkeypatch.setattr(protocol, "train_to_end", train)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        leaders = protocol.finish(jobs, lambda *_: None, Recording(RecordConfig()))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert list(leaders.values()) == folders[:2] * 300
