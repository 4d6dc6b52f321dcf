import chex
import jax
import numpy as np
import pytest

from costa_jax import InputError, make_config
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.settings import as_settings
from costa_jax.datasets.device import stack_tasks
from costa_jax.runs.seeds import first_state
from costa_jax.simulators.registry import get_family
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer
from tests.toys import toy_trainer, train, transitions


def free_logs(rows=50, obs_size=2, action_size=1, tasks=2):
    """Tasks of unequal length, without any cost."""
    rng = np.random.default_rng(0)
    sizes = range(rows, rows - tasks, -1)
    return [
        transitions(rng.normal(3, 2, (n, obs_size)), rng.normal(size=(n, action_size)), reward=1)
        for n in sizes
    ]


@pytest.mark.parametrize(
    ("rows", "settings", "steps"),
    [
        (1000, {}, (2000, 6000)),
        (300_000, {}, (3000, 9000)),
        (10**7, {}, (4000, 12_000)),
        (10**7, {"policy.steps": 50}, (4000, 50)),
        (10**7, {"policy.steps": 50, "policy.most_growth": 3}, (4000, 150)),
    ],
)
def test_longer_logs_get_more_steps_unless_the_user_has_named_them(rows, settings, steps):
    config = make_config("cheetah-walk-safe", "cpu", settings)
    schedule = Trainer.of(config, Problem(2, 3, 1, 10.0), rows).schedule.windows
    assert (schedule["context"].steps, schedule["policy"].steps) == steps


def test_the_published_schedule():
    trainer = Trainer.of(make_config("ant-dir-safe", "paper"), Problem(3, 29, 8, 25.0), 512_000)
    assert trainer.schedule.windows == {
        "cost_model": (0, 20_000),
        "context": (20_000, 10_000),
        "policy": (30_000, 300_000),
    }
    with_cvae = make_config("ant-dir-safe", "paper", {"cpq.ood_term": True})
    windows = Trainer.of(with_cvae, Problem(3, 29, 8, 25.0), 512_000).schedule.windows
    assert (windows["cvae"], windows["policy"]) == ((0, 100_000), (100_000, 300_000))


@pytest.mark.slow
def test_each_stage_changes_in_its_window_alone_and_stays_finite_at_a_limit_of_zero():
    windows = {"cvae": (0, 2), "cost_model": (1, 2), "context": (2, 2), "policy": (3, 1)}
    settings = {name: {"start": start, "steps": n} for name, (start, n) in windows.items()}
    logs = free_logs()
    trainer = toy_trainer(logs, 0, settings | {"loop.chunk_steps": 1, "learner": "cpq"})
    data = stack_tasks(logs, 0)
    state, changes = first_state(trainer, data, 0), {name: [] for name in windows}
    for step in range(6):
        before = jax.tree.map(np.array, state)
        state, metrics = trainer.train_chunk(state, data)
        chex.assert_tree_all_finite((state, metrics))
        for name, steps in changes.items():
            same = jax.tree.map(np.array_equal, before.models[name], state.models[name])
            steps += [] if jax.tree.all(same) else [step]
    assert changes == {name: list(range(start, start + n)) for name, (start, n) in windows.items()}
    assert state.step == 4


@pytest.mark.parametrize("ood_term", [True, False])
@pytest.mark.slow
def test_the_behaviour_model_changes_the_cost_critic_through_the_ood_term(ood_term):
    logs = free_logs()
    trainer = toy_trainer(logs, 1, {"learner": "cpq", "cpq.ood_term": ood_term}, more=["cvae"])
    data = stack_tasks(logs, 1)
    state = first_state(trainer, data, 0)

    def critics(weight):
        params = jax.tree.map(
            lambda x: np.full(x.shape, weight, x.dtype), state.models["cvae"].params
        )
        changed = state.with_models(cvae=state.models["cvae"]._replace(params=params))
        after, metrics = trainer.step(changed, data, ["policy"])
        return after.models["policy"].learner.model.params["critics"], metrics["policy"].get(
            "ood_share"
        )

    (calm, calm_share), (alarmed, alarmed_share) = critics(0), critics(2)
    assert (calm_share, alarmed_share) == ((0, 1) if ood_term else (None, None))
    chex.assert_trees_all_equal(calm["reward"], alarmed["reward"])
    assert jax.tree.all(jax.tree.map(np.array_equal, calm["cost"], alarmed["cost"])) != ood_term


