import pytest

from costa_jax.errors import InputError
from costa_jax.runs.folder import Folder


@pytest.mark.parametrize("line", ['{"step": 1.5}', '{"loss": 1}', '{"step": 1, "loss": "x"}'])
def test_a_row_needs_a_whole_step_and_numbers(tmp_path, line):
    (tmp_path / "metrics.jsonl").write_text(f"{line}\n")
    with pytest.raises(InputError, match="is damaged"):
        Folder.at(tmp_path).read_metrics()
