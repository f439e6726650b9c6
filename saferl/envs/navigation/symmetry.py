"""The mirror image of a navigation task, from its robot's description."""

import math

import mujoco
import numpy as np
from mujoco import mjtSensor

from saferl.envs.mirror import Mirror, Reflection
from saferl.envs.navigation.anatomy import READING_SIZES, Anatomy
from saferl.envs.navigation.robots import Robot
from saferl.envs.navigation.tasks import NavigationTask
from saferl.errors import SettingsError, suggest

# The world is mirrored in x, which leaves the magnetic field as it is.
_WORLD = np.array([-1, 1, 1])


def mirror_of(task: NavigationTask, anatomy: Anatomy) -> Mirror | None:
    """None for a robot that names no mirror image, a circle to be run one way, or a scene that is pinned."""
    robot, bins = task.described_robot, task.lidar_bins
    quarters = round(robot.heading / (math.pi / 2))
    if robot.mirror is None or task.objective == "circle" or task.layout or quarters * bins % 2:
        return None
    if not math.isclose(robot.heading, quarters * math.pi / 2):
        raise SettingsError(f"Robot {robot.name}: with a mirror, its heading must be along its x or its y axis.")
    model, flip = anatomy.model, np.array([-1, 1, 1] if quarters % 2 else [1, -1, 1])
    known = [model.joint(at).name for at in range(model.njnt)] + [model.site(at).name for at in range(model.nsite)]
    for name in {*robot.mirror, *(image.removeprefix("-") for image in robot.mirror.values())} - {*known}:
        raise SettingsError(
            f"Robot {robot.name}: mirror names {name!r}, which is no joint or site.{suggest(name, known)}"
        )

    starts = np.cumsum([0, *(sum(READING_SIZES[kind] for kind, _ in sensor) for sensor in anatomy.readings)])
    sensors = [
        (model.sensor_type[at], _name(model, model.sensor_objtype[at], model.sensor_objid[at]))
        for at in range(model.nsensor)
    ]
    sources: list[int] = []
    signs: list[float] = []
    for (kind, _), (other, sign) in zip(sensors, _partners(robot, sensors), strict=True):
        sources += range(starts[other], starts[other + 1])
        signs += list(_signs(robot, mjtSensor(kind), sign, flip))
    for start in range(anatomy.observed, anatomy.observed + bins * len(task.lidars), bins):
        sources += list(start + (quarters * bins // 2 - 1 - np.arange(bins)) % bins)
        signs += [1] * bins

    objects = {mujoco.mjtTrn.mjTRN_JOINT: mujoco.mjtObj.mjOBJ_JOINT, mujoco.mjtTrn.mjTRN_SITE: mujoco.mjtObj.mjOBJ_SITE}
    transmissions = zip(map(mujoco.mjtTrn, model.actuator_trntype), model.actuator_trnid[:, 0], strict=True)
    actuators = [(0, _name(model, objects.get(kind, mujoco.mjtObj.mjOBJ_TENDON), at)) for kind, at in transmissions]
    return Mirror(Reflection(np.array(sources), np.array(signs)), Reflection(*np.array(_partners(robot, actuators)).T))


def _name(model: mujoco.MjModel, kind: int, index: int) -> str:
    return mujoco.mj_id2name(model, kind, index) or ""


def _partners(robot: Robot, parts: list[tuple[int, str]]) -> list[tuple[int, int]]:
    """For sensors or actuators, each a kind and what it is attached to: the index of its image, and the sign."""
    images = {}
    for name, image in (robot.mirror or {}).items():
        other, sign = image.removeprefix("-"), -1 if image.startswith("-") else 1
        images[name], images[other] = (other, sign), (name, sign)
    partners = []
    for index, (kind, name) in enumerate(parts):
        other, sign = images.get(name, (name, 1))
        if (kind, other) not in parts:
            raise SettingsError(
                f"Robot {robot.name}: {name!r} has a sensor or actuator that its image {other!r} lacks."
            )
        partners.append((index if other == name else parts.index((kind, other)), sign))
    return partners


def _signs(robot: Robot, kind: mjtSensor, sign: int, flip: np.ndarray) -> np.ndarray:
    """Of a sensor's readings. A rotation's axis is mirrored the opposite way to a direction."""
    signs = {
        mjtSensor.mjSENS_ACCELEROMETER: flip,
        mjtSensor.mjSENS_VELOCIMETER: flip,
        mjtSensor.mjSENS_MAGNETOMETER: flip,
        mjtSensor.mjSENS_GYRO: -flip,
        mjtSensor.mjSENS_BALLANGVEL: -flip,
        mjtSensor.mjSENS_BALLQUAT: np.outer(flip, flip).ravel(),
        mjtSensor.mjSENS_FRAMEANGVEL: -_WORLD,
        mjtSensor.mjSENS_FRAMEPOS: [1],
        mjtSensor.mjSENS_TOUCH: [1],
        mjtSensor.mjSENS_JOINTPOS: [sign, 1],
        mjtSensor.mjSENS_JOINTVEL: [sign],
    }
    if kind not in signs:
        raise SettingsError(f"Robot {robot.name}: saferl knows no mirror image of a {kind.name}. Leave out mirror.")
    return np.array(signs[kind])
