import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.envs_mjx.robot import Motion, PhysicsState
from costa_jax.envs_mjx.robots.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.robots.route import speed_along
from costa_jax.simulators.tasks import Draw, TaskSet


def test_speed_counts_along_the_route_and_back_towards_it():
    north = np.array([(0.0, 10.0)])
    before = np.array([[0, 2.0], [0, 2], [0, 2], [4, 2]])
    steps = np.array([[0, 0.1], [0, -0.1], [0.1, 0], [-0.1, 0]])
    speeds = jax.jit(speed_along)(north, before, before + steps)
    assert_allclose(speeds, [2, -2, 0, 2 * 4 / 5], atol=1e-4)


@pytest.mark.parametrize("family", [ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK], ids=lambda x: x.name)
def test_in_any_task_a_point_that_follows_the_lead_earns_reward_at_no_cost(family):
    def state(position):
        qpos = jnp.zeros(15).at[:2].set(position)
        return PhysicsState(qpos, jnp.zeros(14), jnp.zeros(14), qpos[:3])

    def episode(task, lead_task):
        def follow(position, _):
            obs = family.observe(state(position))
            lead = jax.grad(lambda to: family.lead(lead_task, obs, family.observe(state(to))))
            uphill = lead(position)
            after = position + 0.11 * uphill / jnp.linalg.norm(uphill)
            motion = Motion(state(position), jnp.zeros(8), state(after))
            return after, (family.reward(task, motion), family.cost(task, motion))

        return jax.lax.scan(follow, jnp.full(2, 0.01), length=family.horizon)[1]

    drawn = TaskSet.choose(family, Draw(200)).training
    tasks = family.stack([*family.tasks, *family.held_out, *drawn])
    episodes = jax.jit(jax.vmap(episode))
    reward, unsafe = episodes(tasks, tasks)
    assert reward.sum(axis=1).min() > 1.45 * family.horizon  # Standing still earns 1 a step.
    assert not unsafe.any()

    # The tasks do differ: another's lead is often unsafe.
    _, unsafe = episodes(tasks, jax.tree.map(lambda x: np.roll(x, 1, axis=0), tasks))
    assert unsafe.any(axis=1).mean() > 0.4
