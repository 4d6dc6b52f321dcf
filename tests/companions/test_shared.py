import json
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.image import imread

from costa_jax import InputError
from costa_jax.companions.config import OneEnvConfig
from costa_jax.companions.envs import env_of
from costa_jax.companions.worlds.maze import MEDIUM_MAZE, U_MAZE
from costa_jax.companions.worlds.maze_driver import drive
from costa_jax.envs_mjx.episodes import Scores, at_random, play
from tests.companions.helpers import costa, refusal

KEY = jax.random.PRNGKey(0)


@pytest.mark.parametrize(
    ("name", "maze", "theirs"),
    [("u-maze", U_MAZE, "PointMaze_UMaze-v3"), ("medium-maze", MEDIUM_MAZE, "PointMaze_Medium-v3")],
)
def test_the_mazes_move_like_gymnasium_robotics(name, maze, theirs):
    ours = env_of(OneEnvConfig(env=name, horizon=300 // maze.hold, backend="native"))
    push = jnp.array([0.8, 0.3])  # Into walls, and along them.
    steps = play(ours, lambda obs, key: push + at_random(ours.spec)(obs, key), 0, KEY, 1).steps
    env = gymnasium.make(f"gymnasium_robotics:{theirs}").unwrapped
    assert np.array_equal(env.maze.maze_map, maze.walls)
    env.reset(seed=0)
    env.point_env.set_state(*np.float64(steps.obs[0, 0]).reshape(2, 2))
    seen = [[env.step(np.asarray(x))[0] for _ in range(maze.hold)][-1] for x in steps.action[0]]
    np.testing.assert_allclose(steps.next_obs[0], [x["observation"] for x in seen], atol=2e-3)


def test_the_driver_passes_its_goals_in_turn():
    ours = env_of(OneEnvConfig(env="u-maze", backend="native"))
    steps = drive(ours, np.array([(3, 1)]), np.array([[(1, 1), (3, 3)]]), 70, KEY).steps
    assert np.abs(steps.obs[:, :2] - [-1, 1]).max(axis=1).min() < 0.5
    np.testing.assert_allclose(steps.next_obs[-1, :2], [1, -1], atol=0.2)


def test_gymnasium_episodes_come_in_groups_with_their_own_units_and_errors(tmp_path):
    ours = env_of(OneEnvConfig(env="Aim-v0"))
    episodes = play(ours, lambda obs, key: jnp.full_like(obs, 0.6), 0, KEY, 19)
    right = np.asarray(episodes.steps.obs[:, 0, 0]) > 0
    assert 0 < right.sum() < 19
    share = pytest.approx(right.mean())
    assert Scores.of(episodes).means(ours) == {"return": share, "success": share, "length": 1}

    assert np.isnan(episodes.costs).all()

    broken = tmp_path / "broken"
    ours = env_of(OneEnvConfig(env="Aim-v0", env_options=json.dumps({"broken": str(broken)})))
    broken.touch()
    with pytest.raises(InputError, match=r"Aim-v0 failed .RuntimeError: the motor burnt out"):
        Scores.of(play(ours, at_random(ours.spec), 0, KEY, 1)).means(ours)


@pytest.mark.parametrize(
    ("companion", "methods", "figures"),
    [
        (
            "prior-data",
            {"cog", "cql-task", "clone-pooled"},
            {"success_easy_start", "success_new_start"},
        ),
        ("skills", {"subword", "single", "repeated", "random"}, {"cells_visited", "success"}),
        ("continual", {"finetune", "ewc", "packnet"}, {"performance", "forgetting"}),
        ("multi-agent", {"dicg-ce", "decentralised", "centralised"}, {"return"}),
    ],
)
@pytest.mark.slow
def test_each_demo_writes_its_rows_and_a_picture(capsys, companion, methods, figures):
    results = costa(capsys, f"{companion} demo --preset smoke --seed 4 --out demo")
    assert results == json.loads(Path("demo/results.json").read_text())
    assert methods <= {row["method"] for row in results["rows"]}
    assert all(row["seed"] == 4 and figures <= row.keys() for row in results["rows"])
    assert imread("demo/demo.png").std() > 0
    assert "another demo or preset" in refusal(capsys, f"{companion} demo --out demo")


@pytest.mark.slow
def test_a_demos_seeds_give_the_same_rows_side_by_side_as_alone(capsys):
    together = costa(capsys, "multi-agent demo --preset smoke --seed 3 --seeds 2 --out both")
    alone = costa(capsys, "multi-agent demo --preset smoke --seed 4 --out one")
    assert [row["seed"] for row in together["rows"]] == [3, 3, 3, 4, 4, 4]
    assert together["rows"][3:] == alone["rows"] != together["rows"][:3]
