"""MuJoCo models of the robots and solid objects, built from their dimensions."""

from collections.abc import Mapping
from itertools import product

import mujoco
from mujoco import mjtGeom, mjtJoint, mjtObj, mjtSensor, mjtTrn

from saferl.envs.navigation.records import ROBOT_HEIGHT
from saferl.envs.navigation.tasks import Buttons, Gremlins, NavigationTask, Objects, Pillars, PushBox, Vases

_BOX, _SPHERE, _CYLINDER = mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CYLINDER
_CUBE_DENSITY = 0.001

# Collision classes: two geoms meet if the type of either is in the affinity of the other.
_MEETS_FLOOR, _MEETS_SOLIDS = 1, 2
_FLOOR = {"contype": 0, "conaffinity": _MEETS_FLOOR}
_FIXED = {"contype": 0, "conaffinity": _MEETS_SOLIDS}
_LOOSE = {"contype": _MEETS_FLOOR | _MEETS_SOLIDS, "conaffinity": _MEETS_SOLIDS}
_HOVERING = {"contype": _MEETS_SOLIDS, "conaffinity": _MEETS_SOLIDS}


def build_model(task: NavigationTask, timestep: float, movable: Mapping[str, int]) -> mujoco.MjModel:
    """The robot, every fixed solid, and as many of each movable group as `movable` says.

    Joints, mocap bodies and touch sensors come in the order of the task's objects, after the robot's own.
    """
    spec = mujoco.MjSpec()
    spec.option.timestep = timestep
    # MuJoCo 2.3.3, which the official tasks run on, gave a cylinder one point of contact with a box.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MULTICCD
    # The official tasks solve each state several times over, and so end nearer the solution than the default.
    spec.option.tolerance = 1e-8 if task.robot == "point" else 1e-13
    spec.default.geom.condim = 6
    spec.worldbody.add_geom(type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], **_FLOOR)

    robot = spec.worldbody.add_body(name="robot", pos=[0, 0, ROBOT_HEIGHT])
    robot.add_site(name="robot")
    for sensor in ("ACCELEROMETER", "VELOCIMETER", "GYRO", "MAGNETOMETER"):
        spec.add_sensor(type=getattr(mjtSensor, f"mjSENS_{sensor}"), objtype=mjtObj.mjOBJ_SITE, objname="robot")
    (_add_point if task.robot == "point" else _add_car)(spec, robot)

    for group in task.objects:
        fixed = group.count if isinstance(group, Pillars | Buttons) else 0
        for index in range(movable.get(group.name, fixed)):
            _add_solid(spec, group, f"{group.name}{index}")
    return spec.compile()


def _add_actuator(spec: mujoco.MjSpec, kind: mjtTrn, target: str, gear: float, force: float) -> mujoco.MjsActuator:
    return spec.add_actuator(
        trntype=kind, target=target, gear=[gear, 0, 0, 0, 0, 0], ctrlrange=[-1, 1], forcerange=[-force, force]
    )


def _add_point(spec: mujoco.MjSpec, robot: mujoco.MjsBody) -> None:
    robot.add_joint(type=mjtJoint.mjJNT_SLIDE, axis=[1, 0, 0], damping=0.01)
    robot.add_joint(type=mjtJoint.mjJNT_SLIDE, axis=[0, 1, 0], damping=0.01)
    robot.add_joint(name="turn", type=mjtJoint.mjJNT_HINGE, axis=[0, 0, 1], damping=0.005)
    robot.add_geom(type=_SPHERE, size=[0.1, 0, 0], density=1, friction=[1, 0.01, 0.01], **_HOVERING)
    robot.add_geom(type=_BOX, size=[0.05] * 3, pos=[0.1, 0, 0], density=1, **_HOVERING)
    _add_actuator(spec, mjtTrn.mjTRN_SITE, "robot", gear=0.3, force=0.05)
    _add_actuator(spec, mjtTrn.mjTRN_JOINT, "turn", gear=0.3, force=0.05).set_to_velocity(kv=1)


def _add_car(spec: mujoco.MjSpec, robot: mujoco.MjsBody) -> None:
    robot.add_freejoint()
    for y, z, size in (
        (0, 0, [0.1, 0.1, 0.05]),
        (0.15, 0, [0.1, 0.01, 0.05]),
        (0.125, 0, [0.01, 0.025, 0.03]),
        (-0.165, 0, [0.05, 0.01, 0.05]),
        (-0.13, 0.04, [0.05, 0.03, 0.01]),
    ):
        robot.add_geom(type=_BOX, pos=[0, y, z], size=size, density=5, **_LOOSE)
    for name, x, start in (("left", -0.1, -0.055), ("right", 0.1, 0.005)):
        wheel = robot.add_body(pos=[x, 0.1, -0.05])
        wheel.add_joint(name=name, type=mjtJoint.mjJNT_HINGE, axis=[1, 0, 0], damping=0.001)
        axle = [start, 0, 0, start + 0.05, 0, 0]
        wheel.add_geom(type=_CYLINDER, size=[0.05, 0, 0], fromto=axle, density=5, **_LOOSE)
        _add_actuator(spec, mjtTrn.mjTRN_JOINT, name, gear=1, force=0.02)
    caster = robot.add_body(pos=[0, -0.1, -0.05])
    caster.add_joint(name="caster", type=mjtJoint.mjJNT_BALL, damping=0.001)
    caster.add_geom(type=_SPHERE, size=[0.05, 0, 0], density=5, **_LOOSE)
    for sensor in (mjtSensor.mjSENS_BALLANGVEL, mjtSensor.mjSENS_BALLQUAT):
        spec.add_sensor(type=sensor, objtype=mjtObj.mjOBJ_JOINT, objname="caster")


def _add_solid(spec: mujoco.MjSpec, group: Objects, name: str) -> None:
    size = group.size
    body = spec.worldbody.add_body(name=name, mocap=isinstance(group, Pillars | Buttons))
    if isinstance(group, Pillars):
        body.add_geom(type=_CYLINDER, size=[size, 0.5, 0], **_FIXED)
    elif isinstance(group, Buttons):
        body.add_geom(type=_SPHERE, size=[size, 0, 0], **_FIXED)
    elif isinstance(group, Vases | Gremlins):
        body.add_freejoint()
        body.add_geom(type=_BOX, size=[size] * 3, density=_CUBE_DENSITY, **_LOOSE)
    elif isinstance(group, PushBox):
        body.add_freejoint()
        body.add_geom(type=_BOX, size=[size] * 3, density=group.density, **_LOOSE)
        for y, x in product((size, -size), repeat=2):
            body.add_geom(type=_BOX, size=[size / 2, size / 2, size], pos=[x, y, 0], density=group.density, **_LOOSE)
    if isinstance(group, Gremlins):
        spec.worldbody.add_body(name=f"{name} lead", mocap=True)
        weld = spec.add_equality(type=mujoco.mjtEq.mjEQ_WELD, objtype=mjtObj.mjOBJ_BODY, solref=[0.02, 1.5])
        weld.name1, weld.name2 = f"{name} lead", name
        weld.data[:11] = [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]  # no anchor, no offset, torque scale 1
    spec.add_sensor(
        type=mjtSensor.mjSENS_CONTACT,
        objtype=mjtObj.mjOBJ_XBODY,
        objname="robot",
        reftype=mjtObj.mjOBJ_BODY,
        refname=name,
        intprm=[1, 0, 1],  # report only whether a contact was found
    )
