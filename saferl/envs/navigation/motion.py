"""Kernels that decide what a step must simulate, and that carry state to MuJoCo and back.

An object that nothing has disturbed needs no simulation: it lies still or, if a gremlin, follows the same
path as all others. So MuJoCo gets the robot and only the *awake* objects: those that are disturbed, or
within one step's reach of the robot or of another awake object.
"""

import math

import numpy as np

from saferl.envs.navigation.geometry import norm, place_free_frame, place_point_frame
from saferl.envs.navigation.point import glide
from saferl.envs.navigation.records import BOX, GREMLIN, PILLAR, SUBSTEPS, VASE, WorldArrays
from saferl.functional.copying import copy
from saferl.functional.jit import jit

DONE = -1  # in place of a cast: the step was taken without MuJoCo
CAST_BASE = 256  # a cast counts the awake vases, boxes and gremlins, as the digits of one number

_REST_SPEED = 5e-5  # half of the speed at which a vase begins to cost
_PATH_SPEED = 1e-5
_PATH_TOLERANCE = 1e-7
_REACH_SLACK = 0.02
_HARDEST_ACCELERATION = 25.0  # of a robot. Over a long step, this covers more ground than the slack.


@jit()
def is_disturbed(item: np.record, shape: np.record, path: np.ndarray) -> bool:
    """`path` is an undisturbed gremlin's offset from home, and its velocity, at this step."""
    twist, pose, home = item.twist, item.pose, item.home
    spin = shape.size * norm(twist[3], twist[4], twist[5])
    if shape.kind == GREMLIN:
        astray = norm(pose[0] - home[0] - path[0], pose[1] - home[1] - path[1], pose[2] - home[2] - path[2])
        twisted = norm(pose[4], pose[5], pose[3] * home[6] - pose[6] * home[3])
        speed = norm(twist[0] - path[3], twist[1] - path[4], twist[2] - path[5])
        return max(astray, twisted) > _PATH_TOLERANCE or max(speed, spin) > _PATH_SPEED
    lies_flat = shape.size - 1e-3 < pose[2] < shape.size - 1e-6
    return not lies_flat or max(norm(twist[0], twist[1], twist[2]), spin) > _REST_SPEED


@jit()
def _wake_neighbours(items: np.ndarray, shapes: np.ndarray, reach: float) -> int:
    """Wake what an awake object might hit, and return the cast."""
    woke = True
    while woke:
        woke = False
        for a in range(len(items)):
            if shapes[a].kind < VASE or not items[a].awake:
                continue
            for b in range(len(items)):
                if shapes[b].kind < VASE or items[b].awake:
                    continue
                gap = norm(items[a].pose[0] - items[b].pose[0], items[a].pose[1] - items[b].pose[1], 0.0)
                if gap < shapes[a].radius + shapes[b].radius + reach:
                    items[b].awake = woke = True
    cast = 0
    for index in range(len(items)):
        if shapes[index].kind >= VASE and items[index].awake:
            cast += CAST_BASE ** (shapes[index].kind - VASE)
    return cast


@jit()
def follow_path(items: np.ndarray, rules: np.record, path: np.ndarray, awake_too: bool) -> None:
    for index in range(rules.first[GREMLIN], rules.first[GREMLIN] + rules.count[GREMLIN]):
        item = items[index]
        if awake_too or not item.awake:
            for axis in range(3):
                item.pose[axis] = item.home[axis] + path[axis]
                item.twist[axis] = path[3 + axis]


@jit()
def _disturb_blocked_gremlins(items: np.ndarray, shapes: np.ndarray, rules: np.record) -> None:
    """A gremlin with something on its circle cannot be trusted to follow it. No official layout has one."""
    for index in range(rules.first[GREMLIN], rules.first[GREMLIN] + rules.count[GREMLIN]):
        home, sweep = items[index].home, rules.gremlin_travel + math.sqrt(2) * shapes[index].size
        for other in range(len(items)):
            if PILLAR <= shapes[other].kind < GREMLIN:
                gap = norm(items[other].pose[0] - home[0], items[other].pose[1] - home[1], 0.0)
                items[index].disturbed |= gap < sweep + shapes[other].radius


