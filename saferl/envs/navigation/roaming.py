"""Steps in which a robot on a free joint touches only the floor, taken in vector lanes by `saferl.envs.rigid`."""

import math

import numpy as np

from saferl.envs.navigation.anatomy import Anatomy
from saferl.envs.navigation.geometry import half_width_in_a_step, meets_item, place_free_frame
from saferl.envs.navigation.motion import DONE, follow_path
from saferl.envs.navigation.records import WorldArrays
from saferl.envs.rigid.stepping import advance, load, store
from saferl.envs.rigid.tables import Mechanism
from saferl.envs.rigid.trial import agrees_with_mujoco
from saferl.functional.jit import jit
from saferl.functional.lanes import LANES


@jit()
def _store(robot: Mechanism, lane: int, world: np.record) -> None:
    store(robot, lane, world.qpos, world.qvel, world.warmstart)
    to = 0
    for sensor in robot.sensors:
        for at in range(sensor.size):
            world.sensors[to + at] = sensor.reading[at, lane]
        to += sensor.size
    place_free_frame(world)


@jit()
def _has_touched(robot: Mechanism, lane: int, items: np.ndarray, shapes: np.ndarray) -> bool:
    """Whether the rectangle that any geom has swept overlaps an awake item."""
    setup = robot.setup[0]
    cos, sin = setup.heading[0, lane], setup.heading[1, lane]
    for index in range(len(items)):
        if items[index].awake:
            half = half_width_in_a_step(items[index], shapes[index], setup.timestep)
            for geom in robot.geoms:
                ahead, aside = (
                    (geom.most[0, lane] + geom.least[0, lane]) / 2,
                    (geom.most[1, lane] + geom.least[1, lane]) / 2,
                )
                length, width = geom.most[0, lane] - ahead, geom.most[1, lane] - aside
                x, y = ahead * cos - aside * sin, ahead * sin + aside * cos
                if geom.is_solid and meets_item(x, y, cos, sin, length, width, items[index], shapes[index], half):
                    return True
    return False


@jit(nogil=True)
def roam(
    robot: Mechanism, records: WorldArrays, gremlin_path: np.ndarray, ids: np.ndarray, casts: np.ndarray, substeps: int
) -> int:
    """Of the steps that `motion.plan` has left, take those that need no MuJoCo. Return how many are still left."""
    worlds, all_items, shapes, (rules,) = records
    setup, rows, count, left = robot.setup[0], np.empty(len(ids), np.int64), 0, len(ids)
    for row in range(len(ids)):
        rows[count] = row
        count += worlds[ids[row]].is_calm
    for first in range(0, count, LANES):
        is_watched = np.bool_(False)  # a literal would have `advance` compiled twice
        for lane in range(LANES):
            copy = ids[rows[min(first + lane, count - 1)]]  # spare lanes repeat the last
            world = worlds[copy]
            load(robot, lane, world.qpos, world.qvel, world.control)
            heading = math.atan2(world.rotation[3], world.rotation[0])
            setup.heading[0, lane], setup.heading[1, lane] = math.cos(heading), math.sin(heading)
            for item in all_items[copy]:
                is_watched |= item.awake
        advance(robot, substeps, is_watched)
        for lane in range(min(LANES, count - first)):
            row = rows[first + lane]
            world, items = worlds[ids[row]], all_items[ids[row]]
            if not (setup.is_refused[0, lane] or _has_touched(robot, lane, items, shapes)):
                _store(robot, lane, world)
                if substeps:
                    follow_path(items, rules, gremlin_path[world.steps + 1], True)
                casts[row], left = DONE, left - 1
    return left


def can_roam(anatomy: Anatomy) -> bool:
    """Whether the kernels serve a robot. With contact margins it would touch objects that it does not overlap."""
    return not anatomy.model.geom_margin.any() and agrees_with_mujoco(anatomy.model, anatomy.start.mean(1))
