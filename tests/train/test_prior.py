import functools
from pathlib import Path

import jax
import numpy as np
import pytest

import costa_jax
from costa_jax.cli import main
from costa_jax.datasets.device import stack_tasks
from costa_jax.datasets.exchange import read_dataset
from costa_jax.runs.seeds import first_state
from costa_jax.train.policy_stage import label_prior
from costa_jax.train.prior import Prior
from costa_jax.train.sampler import Sampler
from tests.runs.runs import ARGUMENTS
from tests.toys import ACTIONS, sampler_of, toy_trainer, transitions


@pytest.mark.slow
def test_prior_steps_get_the_lowest_reward_and_each_tasks_own_costs():
    """One task forbids ending on the right, at a cost of 2, and the other on the left."""
    places = ACTIONS[::-1]
    logs = [
        transitions(places, ACTIONS, 3 + np.abs(ACTIONS), 2 * (places > 0)),
        transitions(places, ACTIONS, -1 + np.abs(ACTIONS), places < 0),
    ]
    settings = {"standardize": False, "policy.steps": 1, "policy.batch_size": 200}
    settings["cost_model"] = {"steps": 300, "learning_rate": 0.01, "batch_size": 64}
    trainer, data = toy_trainer(logs, 1.0, settings), stack_tasks(logs, 1.0)
    prior = Prior.of([transitions(np.sign(places) * 0.75, ACTIONS, 99, 99)], logs)
    state = first_state(trainer, data, 0)
    while state.step < trainer.schedule.total_steps:
        state, _ = trainer.train_chunk(state, data, prior)
    label = functools.partial(
        jax.vmap(trainer.stages["cost_model"].label_as, (None, 0, 0)),
        state.models["cost_model"],
        np.arange(2),
    )
    sampler = Sampler(data, state.normalizer, jax.device_put(prior))
    steps = label_prior(trainer.learner, sampler.unlabelled(jax.random.key(0), 200), label)
    assert np.abs(steps.obs).min() == 0.75
    np.testing.assert_allclose(steps.reward, np.repeat([[3], [-1]], 200, 1), atol=0.01)
    np.testing.assert_array_equal(
        steps.cost, [2 * (steps.obs[0, :, 0] > 0), steps.obs[1, :, 0] < 0]
    )


def test_the_prior_is_drawn_with_a_key_that_no_task_has():
    logs = [transitions(ACTIONS, ACTIONS)] * 4
    sampler = sampler_of(logs)._replace(prior=jax.device_put(Prior.of(logs[:1], logs)))
    key = jax.random.key(0)
    drawn = sampler.unlabelled(key, 8).obs
    for own in sampler.rows(key, lambda _, key: key):
        assert not np.array_equal(sampler.prior.draw(own, 8).obs, drawn)


@pytest.mark.parametrize("learner", ["in-sample", "cpq"])
@pytest.mark.slow
def test_the_main_job_learns_from_unlabelled_logs_and_resumes_only_with_them(
    workspace, capsys, learner
):
    steps = read_dataset("data/cheetah-vel-safe_0").steps
    columns = {
        "observations": steps.obs,
        "next_observations": steps.next_obs,
        "terminals": steps.terminated,
    }
    for name, action in {"a": 0.9, "b": -0.9}.items():
        np.savez(name, actions=np.full_like(steps.action, action), **columns)
        assert (
            main([*ARGUMENTS, "--learner", learner, "--prior", f"{name}.npz", "--out", name]) == 0
        )
    first, second = (
        jax.tree.leaves(costa_jax.load_run(x).policy.state.model.params["actor"]) for x in "ab"
    )
    assert not any(np.array_equal(*pair) for pair in zip(first, second, strict=True))

    np.savez("narrow", actions=steps.action[:, :2], **columns)
    for flags, cause in {
        "--prior b.npz --out a": "another --prior",
        "--prior a.npz --out run": "no --prior",
        "--prior narrow.npz --out new": "must have (N, 6)",
        "--prior a.npz --method focal --out new": "needs cost models",
    }.items():
        assert main([*ARGUMENTS, *flags.split()]) == 2
        assert cause in capsys.readouterr().err
    assert not Path("new").exists()