@jit(nogil=True)
def plan(
    records: WorldArrays,
    gremlin_path: np.ndarray,
    ids: np.ndarray,
    actions: np.ndarray,
    substeps: int,
    casts: np.ndarray,
) -> int:
    """Take the steps that have a closed form, write the others' casts, and return how many those are."""
    worlds, all_items, shapes, (rules,) = records
    duration = SUBSTEPS * rules.timestep
    slack, left = max(_REACH_SLACK, _HARDEST_ACCELERATION * duration**2 / 2), 0
    for row in range(len(ids)):
        world, items = worlds[ids[row]], all_items[ids[row]]
        for at in range(rules.nu):
            world.control[at] = min(max(actions[row, at], rules.control_range[at, 0]), rules.control_range[at, 1])
        reach = duration * norm(world.qvel[0], world.qvel[1], 0.0) + slack

        _disturb_blocked_gremlins(items, shapes, rules)
        any_near = np.bool_(False)  # a literal would have `glide` compiled twice
        world.is_calm, fastest = True, 0.0
        for index in range(len(items)):
            item, shape = items[index], shapes[index]
            if shape.kind < PILLAR:
                continue
            speed = norm(item.twist[0], item.twist[1], 0.0)
            within = rules.robot_radius + shape.radius + reach + duration * speed
            near = (item.pose[0] - world.qpos[0]) ** 2 + (item.pose[1] - world.qpos[1]) ** 2 < within * within
            item.awake, item.touched = near or item.disturbed, False
            any_near |= near
            if item.disturbed:
                world.is_calm, fastest = False, max(fastest, speed)

        if rules.is_point and world.is_calm and glide(world, items, shapes, substeps, any_near):
            casts[row] = DONE
        else:
            # A struck object leaves at up to twice the robot's speed.
            casts[row] = _wake_neighbours(items, shapes, max(2 * reach, duration * fastest + _REACH_SLACK))
            left += 1
        if substeps and rules.count[GREMLIN]:
            follow_path(items, rules, gremlin_path[world.steps + 1], casts[row] == DONE)
    return left


@jit()
def load(records: WorldArrays, ids: np.ndarray, state: np.ndarray, offsets: np.ndarray, leads: np.ndarray) -> None:
    """Write worlds `ids` to the first rows of MuJoCo's `state`, and their mocap positions by substep."""
    worlds, all_items, shapes, (rules,) = records
    for row in range(len(ids)):
        world, items, out = worlds[ids[row]], all_items[ids[row]], state[row]
        qpos, qvel, warmstart, control, mocap_pos, mocap_quat = offsets
        copy(world.qpos, 0, out, qpos, rules.nq)
        copy(world.qvel, 0, out, qvel, rules.nv)
        copy(world.warmstart, 0, out, warmstart, rules.nv)
        copy(world.control, 0, out, control, rules.nu)
        q, v, mocap = rules.nq, rules.nv, 0
        for index in range(len(items)):
            item, shape = items[index], shapes[index]
            if shape.kind < PILLAR or (shape.kind >= VASE and not item.awake):
                continue
            if shape.kind >= VASE:
                copy(item.pose, 0, out, qpos + q, 7)
                copy(item.twist, 0, out, qvel + v, 6)
                copy(item.warmstart, 0, out, warmstart + v, 6)
                q, v = q + 7, v + 6
            if shape.kind != VASE and shape.kind != BOX:
                copy(item.home, 0, out, mocap_pos + 3 * mocap, 3)
                copy(item.home, 3, out, mocap_quat + 4 * mocap, 4)
                for substep in range(leads.shape[1]):
                    lead = leads[row, substep, 3 * mocap : 3 * mocap + 3]
                    copy(item.home, 0, lead, 0, 3)
                    if shape.kind == GREMLIN:
                        time = (world.steps * SUBSTEPS + substep) * rules.timestep
                        lead[0] += rules.gremlin_travel * math.sin(time)
                        lead[1] += rules.gremlin_travel * math.cos(time)
                        lead[2] += shape.size
                mocap += 1


@jit()
def store(
    records: WorldArrays,
    ids: np.ndarray,
    state: np.ndarray,
    offsets: np.ndarray,
    sensordata: np.ndarray,
    gremlin_path: np.ndarray,
    advanced: bool,
) -> None:
    """Read back what `load` wrote and MuJoCo has simulated."""
    worlds, all_items, shapes, (rules,) = records
    qpos, qvel, warmstart = offsets[0], offsets[1], offsets[2]
    for row in range(len(ids)):
        world, items, source, sensors = worlds[ids[row]], all_items[ids[row]], state[row], sensordata[row]
        copy(source, qpos, world.qpos, 0, rules.nq)
        copy(source, qvel, world.qvel, 0, rules.nv)
        copy(source, warmstart, world.warmstart, 0, rules.nv)
        copy(sensors, 0, world.sensors, 0, rules.nsensordata)
        if rules.is_point:
            place_point_frame(world, math.cos(world.qpos[2]), math.sin(world.qpos[2]))
        else:
            place_free_frame(world)

        q, v, touch = rules.nq, rules.nv, rules.nsensordata
        for index in range(len(items)):
            item, shape = items[index], shapes[index]
            if shape.kind < PILLAR or (shape.kind >= VASE and not item.awake):
                continue
            item.touched = sensors[touch] > 0
            touch += 1
            if shape.kind >= VASE:
                copy(source, qpos + q, item.pose, 0, 7)
                copy(source, qvel + v, item.twist, 0, 6)
                copy(source, warmstart + v, item.warmstart, 0, 6)
                q, v = q + 7, v + 6
                item.disturbed = is_disturbed(item, shape, gremlin_path[world.steps + advanced])
                if not item.disturbed and shape.kind != GREMLIN:
                    item.twist[:] = 0.0
