"""MJX, and a robot's model in its form."""

import contextlib
import io

from costa_jax.envs_mjx.robot import Robot
from costa_jax.errors import InputError

# Without the optional Warp package, the import prints to standard output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx


def put_model(robot: Robot, impl: str) -> mjx.Model:
    try:
        return mjx.put_model(robot.model, impl=impl)
    except NotImplementedError as error:
        raise InputError(
            f"MJX cannot simulate {robot.model_file} ({error}); use --backend native"
        ) from error
