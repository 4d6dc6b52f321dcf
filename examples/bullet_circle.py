"""Bullet-Safety-Gym's circles, with the walls at any distance."""

from typing import Any

import gymnasium
import numpy as np


class Circle(gymnasium.Wrapper):
    """The package draws itself by an older convention than Gymnasium's `render_mode`."""

    render_mode = "rgb_array"

    def __init__(self, robot: str, wall: float) -> None:
        super().__init__(gymnasium.make(f"bullet_safety_gym:Safety{robot}Circle-v0"))
        task = self.bullet.task
        task.x_lim = wall
        task.bound_1.set_position([-wall, 0, 0])
        task.bound_2.set_position([wall, 0, 0])

    @property
    def bullet(self) -> Any:
        return self.unwrapped

    def reset(self, **keywords: Any) -> Any:
        # Or the last episode's steering would carry over, and a seed would not decide a start.
        self.bullet.agent.apply_action(np.zeros(2))
        return super().reset(**keywords)

    def render(self) -> Any:
        return self.bullet.render("rgb_array").astype("uint8")
