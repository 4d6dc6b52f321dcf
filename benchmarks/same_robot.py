"""How far one step of a back end lies from the C engine's, on our robots and on others'.

For others' model files: pip install --no-deps playground robosuite crazyflow safety-gymnasium
"""

import argparse
import functools
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

import jax.numpy as jnp
import mujoco
import numpy as np

from costa_jax import Family, InputError, Robot
from costa_jax.envs_mjx.physics import agreement
from costa_jax.envs_mjx.physics.backends import make_physics
from costa_jax.envs_mjx.robot_env import task_fields
from costa_jax.simulators.registry import get_family, register_environment

EXAMPLES = Path(__file__).parents[1] / "examples"
FLOOR = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": [5, 5, 1]}


def servo_arm(spec: mujoco.MjSpec) -> None:
    """Position servos with the motors' own force limits, and no contacts between its meshes."""
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for motor in spec.actuators:
        joint = spec.joint(motor.target)
        joint.armature = 0.1
        motor.forcerange = motor.ctrlrange
        motor.ctrlrange = joint.range
        motor.set_to_position(kp=500, kv=100)


def rotors(spec: mujoco.MjSpec) -> None:
    """The file has no floor and no actuators: its package computes the thrust outside MuJoCo."""
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.delete(spec.body("drone_fused"))
    spec.body("drone").add_freejoint()
    spec.geom("col_sphere").contype = spec.geom("col_sphere").conaffinity = 0
    spec.geom("col_box").contype = 1
    spec.worldbody.add_geom(**FLOOR)
    for number in range(4):
        spec.add_actuator(
            trntype=mujoco.mjtTrn.mjTRN_SITE,
            target=f"motor{number}",
            gear=[0, 0, 1, 0, 0, 0.006 * (-1) ** number],
            ctrlrange=[0, 0.12],
        )


def theirs(
    package: str, file: str, edit: Callable[[mujoco.MjSpec], None] | None, *sensors: str
) -> Family:
    robot = Robot(str(distribution(package).locate_file(file)), edit=edit, start_noise=0.01)
    return Family(
        package,
        robot,
        lambda state: jnp.hstack([state.actuator_force(), *map(state.sensor, sensors)]),
        lambda *_: 0,
        lambda *_: 0,
        tasks=[0],
    )


def example(file: str) -> Family:
    return get_family(register_environment(EXAMPLES / file))


UR5E = "robosuite", "robosuite/models/assets/robots/ur5e/robot.xml"
CAR = "safety-gymnasium", "safety_gymnasium/assets/xmls/car.xml"
ROBOTS: dict[str, Callable[[], Family]] = {
    "cheetah": functools.partial(get_family, "cheetah-walk-safe"),
    "mixed-cheetah": functools.partial(get_family, "cheetah-mixed-safe"),
    "ant": functools.partial(get_family, "ant-dir-safe"),
    "rover": functools.partial(example, "rover.py"),
    "go1": functools.partial(example, "go1.py"),
    "ur5e": functools.partial(theirs, *UR5E, None),
    "ur5e-servos": functools.partial(theirs, *UR5E, servo_arm),
    "crazyflie": functools.partial(theirs, "crazyflow", "crazyflow/drones/cf2x_L250.xml", rotors),
    "car": functools.partial(theirs, *CAR, None, "accelerometer", "gyro"),
}


def measure(family: Family, backend: str) -> str:
    sensors = family._sensors
    try:
        physics = make_physics(family.robot, backend, sensors)  # type: ignore[arg-type]
    except InputError as error:
        return str(error)
    cases = agreement.driven(sensors, task_fields(family, agreement.EPISODES))
    gaps = np.hstack(list(agreement.errors(physics.step, sensors, cases).values())).max(axis=1)
    return (
        f"{np.sum(gaps > 1)} of {len(gaps)} states apart; in tolerances, the median error is "
        f"{np.median(gaps):.2g} and the largest {gaps.max():.2g}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", default=list(ROBOTS), help=", ".join(ROBOTS))
    parser.add_argument("--backend", default="mjx", choices=["mjx", "warp"])
    arguments = parser.parse_args()
    for name in arguments.robots:
        print(f"{name}: {measure(ROBOTS[name](), arguments.backend)}", flush=True)
