import signal
import threading

import chex
import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.collect import datasets, loop
from costa_jax.collect.keeping import Keeping
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.storage import dataset_path, read_log
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_VEL
from costa_jax.files import locked
from tests.toys import Throttle, snapshot


def read(folder, task):
    return read_log(dataset_path(folder, CHEETAH_VEL.name, task), Expected())


def test_stored_steps_replay_in_the_environment(smoke_job):
    steps, provenance = read(smoke_job / "data", 2)
    assert (provenance["task"], provenance["collect"]["algo"]) == (2, "ppo_lagrangian")
    assert list(np.flatnonzero(steps.truncated)) == list(range(299, 2400, 300))

    env = gymnasium.make("costa_jax/cheetah-vel-safe-v0", task=2).unwrapped
    for row in range(0, 2400, 97):
        env.set_state(np.append(0, steps.obs[row, :8]), steps.obs[row, 8:17])
        obs, reward, *_, info = env.step(steps.action[row])
        assert_allclose(obs[:17], steps.next_obs[row, :17], atol=1e-3)
        assert (reward, info["cost"]) == pytest.approx(
            (steps.reward[row], steps.cost[row]), abs=1e-3
        )


def test_a_task_collected_alone_is_the_same(smoke_config, smoke_job, tmp_path):
    assert list(costa_jax.collect_datasets(smoke_config, tmp_path, tasks=[1])) == [1]
    chex.assert_trees_all_equal(read(tmp_path, 1).steps, read(smoke_job / "data", 1).steps)


def test_a_shared_collector_gives_each_task_its_own_costs_however_many_are_asked_for(tmp_path):
    settings = {"collect": {"shared": True, "initial_std": 1, "steps": 1200}}
    config = costa_jax.make_config(CHEETAH_VEL.name, "smoke", settings)
    costa_jax.collect_datasets(config, tmp_path / "all")
    assert list(costa_jax.collect_datasets(config, tmp_path / "one", tasks=[2])) == [2]
    chex.assert_trees_all_equal(read(tmp_path / "one", 2).steps, read(tmp_path / "all", 2).steps)
    for task, ceiling in enumerate([2.12553301, 2.58048674, 1.50017156]):
        steps = read(tmp_path / "all", task).steps
        speed = steps.reward + 0.05 * np.sum(steps.action.clip(-1, 1) ** 2, axis=1)
        assert_allclose(steps.cost, speed > ceiling)
    assert steps.cost.any()


def test_datasets_that_exist_are_kept(workspace):
    before = snapshot(workspace)
    costa_jax.collect_datasets(costa_jax.make_config(CHEETAH_VEL.name, "smoke", {"seed": 5}))
    assert snapshot(workspace) == before


def test_an_interrupted_collection_keeps_whole_tasks_alone_and_resumes(
    smoke_config, smoke_job, tmp_path, monkeypatch
):
    save = np.savez

    def fail_in_the_second(file, **arrays):
        if any(tmp_path.rglob("*.npz")):
            file.write(b"half a file")
            raise KeyboardInterrupt
        save(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fail_in_the_second)
        with pytest.raises(KeyboardInterrupt):
            costa_jax.collect_datasets(smoke_config, tmp_path)
    assert [x for x in snapshot(tmp_path) if x.suffix != ".lock"] == [
        dataset_path(tmp_path, CHEETAH_VEL.name, 0)
    ]
    for task in costa_jax.collect_datasets(smoke_config, tmp_path):
        expected = read(smoke_job / "data", task).steps
        chex.assert_trees_all_equal(read(tmp_path, task).steps, expected)


def test_a_signal_saves_the_collector_which_goes_on_from_there(
    smoke_config, smoke_job, tmp_path, monkeypatch
):
    iterate, iterations = loop._iterate, []

    def signal_in_the_first(learner, state, *inputs):
        iterations.append(int(state.iteration[1]))
        if len(iterations) == 1:
            signal.raise_signal(signal.SIGTERM)
        return iterate(learner, state, *inputs)

    monkeypatch.setattr(loop, "_iterate", signal_in_the_first)
    with pytest.raises(SystemExit):
        costa_jax.collect_datasets(smoke_config, tmp_path, tasks=[1])
    costa_jax.collect_datasets(smoke_config, tmp_path, tasks=[1])
    assert iterations == [0, 1]
    chex.assert_trees_all_equal(read(tmp_path, 1).steps, read(smoke_job / "data", 1).steps)
    assert not list(tmp_path.glob("*.collecting"))


