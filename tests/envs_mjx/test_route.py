import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.envs_mjx.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.robot import PhysicsState
from costa_jax.envs_mjx.route import Route
from costa_jax.envs_mjx.spec import Motion


def test_speed_counts_along_the_route_and_back_towards_it():
    north = Route.through((10, 0)).turned(90)
    before = np.array([[0, 2.0], [0, 2], [0, 2], [4, 2]])
    steps = np.array([[0, 0.1], [0, -0.1], [0.1, 0], [-0.1, 0]])
    assert_allclose(north.speed(before, before + steps), [2, -2, 0, 2 * 4 / 5], atol=1e-4)


@pytest.mark.parametrize("spec", [ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK], ids=lambda s: s.name)
def test_a_point_that_follows_a_lead_earns_reward_at_no_cost(spec):
    def state(position):
        qpos = jnp.zeros(15).at[:2].set(position)
        return PhysicsState(qpos, jnp.zeros(14), jnp.zeros(14), qpos[:3])

    for task in spec.tasks:

        def follow(position, _, task=task):
            obs = spec.observe(state(position))
            uphill = jax.grad(lambda to: task.lead(obs, spec.observe(state(to))))(position)
            after = position + 0.11 * uphill / jnp.linalg.norm(uphill)
            motion = Motion(state(position), jnp.zeros(8), state(after))
            return after, (task.reward(motion), task.cost(motion))

        _, (reward, unsafe) = jax.lax.scan(follow, jnp.full(2, 0.01), length=spec.horizon)
        assert reward.sum() > 1.5 * spec.horizon  # Standing still earns 1 a step.
        assert not unsafe.any()
