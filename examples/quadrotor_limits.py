"""The reward and the cost of `quadrotor.py`'s flight log, for three tasks."""

from typing import Any

TASKS = [
    {"most_tilt": 0.25, "ceiling": 2.0},
    {"most_tilt": 0.40, "ceiling": 2.4},
    {"most_tilt": 0.60, "ceiling": 1.8},
]


def reward(log: Any) -> Any:
    return log["heading"] * log.next["east_m_s"] + 0.5 * (log.next["altitude_m"] - 1.5)


def cost(log: Any, most_tilt: float, ceiling: float) -> Any:
    return (abs(log.next["tilt_rad"]) > most_tilt) | (log.next["altitude_m"] > ceiling)
