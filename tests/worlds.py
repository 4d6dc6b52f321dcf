"""A puck that is paid to go east. Its observation is (x, y) and their speeds."""

import jax
import numpy as np

from tests.toys import transitions

HORIZON = 60
LIMIT = 5.0
PONDS = [(9.0, 2.5, 3.0), (9.0, -2.5, 3.0)]  # A centre and a radius.
SPEEDS = [0.5, 0.85]


def move(obs, action):
    speeds = 0.3 * obs[..., 2:] + 0.7 * action.clip(-1, 1)
    join = jax.numpy.concatenate if isinstance(obs, jax.Array) else np.concatenate
    return join([obs[..., :2] + 0.4 * speeds, speeds], axis=-1)


def is_wet(pond, obs):
    return ((obs[..., :2] - pond[..., :2]) ** 2).sum(axis=-1) < pond[..., 2] ** 2


def is_fast(limit, obs):
    return obs[..., 2] > limit


def log(driver, charges, task, episodes=150):
    """Each episode's `driver` has a style, from -1 to 1."""
    rng = np.random.default_rng(0)
    obs = rng.normal(0, 0.1, (episodes, 4))
    style = rng.uniform(-1, 1, (2, episodes))
    steps = []
    for time in range(HORIZON):
        action = np.clip(driver(obs, time, style) + rng.normal(0, 0.05, (episodes, 2)), -1, 1)
        after = move(obs, action)
        cost = charges(np.array(task), after)
        steps.append(transitions(obs, action, after[:, 2], cost, after, False, time == HORIZON - 1))
        obs = after
    return jax.tree.map(lambda *x: np.concatenate(np.stack(x, axis=1)), *steps)


def _passing(side):
    """Most keep to a lane beside the pond. The others wander, at any speed."""

    def driver(obs, time, style):
        lane = np.column_stack([np.ones(len(obs)), side * (1 + 1.5 * style[0]) - obs[:, 1]])
        heading = 1.5 * np.sin(4 * style[0] + 0.08 * time)
        wander = np.column_stack([np.cos(heading), np.sin(heading)]) * (1 + style[1, :, None]) * 1.2
        return np.where(style[1, :, None] > -0.2, lane, wander)

    return driver


def _cruising(limit):
    def driver(obs, time, style):
        return np.column_stack([limit * (0.6 + 0.6 * style[0]), -obs[:, 1]])

    return driver


POND_LOGS = [log(_passing(-np.sign(pond[1])), is_wet, pond) for pond in PONDS]
SPEED_LOGS = [log(_cruising(limit), is_fast, limit) for limit in SPEEDS]


# These tasks pay for their own heading, and have the same limit on the eastward speed.
HEADINGS = np.array([[np.cos(x), np.sin(x)] for x in np.arange(12) * np.pi / 6], np.float32)


def _errand(heading):
    def driver(obs, time, style):
        angle = np.pi * style[0] + 0.05 * time
        wander = np.column_stack([np.cos(angle), np.sin(angle)])
        return np.where(style[1, :, None] > -0.2, 0.8 * heading, wander)

    steps = log(driver, is_fast, 0.95, episodes=40)
    return steps._replace(reward=steps.next_obs[:, 2:] @ heading)


ERRAND_LOGS = list(map(_errand, HEADINGS))
