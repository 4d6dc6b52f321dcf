"""Unitree's Go1 runs under a torque limit. For its model, `pip install --no-deps playground`."""

from importlib.metadata import distribution

import jax.numpy as jnp
import mujoco
from jax import Array

from costa_jax import Family, Motion, PhysicsState, Robot

SCENE = "mujoco_playground/_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
FALL = 50  # Its price in reward and in cost. A cheap fall would be the way to avoid torque.


def prepare(spec: mujoco.MjSpec) -> None:
    for part in [*(geom for geom in spec.geoms if geom.meshname), *spec.meshes]:
        spec.delete(part)  # Meshes are only for show, and the package lacks their files.
    spec.option.iterations = 10  # With the model's 1, the floor can push with 12 kN.


def has_fallen(state: PhysicsState) -> Array:
    return (state.sensor("upvector")[2] < 0.5) | (state.torso[2] < 0.12)


def observe(state: PhysicsState) -> Array:
    senses = [state.sensor(name) for name in ("local_linvel", "gyro", "orientation")]
    loads = [state.contact_force(foot)[2] for foot in ("FR", "FL", "RR", "RL")]
    return jnp.hstack([state.qpos[2], state.qpos[7:], state.qvel[6:], *senses, *loads])


def reward(most_torque: Array, motion: Motion) -> Array:
    return motion.during.body("trunk").linvel[:, 0].mean() - FALL * has_fallen(motion.after)


def cost(most_torque: Array, motion: Motion) -> Array:
    # A servo's torque peaks as its target jumps, so the step's end would show too little.
    peak = jnp.abs(motion.during.actuator_force()).max()
    return (peak > most_torque) + FALL * has_fallen(motion.after)


ROBOT = Robot(
    str(distribution("playground").locate_file(SCENE)),
    edit=prepare,
    torso="trunk",
    keyframe="home",
    start_noise={"*_joint": 0.05},
    action_scale={"*": 0.25, "*_hip": 0.1},  # rad
    has_fallen=has_fallen,
)
TORQUES = [14.0, 18.0]  # N m. An episode is 4 s, at 50 steps a second.
GO1 = Family(
    "go1", ROBOT, observe, reward, cost, tasks=TORQUES, held_out=[16.0], cost_limit=10, horizon=200
)
