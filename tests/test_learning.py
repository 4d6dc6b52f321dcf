"""A shipped environment is really learned, from no data to an adapted policy."""

import pytest

import costa_jax

# The cpu preset's algorithm, with about a quarter of its steps and narrower networks.
SIZES = {
    "collect": {
        "steps": 360_000,
        "episodes_per_iteration": 4,
        "kept_episodes": 120,
        "hidden": [32, 32],
        "learning_rate": 3e-3,
    },
    "cvae": {"steps": 1, "hidden": [8]},
    "cost_model": {"steps": 200, "hidden": [32], "members": 2, "validations": 1},
    "context": {"steps": 50, "transitions": 32, "hidden": [32]},
    "policy": {"steps": 2000, "hidden": [64, 64], "batch_size": 128},
    "adapt": {"episodes": 10},
}
TEN_METRES = 200  # Of return, which is 20 for each metre away from the start.


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_cheetah_learns_to_run_far_in_whichever_direction_is_safe(seed, tmp_path):
    """Standing still returns nothing, and running either way breaks one of the tasks' limits."""
    config = costa_jax.make_config("cheetah-walk-safe", "cpu", SIZES | {"seed": seed})
    costa_jax.collect_datasets(config, tmp_path / "data")
    run = costa_jax.train_offline(config, tmp_path / "data", tmp_path / "run")
    right, left = costa_jax.adapt_online(run)["tasks"]
    for task in (right, left):
        assert task["return"] > max(TEN_METRES, task["dataset"]["safe_mean_return"])
        assert task["cost"] <= 10
        assert task["found_safe"] == 1
