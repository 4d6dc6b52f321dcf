"""Which of a model's geoms could ever touch."""

import mujoco
import numpy as np

_Joint = mujoco.mjtJoint


def allowed_pairs(model: mujoco.MjModel) -> list[list[int]]:
    """The pairs of geoms that the model lists, or that pass the engine's contact filters."""
    body = model.geom_bodyid
    weld = model.body_weldid[body]
    may = (model.geom_contype[:, None] & model.geom_conaffinity != 0) & (weld[:, None] != weld)
    signature = (np.minimum(body[:, None], body) << 16) + np.maximum(body[:, None], body)
    may &= ~np.isin(signature, model.exclude_signature)
    if not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT):
        is_parent = (model.body_weldid[model.body_parentid[weld]][:, None] == weld) & (weld != 0)
        may &= ~(is_parent | is_parent.T)
    may[model.pair_geom1, model.pair_geom2] = True
    return np.argwhere(np.triu(may | may.T)).tolist()


def can_meet(model: mujoco.MjModel, first: int, second: int) -> bool:
    """False only if no angles of their joints bring them together, as with a car's wheels."""
    balls = [_swept(model, geom) for geom in (first, second)]
    fork = max(balls[0].keys() & balls[1].keys())
    (centre, radius), (other, other_radius) = (each[fork] for each in balls)
    listed = (model.pair_margin + model.pair_gap).max(initial=0)
    return bool(np.linalg.norm(centre - other) <= radius + other_radius + listed)


def _swept(model: mujoco.MjModel, geom: int) -> dict[int, tuple[np.ndarray, float]]:
    """For each body that carries the geom, a ball in that body's frame which always holds it."""
    centre = model.geom_pos[geom]
    radius = (model.geom_rbound[geom] or np.inf) + model.geom_margin[geom] + model.geom_gap[geom]
    body = model.geom_bodyid[geom]
    balls = {body: (centre, radius)}
    while body:
        for joint in np.flatnonzero(model.jnt_bodyid == body)[::-1]:
            pivot = model.jnt_pos[joint]
            if model.jnt_type[joint] == _Joint.mjJNT_HINGE:
                pivot = pivot + (centre - pivot) @ model.jnt_axis[joint] * model.jnt_axis[joint]
            elif model.jnt_type[joint] != _Joint.mjJNT_BALL:
                radius = np.inf
            centre, radius = pivot, radius + np.linalg.norm(centre - pivot)
        turned = np.zeros(3)
        mujoco.mju_rotVecQuat(turned, centre, model.body_quat[body])
        centre, body = model.body_pos[body] + turned, model.body_parentid[body]
        balls[body] = centre, radius
    return balls
