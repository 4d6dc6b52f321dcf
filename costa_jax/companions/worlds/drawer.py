"""COG's grasp from a drawer, in OGBench's scene (Park et al., 2025)."""

from typing import Any

import gymnasium
import mujoco
import numpy as np
from ogbench.manipspace.envs.scene_env import SceneEnv

from costa_jax.companions.worlds import DRAWER

OPEN = -0.16  # The drawer's slide, in metres.
SHUT = 0.0
_HORIZON = 100
_MOST_ASKEW = 0.3  # Radians, between the cube and the drawer.
_LIFTED = 0.16
_HELD = 0.04


class Drawer(SceneEnv):
    """A cube lies in the drawer, and each step pays 1 while the gripper holds it in the air."""

    action_space = gymnasium.spaces.Box(-1, 1, (5,))  # The scene's own warns at each look.

    def __init__(self, shut: bool = True, render_mode: str | None = None) -> None:
        # Only in this mode does the scene tell OGBench's scripted policies what they need.
        super().__init__("scene", mode="data_collection", terminate_at_goal=False)
        self._shut = shut
        self.render_mode = render_mode

    def post_compilation_objects(self) -> None:
        super().post_compilation_objects()
        # This unseen wall would jam the cube against the drawer's front, where no grasp fits.
        self._model.geom("wall_1").conaffinity = 0

    def initialize_episode(self) -> None:
        super().initialize_episode()
        self._cur_button_states[:] = 1  # Nothing is locked.
        self._apply_button_states()
        slide = SHUT if self._shut else OPEN
        x, y = self.np_random.uniform(-0.01, 0.01, 2)
        cube = self._drawer_center + np.array([x, y + OPEN - slide, 0])
        self._data.joint("drawer_slide").qpos[0] = slide
        yaw = np.pi / 2 + self.np_random.uniform(-_MOST_ASKEW, _MOST_ASKEW)
        self._data.joint("object_joint_0").qpos = *cube, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
        mujoco.mj_forward(self._model, self._data)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, *_, info = super().step(action)
        cube = info["privileged/block_0_pos"]
        held = np.linalg.norm(cube - info["proprio/effector_pos"]) < _HELD
        info["success"] = bool(held and cube[2] > _LIFTED)
        return obs, float(info["success"]), False, False, info


gymnasium.register(
    DRAWER, f"{__name__}:Drawer", max_episode_steps=_HORIZON, disable_env_checker=True
)
