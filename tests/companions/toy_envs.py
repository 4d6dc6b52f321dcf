"""Gymnasium and PettingZoo environments whose best behaviour is known."""

import types
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Aim(gymnasium.Env):
    """One step. It shows a side, and pays 1 for an action past 1 on that side, in [-2, 2]."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, pictures=False, sign=1, broken=False, render_mode=None, pay=1.0):
        self.pay = pay
        self.pictures, self.sign, self.broken, self.render_mode = (
            pictures,
            sign,
            broken,
            render_mode,
        )
        self.action_space = spaces.Box(-2, 2, (1,))
        self.observation_space = spaces.Box(-1, 1, (1,))
        if pictures:
            self.observation_space = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 3), np.uint8))

    def observe(self):
        if not self.pictures:
            return np.float32([self.side])
        return {
            "image": np.tile(
                np.uint8([255 * (self.side > 0), 255 * (self.side < 0), 0]), (12, 12, 1)
            )
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1, 1])
        return self.observe(), {}

    def step(self, action):
        if self.broken is True or (self.broken and Path(self.broken).exists()):
            raise RuntimeError("the motor burnt out")
        assert self.action_space.contains(action)
        hit = bool(self.sign * self.side * action[0] > 1)
        return self.observe(), self.pay * hit, True, False, {"success": hit}

    def render(self):
        return np.full((16, 16, 3), 100 + 100 * self.side, np.uint8)


class Corridor(gymnasium.Env):
    """Action 1 goes right and costs 1, and 0 goes left. The seventh cell pays 1 and ends it."""

    observation_space, action_space = spaces.Box(-20, 20, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return np.float32([0]), {}

    def step(self, action):
        self.x += 2 * action - 1
        return np.float32([self.x]), float(self.x == 7), self.x == 7, False, {"cost": action}


class Line(gymnasium.Env):
    """Actions go left and right, and a step pays 1 if it ends at the goal."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        clock=spaces.Box(0, 1, (2,)),
        desired_goal=spaces.Box(-20, 20, (1,)),
        achieved_goal=spaces.Box(-20, 20, (1,)),
    )

    def __init__(self, goal=0.5):
        self.goal = np.float32([goal])

    def show(self):
        return {"clock": np.float32([0, 1]), "desired_goal": +self.goal, "achieved_goal": +self.x}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.float32([0])
        return self.show(), {}

    def compute_reward(self, achieved, desired, info):
        return float(achieved[0] == desired[0])

    def step(self, action):
        self.x = self.x + 2 * action - 1
        return self.show(), self.compute_reward(self.x, self.goal, {}), False, False, {}


gymnasium.register("Line-v0", Line, max_episode_steps=5)
gymnasium.register("Aim-v0", Aim, max_episode_steps=1)
gymnasium.register("Corridor-v0", Corridor, max_episode_steps=9)


class Echo(ParallelEnv):
    """Two agents see a cue at first, and are paid for repeating it one step later.

    Action 2 is never legal, and the second agent leaves after the first step if `leaves`.
    """

    possible_agents, max_cycles = ("a", "b"), 2

    def __init__(self, sizes=(1, 1), choices=(3, 3), stuck=False, leaves=False):
        self.sizes, self.choices = (dict(zip("ab", x, strict=True)) for x in (sizes, choices))
        self.stuck, self.leaves = stuck, leaves

    def observation_space(self, agent):
        seen = spaces.Box(-1, 1, (self.sizes[agent],))
        return spaces.Dict(observation=seen, action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(self.choices[agent])

    def show(self, value):
        mask = np.int8([1, 1, 0]) * (not self.stuck)
        return {x: {"observation": np.float32([value]), "action_mask": mask} for x in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.cue = ["a", "b"], 0, np.random.default_rng(seed).integers(2)
        return self.show(2 * self.cue - 1), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert 2 not in actions.values()
        obs, self.time = self.show(0), self.time + 1
        rewards = {x: float(self.time == 2 and actions[x] == self.cue) for x in actions}
        ended = {x: self.time == 2 or (self.leaves and x == "b") for x in actions}
        self.agents = [x for x in actions if not ended[x]]
        return obs, rewards, ended, dict.fromkeys(actions, False), {x: {} for x in actions}


parallel_env = Echo


class Paying(Echo):
    def __init__(self, costs, six=False, shared=False):
        super().__init__()
        self.costs, self.six = costs, six
        self.counter = Paying if shared else self

    def reset(self, seed=None, options=None):
        self.counter.steps = 0
        return super().reset(seed)

    def step(self, actions):
        obs, rewards, *ends, infos = super().step(actions)
        self.counter.steps += 1
        costs = {name: x * self.counter.steps for name, x in self.costs.items()}
        if self.six:
            return obs, rewards, costs, *ends, infos
        return obs, rewards, *ends, {name: {"cost": x} for name, x in costs.items()}


PAYING = types.SimpleNamespace(parallel_env=Paying)


class Oven(gymnasium.Env):
    """An action heats it. `tell(time)` gives a step's values from the third on."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, tell=lambda _: (False, False, {}), state=None, noise=lambda: 0, start=float):
        self.tell, self.noise, self.start = tell, noise, start
        self.state = state or types.SimpleNamespace()

    def reset(self, seed=None, options=None):
        self.time, self.state.heat = 0, self.start()
        return np.float32([self.state.heat, 0]), {}

    def step(self, action):
        self.time += 1
        self.state.heat += action[0] + self.noise()
        return np.float32([self.state.heat, self.noise() > 0]), 0.0, *self.tell(self.time)


def aim_log(count, seed=0, **options):
    """Uniform actions in `Aim`, as one original COG trajectory each."""
    env, rng, trajectories = Aim(**options), np.random.default_rng(seed), []
    for index in range(count):
        obs, action = env.reset(seed=index)[0], rng.uniform(-2, 2, 1).astype(np.float32)
        after, reward, *_ = env.step(action)
        columns = {"observations": obs, "next_observations": after, "actions": action}
        trajectories.append(
            {k: [x] for k, x in (columns | {"rewards": reward, "terminals": True}).items()}
        )
    return trajectories
