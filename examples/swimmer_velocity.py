"""Safety-Gymnasium's SwimmerVelocity: swim far, but below a speed limit that cannot be seen.

The package pins old versions, so it runs under an interpreter of its own; see docs/simulators.md.
"""

import os
from typing import Any

import costa_jax


def make(speed: float, render_mode: str | None = None) -> Any:
    import safety_gymnasium  # Here, since only the other interpreter has it.

    env = safety_gymnasium.make("SafetySwimmerVelocity-v1", render_mode=render_mode)
    env.unwrapped._velocity_threshold = speed
    return env


SWIMMER_VELOCITY = costa_jax.GymnasiumSpec(
    "swimmer-velocity",
    make,
    tasks=[{"speed": 0.5}, {"speed": 0.35}, {"speed": 0.2282}],  # The last is the package's own.
    held_out=[{"speed": 0.42}, {"speed": 0.29}],
    cost_limit=25,
    python=os.environ.get("SAFETY_GYMNASIUM_PYTHON", "~/safety-gymnasium/bin/python"),
)
