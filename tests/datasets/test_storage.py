import chex
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from costa_jax import InputError
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.storage import Log, read_log, write_log

ROWS = 450
CHEETAH_VEL = Expected(obs_size=20, action_size=6, horizon=300)


@pytest.fixture
def arrays():
    """As the original stores them: a fall, a time-out, and an unfinished episode."""
    rng = np.random.default_rng(0)
    return {
        "obs": rng.normal(size=(ROWS, 20)),
        "action": 2 * rng.normal(size=(ROWS, 1, 6)),
        "reward": rng.normal(size=(ROWS, 1)),
        "cost": rng.integers(2, size=ROWS),
        "next_obs": rng.normal(size=(ROWS, 20)),
        "terminal": np.isin(np.arange(ROWS), [99, 399]).astype(float),
        "provenance": "the lab's old cluster",
        "info": np.array([{"pickled": True}]),
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "offline_buffer.npz"


def test_reads_the_original_layout(arrays, path):
    np.savez_compressed(path, **arrays)
    steps = read_log(path, CHEETAH_VEL).steps
    assert_array_equal(steps.action, arrays["action"][:, 0].astype(np.float32))
    assert_array_equal(steps.reward, arrays["reward"][:, 0].astype(np.float32))
    assert_array_equal(np.flatnonzero(steps.terminated), [99])
    assert_array_equal(np.flatnonzero(steps.truncated), [399, 449])


def test_a_written_log_keeps_a_fall_at_the_horizon(arrays, path):
    np.savez(path, **arrays)
    steps = read_log(path, CHEETAH_VEL).steps
    steps.terminated[399], steps.truncated[399] = True, False
    write_log(path, Log(steps, {"seed": 3}))

    log = read_log(path, CHEETAH_VEL)
    chex.assert_trees_all_equal(log.steps, steps)
    assert log.provenance == {"seed": 3}
    assert_array_equal(np.flatnonzero(np.load(path)["terminal"]), [99, 399, 449])
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("cost", None, "missing field cost"),
        ("cost", -np.eye(ROWS)[3], "cost is negative in row 3"),
        ("reward", np.zeros(ROWS - 1), "reward has 449 rows, but obs has 450"),
        ("reward", np.where(np.arange(ROWS) == 7, np.nan, 0), "reward is not finite in row 7"),
        ("reward", np.full(ROWS, "1"), "reward holds <U1 values"),
        ("reward", np.full(ROWS, None), "reward is pickled"),
        ("reward", 1.0, r"reward has shape \(\)"),
        ("obs", np.zeros((ROWS, 21)), r"obs has shape \(450, 21\).*\(N, 20\)"),
        ("obs", np.zeros((0, 20)), "obs is empty"),
        ("format_version", [1, 1], "not a readable .npz"),
        ("format_version", 2, "newer than this release"),
    ],
)
def test_a_malformed_field_is_named(arrays, path, name, value, message):
    np.savez(path, **{key: x for key, x in (arrays | {name: value}).items() if x is not None})
    with pytest.raises(InputError, match=f"offline_buffer.npz.*{message}"):
        read_log(path, CHEETAH_VEL)


@pytest.mark.parametrize("size", [0, 10, 50_000])
def test_a_truncated_file_is_refused(arrays, path, size):
    np.savez(path, **arrays)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="not a readable"):
        read_log(path, CHEETAH_VEL)
