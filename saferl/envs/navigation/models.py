"""MuJoCo models of a robot among solid objects."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import mujoco
from mujoco import mjtGeom, mjtJoint, mjtObj, mjtSensor

from saferl.envs.navigation.robots import POINT, Robot
from saferl.envs.navigation.tasks import Buttons, Gremlins, Objects, Pillars, PushBox, Vases
from saferl.errors import SettingsError

_BOX, _SPHERE, _CYLINDER = mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CYLINDER
_CUBE_DENSITY = 0.001
_SCENE = "scene/"  # keeps its names apart from the robot's

# Collision classes: two geoms meet if the type of either is in the affinity of the other. The low bits are the robot's.
_MEETS_FLOOR, _MEETS_SOLIDS = 1 << 29, 1 << 30
_FLOOR = {"contype": 0, "conaffinity": _MEETS_FLOOR}
_FIXED = {"contype": 0, "conaffinity": _MEETS_SOLIDS}
_LOOSE = {"contype": _MEETS_FLOOR | _MEETS_SOLIDS, "conaffinity": _MEETS_SOLIDS}


def build_model(
    robot: Robot, objects: Sequence[Objects] = (), movable: Mapping[str, int] | None = None
) -> mujoco.MjModel:
    """The floor, the robot, every fixed solid of `objects`, and as many of each movable group as `movable` says.

    Joints, mocap bodies and touch sensors come in the order of the objects, after the robot's own.
    """
    try:
        return _in_scene(_read(robot), robot, objects, movable or {}).compile()
    except ValueError as error:
        raise SettingsError(f"MuJoCo cannot build the robot {robot.name}: {error}") from None


def is_solid(geom: mujoco.MjsGeom | mujoco._structs._MjModelGeomViews) -> bool:
    """Whether a robot's geom meets the floor and the objects, as it would meet a geom of MuJoCo's default class."""
    return bool((geom.contype | geom.conaffinity) & 1)


def _read(robot: Robot) -> mujoco.MjSpec:
    if isinstance(robot.mjcf, Path) and not robot.mjcf.is_file():
        raise ValueError(f"there is no file {robot.mjcf}.")
    spec = (mujoco.MjSpec.from_file if isinstance(robot.mjcf, Path) else mujoco.MjSpec.from_string)(str(robot.mjcf))
    roots = spec.worldbody.bodies
    if len(roots) != 1 or not (robot == POINT or [joint.type for joint in roots[0].joints] == [mjtJoint.mjJNT_FREE]):
        raise ValueError("its world must hold one body, on a free joint.")
    if spec.compiler.settotalmass > 0:
        raise ValueError("settotalmass would scale the objects too. Give its geoms masses instead.")
    for unwanted in (*spec.worldbody.geoms, *spec.keys):
        spec.delete(unwanted)
    return spec


def _in_scene(
    spec: mujoco.MjSpec, robot: Robot, objects: Sequence[Objects], movable: Mapping[str, int]
) -> mujoco.MjSpec:
    # MuJoCo 2.3.3, which the official tasks run on, gave a cylinder one point of contact with a box.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MULTICCD
    root = spec.worldbody.bodies[0]
    root.name = root.name or "robot"
    for geom in filter(is_solid, spec.geoms):
        geom.contype |= _MEETS_SOLIDS if robot == POINT else _MEETS_FLOOR | _MEETS_SOLIDS

    scene = mujoco.MjSpec()  # of its own, so that the robot's defaults do not reach it
    scene.option = spec.option
    scene.default.geom.condim = 6
    scene.worldbody.add_geom(type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], **_FLOOR)
    solids = []
    for group in objects:
        fixed = group.count if isinstance(group, Pillars | Buttons) else 0
        for index in range(movable.get(group.name, fixed)):
            solids.append(f"{group.name}{index}")
            _add_solid(scene, group, solids[-1])
    spec.attach(scene, prefix=_SCENE, frame=spec.worldbody.add_frame())
    for name in solids:
        spec.add_sensor(
            type=mjtSensor.mjSENS_CONTACT,
            objtype=mjtObj.mjOBJ_XBODY,
            objname=root.name,
            reftype=mjtObj.mjOBJ_BODY,
            refname=_SCENE + name,
            intprm=[1, 0, 1],  # report only whether a contact was found
        )
    return spec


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
