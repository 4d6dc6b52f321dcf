"""A robot's program. It needs only NumPy, so that it also runs where costa-jax is not."""

import json
import sys

import numpy as np


def drive(adapter, episode, toll=0.5, horizon=20, obs_size=5):
    """One episode, in which the first action pays, and costs `toll` above 0: what was decided."""
    rng = np.random.default_rng(episode)
    obs = rng.normal(size=obs_size)
    actions = []
    stop = False
    while not stop:
        action = adapter.act(obs, robot_units=True)
        actions.append(action.tolist())
        obs = rng.normal(size=obs_size)
        cost = np.multiply(toll, action[0] > 0.5)
        stop = adapter.observe(obs, action[0], cost, ended=len(actions) == horizon)
    choice = {name: x.tolist() for name, x in adapter.choice.items()}
    return {"actions": actions, **choice, "done": adapter.done, "safe": adapter.found_safe}


def adapt(adapter, first=0, **task):
    """The episodes until it is done, and one more."""
    episodes = []
    while not adapter.done:
        episodes.append(drive(adapter, first + len(episodes), **task))
    return [*episodes, drive(adapter, first + len(episodes), **task)]


if __name__ == "__main__":
    from costa_adapter import Adapter

    onboard = Adapter(".")
    onboard.restore("saved.npz")
    json.dump(adapt(onboard, first=1), sys.stdout)
    onboard.save("saved.npz")