@pytest.mark.slow
def test_the_chunk_length_does_not_change_the_result():
    logs = free_logs()
    short, long = (train(toy_trainer(logs, 1, {"loop.chunk_steps": n}), logs) for n in (7, 40))
    chex.assert_trees_all_equal(short, long)
    obs = np.concatenate([log.obs for log in logs])
    chex.assert_trees_all_close(tuple(short.normalizer), (obs.mean(0), obs.var(0)), rtol=1e-5)


@pytest.mark.slow
def test_the_program_grows_with_neither_the_data_nor_the_tasks():
    def lines(logs):
        trainer = toy_trainer(logs, 1, {})
        state = jax.eval_shape(trainer.stages.init)
        return Trainer.train_chunk.lower(trainer, state, stack_tasks(logs, 1)).as_text()

    small, large = lines(free_logs(100, tasks=3)), lines(free_logs(90_000, tasks=9))
    assert len(large) < 1.02 * len(small)
    assert "callback" not in large


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset"),
    [
        *zip(
            ENVIRONMENT_NAMES,
            ["paper", "accelerator", "cpu", "smoke", "smoke", "paper", "cpu"],
            strict=True,
        )
    ],
)
def test_each_environment_under_one_of_the_presets_traces_with_a_stable_state(name, preset):
    problem = Problem.of(get_family(name))
    trainer = Trainer.of(make_config(name, preset), problem, rows=50)
    data = stack_tasks(free_logs(50, problem.obs_size, problem.action_size, problem.tasks), 1)
    state = jax.eval_shape(trainer.stages.init)
    after, metrics = jax.eval_shape(trainer.train_chunk, state, data)
    assert after == state
    trained = {"cost_model", "context", "policy"}
    assert set(metrics) == set(state.models) == trained


def other_numbers(settings):
    """Every numeric setting but the sizes, with another value than it has."""
    counts = ["steps", "start", "validations", "lagrangian_delay", "chunk_steps"]
    sections = ("cvae.", "cost_model.", "context.", "policy.", "cpq.", "in_sample.", "loop.")
    return {
        name: 0.9 * value if isinstance(value, float) and "growth" not in name else 2 * value
        for name, value in settings.items()
        if name.startswith(sections) and name != "policy.prior_ratio" and value
        if isinstance(value, float) or name.partition(".")[2] in counts
    }


@pytest.mark.parametrize("learner", ["in-sample", "cpq"])
def test_other_numbers_and_another_limit_need_no_other_program(learner):
    logs = free_logs()
    settings = {"learner": learner, "cpq.conservative_weight": 1, "in_sample.cost_gate": 3}
    changed = other_numbers(as_settings(make_config("cheetah-walk-safe", "smoke", settings)))
    assert {"policy.steps", "cpq.conservative_weight", "in_sample.learning_rate"} < set(changed)
    trainers = toy_trainer(logs, 1.0, settings), toy_trainer(logs, 2.0, settings | changed)
    first, second = (jax.tree.flatten(trainer) for trainer in trainers)
    assert first[1] == second[1]
    assert first[0] != second[0]
    assert list(map(type, first[0])) == list(map(type, second[0]))


def test_a_stage_that_the_run_lacks_is_named():
    logs = free_logs()
    trainer = toy_trainer(logs, 1, {})
    with pytest.raises(InputError, match="cost_model, context, policy, not 'cvae'"):
        trainer.step(jax.eval_shape(trainer.stages.init), stack_tasks(logs, 1), ["cvae"])
