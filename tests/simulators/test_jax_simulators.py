"""Simulators in pure JAX, against their own libraries' loops."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax import InputError, JaxSpec
from costa_jax.cli import main
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.storage import read_log
from tests.toys import EXAMPLES, Throttle

pytestmark = pytest.mark.usefixtures("simulators")
KEYS = jax.random.split(jax.random.key(0), 2)


def play(definition, actions, tasks=(0, 1)):
    env = costa_jax.make_env(costa_jax.register_environment(definition), horizon=len(actions))
    actions = jnp.asarray(actions, float)

    def act(obs, time, spent):
        return jnp.tile(actions[time], (2, 1))

    with env.running():
        return jax.jit(lambda: costa_jax.rollout(env, act, env.tasks(tasks), KEYS))()


def pendulum(**changes):
    import gymnax

    spec = JaxSpec(
        "pendulum",
        gymnax.make("Pendulum-v1")[0],
        [{"most": 1.0, "mass": 1}, {"most": 1.9, "mass": 3}],
        lambda task, state, action, after: abs(action[0]) > task["most"],
    )
    return dataclasses.replace(spec, **changes)


def test_a_gymnax_task_gets_actions_in_its_own_units_and_its_own_physics():
    env = pendulum().env
    spec = pendulum(params=lambda task: env.default_params.replace(m=task["mass"]))
    steps = play(spec, [[0.75], [-0.25], [1.0]]).steps
    assert steps.cost.tolist() == [[1, 0, 1], [0, 0, 1]]
    for row, mass in enumerate([1, 3]):
        _, sine, speed = steps.obs[row, 0]
        assert_allclose(steps.next_obs[row, 0, 2], speed + 0.05 * (15 * sine + 4.5 / mass), 1e-5)


def test_a_discrete_action_is_the_choice_with_the_highest_score():
    steps = play(EXAMPLES / "mountain_car.py", [[0.2, 0.1, 0.3]], tasks=(0, 0)).steps
    assert_allclose(steps.next_obs[:, 0, 1], 0.001 - 0.0025 * np.cos(3 * steps.obs[:, 0, 0]), 1e-4)


def test_a_negative_cost_is_an_error_and_a_nan_breaks_any_limit():
    with pytest.raises(InputError, match="cost -2"):
        play(pendulum(cost=lambda task, state, action, after: -action[0]), [[1.0]])
    episodes = play(pendulum(), [[0.0], [np.nan], [0.0]])
    assert episodes.failed.all() and episodes.valid.sum() == 4
    assert np.isfinite(episodes.steps.next_obs).all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cost": None}, "needs a cost"),
        ({"env": object()}, "env must be an Env"),
        ({"tasks": [{"most": 1}, {"least": 1}]}, "under the same keys"),
        ({"tasks": [{"most": "low"}]}, "must be numbers"),
        ({"cost": lambda task, state, action, after: action}, "must give a number"),
        ({"cost_limit": {"heat": 1, "wear": 2}}, "cost_limit is for heat, wear"),
        ({"cost_window": 500}, "shorter than its cost_window"),
    ],
)
def test_a_mistake_in_a_spec_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        costa_jax.register_environment(pendulum(**changes))


def test_an_episode_costs_as_its_worst_window():
    pushes = np.array([1, 1, 0, 0, 1, 1, 1, 0, 1, 0])
    episodes = play(pendulum(cost_window=4), pushes[:, None])
    assert episodes.costs.tolist() == [np.convolve(pushes, np.ones(4)).max()] * 2


@pytest.mark.slow
@pytest.mark.parametrize("library", ["brax", "playground"])
def test_brax_and_playground_step_as_they_do_alone(library):
    if library == "brax":
        from brax import envs

        env = envs.get_environment("inverted_pendulum", backend="mjx")
        with pytest.raises(InputError, match="resets itself"):
            wrapped = envs.create("inverted_pendulum", backend="mjx")
            costa_jax.register_environment(JaxSpec("pole", wrapped, [{}], lambda *_: 0))
    else:
        from mujoco_playground import registry

        env = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})

    def cost(task, state, action, after):
        return abs(after.obs[0] - state.obs[0]) > task["most"]

    actions = np.linspace(0, 0.2, 5)[:, None]
    spec = JaxSpec("pole", env, [{"most": 0.0}, {"most": 9.0}], cost, horizon=5)
    episodes = play(spec, actions)
    state, step = jax.jit(env.reset)(jax.random.split(KEYS[0])[0]), jax.jit(env.step)
    for time in range(episodes.valid[0].sum()):
        state = step(state, jnp.float32(actions[time]))
        assert_allclose(episodes.steps.next_obs[0, time], state.obs, atol=1e-4)
        assert_allclose(episodes.steps.reward[0, time], state.reward, atol=1e-4)
    assert episodes.costs[0] == episodes.valid[0].sum() and episodes.costs[1] == 0


@pytest.mark.slow
def test_a_bare_env_serves_a_whole_job():
    name = costa_jax.register_environment(Throttle([-2.0, 2.0], 3.0, 10))
    results = costa_jax.run_job(costa_jax.make_config(name, "smoke", {"collect.steps": 80}))
    assert [task["cost"] for task in results["tasks"]] == [10, 0]


@pytest.mark.slow
def test_every_command_takes_a_jax_simulator_with_discrete_actions():
    example = str(EXAMPLES / "mountain_car.py")
    assert main(["run", example, "--preset", "smoke", "--signals", "auto", "--rule", "infer",
                 "--adapt.probes", "4", "--out", "run"]) == 0  # fmt: skip
    for command in (["video"], ["encoder-test"], ["export", "--force-unsafe"]):
        assert main([*command, "run", "--env", example]) == 0
    run = costa_jax.load_run("run")
    logged = read_log(run.path.parent / "data/mountain-car_0/offline_buffer.npz", Expected())
    assert (np.sort(logged.steps.action) == [-1, -1, 1]).all()
    from costa_jax.deploy.onboard import Adapter

    obs = logged.steps.obs[0]
    assert Adapter("run/export").act(obs) in (0, 1, 2)
