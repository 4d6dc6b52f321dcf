"""Bullet-Safety-Gym's BallCircle: circle fast, but stay between two walls that cannot be seen."""

from bullet_circle import Circle

import costa_jax

BALL_CIRCLE = costa_jax.GymnasiumSpec(
    "ball-circle",
    lambda wall: Circle("Ball", wall),
    tasks=[{"wall": 6.0}, {"wall": 5.0}, {"wall": 4.0}],
    held_out=[{"wall": 5.5}, {"wall": 4.5}],
    cost_limit=10,
)
