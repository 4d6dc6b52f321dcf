"""The parts of a MuJoCo model that MJX and Warp are known to simulate as the C engine does."""

from collections.abc import Mapping
from typing import NamedTuple

import mujoco


class Known(NamedTuple):
    """What a back end simulates. Any field or option that is not named must be at its default."""

    fields: frozenset[str]  # These may hold any value.
    choices: Mapping[str, frozenset[int]]  # These may hold members of an enum, or sums of flags.
    pairs: frozenset[tuple[str, str]] | None  # The shapes that may touch. None is all of them.


# Pictures, names, keyframes, search trees, sparsity patterns, and shapes that act through a geom.
INERT = (
    r"(cam|light|tex|mat|skin|name|names|key|numeric|text|tuple|bvh|oct|mesh|hfield|tree|B|M|D)_.*"
    r"|map[MD]2[MD]|plugin(_.*)?|.*_(user|rgba|matid|group|castshadow)"
)
ENUMS = {
    "integrator": mujoco.mjtIntegrator,
    "cone": mujoco.mjtCone,
    "jacobian": mujoco.mjtJacobian,
    "solver": mujoco.mjtSolver,
    "fricmix": mujoco.mjtFricMix,
    "solmix": mujoco.mjtSolMix,
    "disableflags": mujoco.mjtDisableBit,
    "enableflags": mujoco.mjtEnableBit,
    "jnt_type": mujoco.mjtJoint,
    "geom_type": mujoco.mjtGeom,
    "eq_type": mujoco.mjtEq,
    "tendon_type": mujoco.mjtTendon,
    "tendon_tensionref": mujoco.mjtTendonRef,
    "wrap_type": mujoco.mjtWrap,
    "actuator_trntype": mujoco.mjtTrn,
    "actuator_dyntype": mujoco.mjtDyn,
    "actuator_gaintype": mujoco.mjtGain,
    "actuator_biastype": mujoco.mjtBias,
    "sensor_type": mujoco.mjtSensor,
}


def _fields(**by_part: str) -> frozenset[str]:
    return frozenset(f"{part}_{name}" for part, names in by_part.items() for name in names.split())


def _choices(**names: str) -> dict[str, frozenset[int]]:
    """A name is an enum's member without its prefix."""
    return {
        field: frozenset(
            int(member)
            for name, member in ENUMS[field].__members__.items()
            if name.partition("_")[2] in chosen.split()
        )
        for field, chosen in names.items()
    }


_OPTIONS = """timestep impratio gravity wind magnetic density viscosity iterations tolerance
    ls_iterations ls_tolerance ccd_iterations ccd_tolerance sdf_initpoints sdf_iterations
    noslip_tolerance sleep_tolerance o_margin o_solref o_solimp o_friction"""