def test_a_task_that_was_saved_further_on_waits_for_the_others(
    smoke_config, smoke_job, tmp_path, monkeypatch
):
    iterate = loop._iterate

    def signalled(*inputs):
        signal.raise_signal(signal.SIGTERM)
        return iterate(*inputs)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "_iterate", signalled)
        costa_jax.collect_datasets(smoke_config, tmp_path, tasks=[1])
    for task in costa_jax.collect_datasets(smoke_config, tmp_path):
        expected = read(smoke_job / "data", task).steps
        chex.assert_trees_all_equal(read(tmp_path, task).steps, expected)


def test_all_tasks_share_a_batch_and_only_kept_episodes_leave_the_device(
    smoke_job, tmp_path, monkeypatch
):
    pick, shapes = loop._pick, []

    def watched(*inputs):
        episodes = pick(*inputs)
        shapes.append(episodes.steps.reward.shape)
        return episodes

    monkeypatch.setattr(loop, "_pick", watched)
    config = costa_jax.make_config(CHEETAH_VEL.name, "smoke", {"collect.kept_episodes": 3})
    costa_jax.collect_datasets(config, tmp_path)
    assert shapes == [(3, 1, 2, 300)] * 2
    # Programs of other shapes may round otherwise, so episodes are known by their random starts.
    all_eight = read(smoke_job / "data", 2).steps.obs[::300]
    assert_allclose(read(tmp_path, 2).steps.obs[::300], all_eight[[0, 3, 7]], atol=1e-6)


def test_the_skipped_share_of_training_is_never_stored():
    config = CollectConfig(episodes_per_iteration=2, kept_episodes=4, skipped_share=0.5)
    assert np.flatnonzero(Keeping.evenly(config, 10, 1).keep).tolist() == [10, 13, 16, 19]


@pytest.mark.slow
def test_a_collector_that_has_learned_ends_early_with_all_its_episodes(simulators, monkeypatch):
    """The second task costs at every step, so it never has what it needs."""
    name = costa_jax.register_environment(Throttle([2.0, -2.0], 3.0, 10))
    settings = {"steps": 64_000, "kept_episodes": 200, "discount": 0.5, "hidden": [8]}
    config = costa_jax.make_config(name, "cpu", {"collect": settings})
    iterate, due = loop._iterate, []
    monkeypatch.setattr(loop, "_iterate", lambda *x: due.append(x[-1]) or iterate(*x))
    paths = costa_jax.collect_datasets(config, "whole")
    learned, hopeless = np.sum(due, axis=0)
    assert learned < 300 and hopeless == 400
    returns = read_log(paths[0], Expected()).steps.reward.reshape(-1, 10).sum(axis=1)
    assert len(returns) == 200 and returns[0] < 5 and returns[-50:].min() > 9

    def signal_while_it_hurries(learner, state, *inputs):
        if state.iteration[0] == learned - 2:
            signal.raise_signal(signal.SIGTERM)
        return iterate(learner, state, *inputs)

    monkeypatch.setattr(loop, "_iterate", signal_while_it_hurries)
    with pytest.raises(SystemExit):
        costa_jax.collect_datasets(config, "parts", tasks=[0])
    (path,) = costa_jax.collect_datasets(config, "parts", tasks=[0]).values()
    chex.assert_trees_all_equal(*(read_log(x, Expected()).steps for x in (path, paths[0])))


def test_a_second_collector_waits_and_takes_the_firsts_dataset(smoke_config, tmp_path, monkeypatch):
    waiting, path = threading.Event(), dataset_path(tmp_path, CHEETAH_VEL.name, 1)
    monkeypatch.setattr(datasets, "notify", lambda _: waiting.set())
    second = threading.Thread(
        target=costa_jax.collect_datasets, args=(smoke_config, tmp_path), kwargs={"tasks": [1]}
    )
    with locked(tmp_path / f".{CHEETAH_VEL.name}_1.lock", pytest.fail):
        second.start()
        assert waiting.wait(60)
        path.parent.mkdir()
        path.write_text("the first's")
    second.join()
    assert path.read_text() == "the first's"
