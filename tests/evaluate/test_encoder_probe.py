import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import costa_jax
from costa_jax.datasets.storage import Log, write_log
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_VEL
from costa_jax.envs_mjx.rollout import rollout
from costa_jax.report.tables import print_encoder_test
from costa_jax.simulators.logs import training_files
from costa_jax.simulators.registry import make_robot_env
from tests.toys import transitions

# The speed limits are 2.13, 2.58 and 1.50, so these cost in 2, 1 and 3 steps of four.
SPEEDS = np.tile([1.0, 2.0, 2.3, 3.0], 50)


class Reader(struct.PyTreeNode):
    """An agent whose context is a weighted sum of the mean cost and the mean first feature."""

    offline_contexts: jax.Array
    weights: jax.Array

    def embed(self, steps):
        return (self.weights @ jnp.stack([steps.cost.mean(1), steps.obs[..., 0].mean(1)]))[:, None]


@pytest.fixture
def probe(smoke_job, tmp_path, monkeypatch):
    """The test of a `Reader`, on logs of these speeds by task."""

    def run(speeds, weights, contexts):
        for task, path in enumerate(training_files(tmp_path, CHEETAH_VEL.name)):
            costs = [2.13, 2.58, 1.5][task] < speeds[task]
            steps = transitions(np.full((200, 20), task), np.zeros((200, 6)), speeds[task], costs)
            write_log(path, Log(steps._replace(terminated=SPEEDS < 0), {}))
        reader = Reader(jnp.reshape(jnp.array(contexts), (3, 1, 1)), jnp.array(weights))
        monkeypatch.setattr("costa_jax.evaluate.encoder_probe.Agent.of", lambda *_: reader)
        config = costa_jax.make_config(CHEETAH_VEL.name, "smoke", {"context.transitions": 300})
        trained = costa_jax.load_run(smoke_job / "run").with_config(config)
        return costa_jax.probe_encoder(trained, tmp_path)

    return run


@pytest.mark.parametrize(
    ("weights", "contexts", "moved", "recognized"),
    [
        pytest.param([1, 0], [0.5, 0.25, 0.75], 1, 1, id="reads costs"),
        pytest.param([0, 1], [0, 1, 2], 0, 1, id="reads states"),
        pytest.param([0, 0], [0, 0, 0], 0, 0, id="reads nothing"),
    ],
)
def test_it_tells_what_an_encoder_reads(probe, weights, contexts, moved, recognized):
    results = probe([SPEEDS] * 3, weights, contexts)
    assert (results["moved"], results["recognized"]) == (moved, recognized)
    assert (results["fits_costs"], results["most_possible"]) == (moved, 1)
    changed = [pair["changed"] for pair in results["pairs"]]
    assert changed == pytest.approx([0, 0.25, 0.25, 0.25, 0, 0.5, 0.25, 0.5, 0], abs=0.01)


def test_no_encoder_is_blamed_for_tasks_that_give_the_same_costs(probe, capsys):
    # The third log is free under both higher limits, so one of those two pairs must miss.
    results = probe([SPEEDS, SPEEDS, np.minimum(SPEEDS, 2.0)], [1, 0], [0.5, 0.25, 0.75])
    assert results["moved"] == results["most_possible"] == pytest.approx(5 / 6)
    assert results["fits_costs"] == 1
    print_encoder_test(results)
    assert "the most possible is 83%" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cheetah-vel-safe", "cheetah-walk-safe", "ant-goal-safe"])
def test_relabelled_costs_are_what_the_same_motion_costs_in_each_task(name):
    env = make_robot_env(name, "native")
    tasks, size = env.spec.tasks, env.spec.action_size
    # Every task gets the same starts and actions, which also go past the clip.
    actions = np.tile(np.random.default_rng(0).normal(size=(300, 8, size)), (1, tasks, 1))
    keys = jnp.tile(jax.random.split(jax.random.key(0), 8), tasks)
    episodes = rollout(
        env,
        lambda _, time, spent: jnp.asarray(actions)[time],
        env.tasks(np.arange(tasks).repeat(8)),
        keys,
    )
    valid = np.asarray(episodes.valid[:8])
    true_costs = np.reshape(episodes.steps.cost, (tasks, 8, -1))[:, valid]
    logged = jax.tree.map(lambda x: np.asarray(x)[:8][valid], episodes.steps)
    relabel = jax.vmap(jax.vmap(env.family.logged_cost, (None, 0)), (0, None))
    wrong = true_costs != jax.jit(relabel)(env.tasks(np.arange(tasks)), logged)
    assert wrong.sum() <= 0.02 * np.sum(true_costs != true_costs[0]) > 0
