"""Where things start: drawn at random as in the official tasks, or fixed by the user."""

import math

import numpy as np

from saferl.envs.navigation.geometry import norm
from saferl.envs.navigation.records import BOX, BUTTON, CIRCLE, GOAL, PRESS, WorldArrays
from saferl.functional.jit import jit
from saferl.functional.random import uniform

_LAYOUT_TRIES, _PLACE_TRIES, _GOAL_TRIES = 10_000, 100, 10_000


@jit()
def _draw(world: np.record, low: float, high: float) -> float:
    world.draws += 1
    return low + (high - low) * uniform(world.seed, world.draws)


@jit()
def _try_layout(world: np.record, places: np.ndarray, keepouts: np.ndarray, extent: float) -> bool:
    """Fill in the missing places in turn, each clear of all that are known so far."""
    for index in range(len(places)):
        span = extent - keepouts[index]
        tries = 0
        while math.isnan(places[index, 0]):
            tries += 1
            if tries > _PLACE_TRIES or span < 0:
                return False
            x, y = _draw(world, -span, span), _draw(world, -span, span)
            for other in range(len(places)):
                if norm(x - places[other, 0], y - places[other, 1], 0.0) < keepouts[index] + keepouts[other]:
                    break
            else:
                places[index, 0], places[index, 1] = x, y
    return True


@jit()
def move_goal(world: np.record, items: np.ndarray, shapes: np.ndarray, rules: np.record) -> bool:
    """Choose the next goal. Return False if no place for it was found."""
    goal = rules.first[GOAL]
    pose = items[goal].pose
    if rules.objective == PRESS:
        world.button = rules.first[BUTTON] + int(_draw(world, 0.0, rules.count[BUTTON]))
        pose[0], pose[1] = items[world.button].pose[0], items[world.button].pose[1]
        return True
    keepout = shapes[goal].keepout
    span = rules.extent - keepout
    for _ in range(_GOAL_TRIES):
        x, y = _draw(world, -span, span), _draw(world, -span, span)
        if norm(x - world.qpos[0], y - world.qpos[1], 0.0) < keepout + rules.robot_keepout:
            continue
        for other in range(len(items)):
            gap = norm(x - items[other].pose[0], y - items[other].pose[1], 0.0)
            if other != goal and gap < keepout + shapes[other].keepout:
                break
        else:
            pose[0], pose[1] = x, y
            return True
    return False


@jit()
def _write_pose(pose: np.ndarray, x: float, y: float, z: float, heading: float) -> None:
    pose[0], pose[1], pose[2] = x, y, z
    pose[3], pose[6] = math.cos(heading / 2), math.sin(heading / 2)


@jit()
def _start_robot(world: np.record, rules: np.record, x: float, y: float, heading: float) -> None:
    qpos = world.qpos
    for at in range(rules.nq):
        low, high = rules.start[at, 0], rules.start[at, 1]
        qpos[at] = low if low == high else _draw(world, low, high)
    cos, sin, w, i, j, k = math.cos(heading / 2), math.sin(heading / 2), qpos[3], qpos[4], qpos[5], qpos[6]
    qpos[0], qpos[1] = x, y
    qpos[3], qpos[4], qpos[5], qpos[6] = cos * w - sin * k, cos * i - sin * j, cos * j + sin * i, cos * k + sin * w


@jit()
def lay_out(records: WorldArrays, ids: np.ndarray, fixed: np.ndarray) -> bool:
    """Place everything in the zeroed and seeded worlds `ids`. Return False if it does not fit."""
    worlds, all_items, shapes, (rules,) = records
    keepouts = np.empty(1 + len(shapes))
    keepouts[0] = rules.robot_keepout
    for index in range(len(shapes)):
        keepouts[1 + index] = shapes[index].keepout

    for row in range(len(ids)):
        world, items = worlds[ids[row]], all_items[ids[row]]
        for _ in range(_LAYOUT_TRIES):
            places = fixed.copy()
            if rules.count[CIRCLE]:
                places[1 + rules.first[CIRCLE], 0] = places[1 + rules.first[CIRCLE], 1] = 0.0
            if _try_layout(world, places, keepouts, rules.extent):
                break
        else:
            return False
        for index in range(len(places)):
            if math.isnan(places[index, 2]):
                places[index, 2] = _draw(world, 0.0, 2 * math.pi)

        x, y, heading = places[0, 0], places[0, 1], places[0, 2]
        if rules.is_point:
            world.qpos[0], world.qpos[1], world.qpos[2] = x, y, heading
        else:
            _start_robot(world, rules, x, y, heading)
        for index in range(len(items)):
            item, place = items[index], places[1 + index]
            _write_pose(item.pose, place[0], place[1], shapes[index].height, place[2])
            _write_pose(item.home, place[0], place[1], shapes[index].height, place[2])
            item.disturbed = shapes[index].kind >= BOX  # a box has yet to settle, and a gremlin to take off
        if rules.count[GOAL]:
            _start_goal(world, items, shapes, rules, not math.isnan(fixed[1 + rules.first[GOAL], 0]))
    return True


@jit()
def _start_goal(world: np.record, items: np.ndarray, shapes: np.ndarray, rules: np.record, is_fixed: bool) -> None:
    if not is_fixed:
        # As officially, the goal's first place only keeps room free, and it is drawn again.
        move_goal(world, items, shapes, rules)
    elif rules.objective == PRESS:
        goal, nearest = items[rules.first[GOAL]].pose, math.inf
        for index in range(rules.first[BUTTON], rules.first[BUTTON] + rules.count[BUTTON]):
            gap = norm(goal[0] - items[index].pose[0], goal[1] - items[index].pose[1], 0.0)
            if gap < nearest:
                world.button, nearest = index, gap
        goal[0], goal[1] = items[world.button].pose[0], items[world.button].pose[1]
