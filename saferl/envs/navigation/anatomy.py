"""What the engine reads from a robot's model: its sizes, its controls, how it starts, and what it observes."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint, mjtSensor

from saferl.envs.navigation.models import build_model
from saferl.envs.navigation.robots import Robot
from saferl.errors import SettingsError, suggest

MOST_COORDINATES, MOST_CONTROLS, MOST_READINGS = 96, 64, 256

# How sensor data become observations, and how many each then gives.
PLAIN, ANGLE, ROTATION = range(3)
READING_SIZES = (1, 2, 9)

_QUATERNIONS = (mjtSensor.mjSENS_BALLQUAT, mjtSensor.mjSENS_FRAMEQUAT)
_POSITIONS = (mjtSensor.mjSENS_FRAMEPOS, mjtSensor.mjSENS_SUBTREECOM)


@dataclass(frozen=True)
class Anatomy:
    model: mujoco.MjModel  # of the robot alone on the floor
    start: np.ndarray  # [nq, 2] the range of each coordinate at the start of an episode
    readings: list[list[tuple[int, int]]]  # for each sensor, the kind of its readings and where their data start
    radius: float

    @property
    def observed(self) -> int:
        """How many numbers of the observation are its own."""
        return sum(READING_SIZES[kind] for sensor in self.readings for kind, _ in sensor)


def anatomy_of(robot: Robot) -> Anatomy:
    model = build_model(robot)
    faults = {
        "it needs an actuator, and a ctrlrange on each": not (model.nu and model.actuator_ctrllimited.all()),
        "its actuators and sensors cannot have a state of their own": model.na or model.nhistory or model.nplugin,
        f"it can have at most {MOST_COORDINATES} coordinates, {MOST_CONTROLS} actuators and {MOST_READINGS} numbers "
        "from sensors": model.nq > MOST_COORDINATES or model.nu > MOST_CONTROLS or model.nsensordata > MOST_READINGS,
    }
    for fault, is_there in faults.items():
        if is_there:
            raise SettingsError(f"Robot {robot.name}: {fault}.")
    readings = [_readings(model, sensor) for sensor in range(model.nsensor)]
    return Anatomy(model, _start(robot, model), readings, robot.radius or _radius(model))


def _readings(model: mujoco.MjModel, sensor: int) -> list[tuple[int, int]]:
    kind, at = mjtSensor(model.sensor_type[sensor]), int(model.sensor_adr[sensor])
    if kind == mjtSensor.mjSENS_JOINTPOS and model.jnt_type[model.sensor_objid[sensor]] == mjtJoint.mjJNT_HINGE:
        return [(ANGLE, at)]
    if kind in _QUATERNIONS:
        return [(ROTATION, at)]
    if kind in _POSITIONS and model.sensor_refid[sensor] < 0:  # a policy is not told where it is
        return [(PLAIN, at + 2)]
    return [(PLAIN, at + offset) for offset in range(model.sensor_dim[sensor])]


def _start(robot: Robot, model: mujoco.MjModel) -> np.ndarray:
    start = model.qpos0[:, None].repeat(2, axis=1)
    hinges = {
        model.joint(at).name: model.jnt_qposadr[at] for at in np.flatnonzero(model.jnt_type == mjtJoint.mjJNT_HINGE)
    }
    for name, ends in robot.start.items():
        if name not in hinges:
            raise SettingsError(f"Robot {robot.name}: start names {name!r}, which is no hinge.{suggest(name, hinges)}")
        if np.shape(ends) != (2,) or not np.isfinite(ends).all():
            raise SettingsError(f"Robot {robot.name}: start[{name!r}] must be two numbers; got {ends!r}.")
        start[hinges[name]] = ends
    return start


def _radius(model: mujoco.MjModel) -> float:
    """With every limb stretched out."""
    reach = np.zeros(model.nbody)
    for body in range(2, model.nbody):
        joints = np.flatnonzero(model.jnt_bodyid == body)
        slides = joints[model.jnt_type[joints] == mjtJoint.mjJNT_SLIDE]
        travel = abs(model.jnt_range[slides]).max(1).sum() + 2 * np.linalg.norm(model.jnt_pos[joints], axis=1).sum()
        reach[body] = reach[model.body_parentid[body]] + np.linalg.norm(model.body_pos[body]) + travel
    return float((reach[model.geom_bodyid] + np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound).max())
