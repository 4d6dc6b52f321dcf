"""Meta-World's tasks as Continual World sets them: 200 steps, and a new visible goal each time."""

import functools
from typing import Any

import gymnasium
import mujoco

from costa_jax.errors import require_extra

_HORIZON = 200
_WELD = (0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5)


def register(task: str) -> str:
    """A task's Gymnasium id."""
    require_extra("metaworld", "Meta-World")
    if (name := f"ContinualWorld/{task}-v3") not in gymnasium.registry:
        gymnasium.register(name, functools.partial(_make, task), max_episode_steps=_HORIZON)
    return name


def _make(task: str) -> gymnasium.Env:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    class Task(ALL_V3_ENVIRONMENTS[f"{task}-v3"]):  # type: ignore[misc]
        def reset_mocap_welds(self) -> None:
            """Meta-World's own assumes that a weld has 11 numbers, and MuJoCo 4 has 12."""
            self.model.eq_data[self.model.eq_type == mujoco.mjtEq.mjEQ_WELD, : len(_WELD)] = _WELD

        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            """Meta-World's own ignores the seed."""
            gymnasium.Env.reset(self, seed=seed)
            return super().reset()

    env = Task()
    env._partially_observable = env._freeze_rand_vec = False
    env._set_task_called = env.seeded_rand_vec = True
    del env.sawyer_observation_space  # It is cached, with the goal hidden.
    env.observation_space = env.sawyer_observation_space
    return env