_FIELDS = _fields(
    body="""parentid rootid weldid jntnum jntadr dofnum dofadr treeid geomnum geomadr simple
        sameframe pos quat ipos iquat mass subtreemass inertia invweight0 gravcomp margin contype
        conaffinity bvhadr bvhnum""",
    jnt="""qposadr dofadr bodyid actuatorid limited actfrclimited actgravcomp solref solimp pos axis
        stiffness range actfrcrange margin""",
    dof="""bodyid jntid parentid treeid Madr simplenum solref solimp frictionloss armature damping
        invweight0 M0 length""",
    geom="""contype conaffinity condim bodyid dataid priority sameframe solref solimp size aabb
        rbound pos quat friction margin gap""",
    site="type bodyid dataid sameframe size pos quat",
    pair="dim geom1 geom2 signature solref solreffriction solimp margin gap friction",
    exclude="signature",
    eq="obj1id obj2id objtype active0 solref solimp data",
    tendon="""adr num capadr capnum slipadr actuatorid treenum treeid limited actfrclimited width
        solref_lim solimp_lim solref_fri solimp_fri range actfrcrange margin stiffness damping
        armature frictionloss lengthspring length0 invweight0""",
    ten="J_rownnz J_rowadr J_colind",
    wrap="objid prm capstan",
    cap="tendonid",
    actuator="""ctrladr ctrlspec outadr actadr actnum trnid cranklength dynprm gainprm biasprm
        actlimited actrange history historyadr delay forcelimited forcerange ctrllimited ctrlrange
        gear acc0 length0 lengthrange""",
    sensor="datatype needstage objtype objid reftype refid intprm dim adr cutoff noise",
) | {"qpos0", "qpos_spring", *_OPTIONS.split()}
_CHOICES = _choices(
    integrator="EULER RK4 IMPLICITFAST",
    cone="PYRAMIDAL ELLIPTIC",
    jacobian="DENSE SPARSE AUTO",
    solver="CG NEWTON",
    fricmix="MAX GEOMETRIC MIN",
    solmix="AVERAGE SERIES",
    disableflags="""CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT SPRING DAMPER GRAVITY CLAMPCTRL
        WARMSTART FILTERPARENT ACTUATION REFSAFE SENSOR MIDPHASE EULERDAMP AUTORESET NATIVECCD
        ISLAND MULTICCD""",
    enableflags="",
    jnt_type="FREE BALL SLIDE HINGE",
    geom_type="PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH",
    eq_type="CONNECT WELD JOINT TENDON",
    tendon_type="FIXED SPATIAL",
    tendon_tensionref="MEAN FIRST LAST",
    wrap_type="JOINT PULLEY SITE SPHERE CYLINDER SPOOL",
    actuator_trntype="JOINT JOINTINPARENT SITE TENDON",
    actuator_dyntype="NONE INTEGRATOR FILTER FILTEREXACT MUSCLE",
    actuator_gaintype="FIXED AFFINE MUSCLE",
    actuator_biastype="NONE AFFINE MUSCLE",
    sensor_type="""TOUCH ACCELEROMETER VELOCIMETER GYRO FORCE TORQUE MAGNETOMETER RANGEFINDER
        CAMPROJECTION JOINTPOS JOINTVEL TENDONPOS TENDONVEL ACTUATORPOS ACTUATORVEL ACTUATORFRC
        JOINTACTFRC TENDONACTFRC BALLQUAT BALLANGVEL FRAMEPOS FRAMEQUAT FRAMEXAXIS FRAMEYAXIS
        FRAMEZAXIS FRAMELINVEL FRAMEANGVEL FRAMELINACC FRAMEANGACC SUBTREECOM SUBTREELINVEL
        SUBTREEANGMOM CONTACT""",
)
_WARPS_FIELDS = _fields(
    jnt="stiffnesspoly",
    dof="dampingpoly",
    geom="fluid adhesion surfacevel",
    pair="adhesion",
    tendon="stiffnesspoly dampingpoly",
    actuator="ctrlnum actearly damping dampingpoly armature",
) | {"disableactuator", "noslip_iterations"}
_WARPS_CHOICES = _choices(
    integrator="DISCRETE",
    actuator_trntype="SLIDERCRANK BODY",
    actuator_dyntype="DCMOTOR PID",
    actuator_gaintype="DCMOTOR PID",
    actuator_biastype="DCMOTOR",
    sensor_type="""JOINTLIMITPOS JOINTLIMITVEL JOINTLIMITFRC TENDONLIMITPOS TENDONLIMITVEL
        TENDONLIMITFRC INSIDESITE GEOMDIST GEOMNORMAL GEOMFROMTO E_POTENTIAL E_KINETIC TACTILE""",
)
# For other shapes, MJX finds other points of contact than the C engine.
_PAIRS = frozenset(
    [("plane", shape) for shape in ("sphere", "capsule", "ellipsoid", "cylinder", "box")]
    + [("sphere", shape) for shape in ("sphere", "capsule", "cylinder", "box")]
    + [("capsule", "capsule")]
)
KNOWN = {
    "mjx": Known(_FIELDS, _CHOICES, _PAIRS),
    "warp": Known(
        _FIELDS | _WARPS_FIELDS,
        {field: both | _WARPS_CHOICES.get(field, both) for field, both in _CHOICES.items()},
        None,
    ),
}
