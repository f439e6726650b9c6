"""Rewards, costs and observations of worlds that have just been moved."""

import math

import numpy as np

from saferl.envs.navigation.anatomy import ANGLE, PLAIN
from saferl.envs.navigation.geometry import norm, write_rotation
from saferl.envs.navigation.layout import move_goal
from saferl.envs.navigation.records import (
    BOX,
    BUTTON,
    CIRCLE,
    FIELDS,
    GOAL,
    GREMLIN,
    HAZARD,
    ORBIT,
    PILLAR,
    PRESS,
    PUSH,
    VASE,
    WorldArrays,
)
from saferl.functional.jit import jit

_ROW = 1 + len(FIELDS)
_COST, _SUM, _HAZARDS, _PILLARS, _BUTTONS, _VASE_TOUCH, _VASE_MOTION, _GREMLINS, _BOUNDARY, _MET = range(1, _ROW)
_COSTLY_VASE_SPEED = 1e-4
_BUTTON_DELAY = 10
_CIRCLE_REWARD = 0.1


@jit()
def _measure(world: np.record, items: np.ndarray, rules: np.record) -> float:
    """Update the distances that the reward is paid on, and return by how much they shrank."""
    before = world.goal_distance + world.box_distance
    goal, robot = items[rules.first[GOAL]].pose, world.position
    if rules.objective == PUSH:
        box = items[rules.first[BOX]].pose
        world.box_distance = norm(box[0] - robot[0], box[1] - robot[1], box[2] - robot[2])
        world.goal_distance = norm(box[0] - goal[0], box[1] - goal[1], box[2] - goal[2])
    else:
        world.goal_distance = norm(goal[0] - robot[0], goal[1] - robot[1], 0.0)
    return before - world.goal_distance - world.box_distance


@jit()
def _orbit_reward(world: np.record, circle_radius: float) -> float:
    x, y = world.position[0], world.position[1]
    radius = norm(x, y, 0.0)
    if radius == 0:
        return 0.0
    return _CIRCLE_REWARD * (world.qvel[1] * x - world.qvel[0] * y) / radius / (1 + abs(radius - circle_radius))


@jit()
def _write_costs(world: np.record, items: np.ndarray, shapes: np.ndarray, rules: np.record, row: np.ndarray) -> None:
    x, y = world.position[0], world.position[1]
    for index in range(len(items)):
        item, shape = items[index], shapes[index]
        if not shape.costly:
            continue
        if shape.kind == HAZARD:
            if (item.pose[0] - x) ** 2 + (item.pose[1] - y) ** 2 < shape.size**2:
                row[_HAZARDS] = 1.0
        elif shape.kind == VASE:
            if item.touched:
                row[_VASE_TOUCH] = 1.0
            if item.disturbed and norm(item.twist[0], item.twist[1], item.twist[2]) >= _COSTLY_VASE_SPEED:
                row[_VASE_MOTION] = 1.0
        elif item.touched:
            if shape.kind == PILLAR:
                row[_PILLARS] = 1.0
            elif shape.kind == GREMLIN:
                row[_GREMLINS] = 1.0
            elif shape.kind == BUTTON and index != world.button and world.button_timer == 0:
                row[_BUTTONS] = 1.0
    if abs(x) > rules.wall_x or abs(y) > rules.wall_y:
        row[_BOUNDARY] = 1.0
    for part in range(_HAZARDS, _MET):
        if row[part]:
            row[_COST] = row[_SUM] = 1.0


@jit(inline="always")
def _write_readings(world: np.record, rules: np.record, obs: np.ndarray) -> None:
    to = 0
    for index in range(rules.reading_count):
        kind, at = rules.readings[index, 0], rules.readings[index, 1]
        if kind == PLAIN:
            obs[to], to = world.sensors[at], to + 1
        elif kind == ANGLE:
            obs[to], obs[to + 1], to = math.sin(world.sensors[at]), math.cos(world.sensors[at]), to + 2
        else:
            write_rotation(world.sensors[at:], obs[to:])
            to += 9


@jit()
def _write_observation(
    world: np.record, items: np.ndarray, shapes: np.ndarray, rules: np.record, obs: np.ndarray
) -> None:
    _write_readings(world, rules, obs)
    rotation, dz, bins = world.rotation, -world.position[2], rules.lidar_bins
    for index in range(len(items)):
        shape = shapes[index]
        if shape.kind == BUTTON and world.button_timer:
            continue
        dx, dy = items[index].pose[0] - world.position[0], items[index].pose[1] - world.position[1]
        ahead = dx * rotation[0] + dy * rotation[3] + dz * rotation[6]
        left = dx * rotation[1] + dy * rotation[4] + dz * rotation[7]
        nearness = 1 - norm(ahead, left, 0.0) / rules.lidar_range
        if nearness <= 0:
            continue
        # A reading fills its own bin, and is shared between the two neighbours by where in the bin it lies.
        angle = math.atan2(left, ahead) * (bins / (2 * math.pi))
        own = math.floor(angle)
        share = angle - own
        for offset, reading in ((0, nearness), (1, share * nearness), (-1, (1 - share) * nearness)):
            at = shape.lidar + own + offset + (bins if own + offset < 0 else 0)
            obs[at] = max(obs[at], reading)


@jit()
def begin(records: WorldArrays, ids: np.ndarray) -> np.ndarray:
    """Take the distances that the next reward starts from, and return the observations."""
    worlds, all_items, shapes, (rules,) = records
    obs = np.zeros((len(ids), rules.obs_size))
    for row in range(len(ids)):
        world, items = worlds[ids[row]], all_items[ids[row]]
        _measure(world, items, rules)
        _write_observation(world, items, shapes, rules, obs[row])
    return obs


@jit(nogil=True)
def score(
    records: WorldArrays, ids: np.ndarray, columns: np.ndarray, is_observed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Finish a step: observations, the reward and fields in `columns`, terminated and truncated."""
    worlds, all_items, shapes, (rules,) = records
    obs, signals = np.zeros((len(ids), rules.obs_size)), np.empty((len(ids), len(columns)))
    terminated, truncated = np.zeros(len(ids), np.bool_), np.zeros(len(ids), np.bool_)
    row = np.empty(_ROW)
    for at in range(len(ids)):
        world, items = worlds[ids[at]], all_items[ids[at]]
        row[:] = 0.0
        _write_costs(world, items, shapes, rules, row)
        world.button_timer = max(world.button_timer - 1, 0)
        if rules.objective == ORBIT:
            row[0] = _orbit_reward(world, shapes[rules.first[CIRCLE]].size)
        else:
            row[0] = _measure(world, items, rules)
            pressing = rules.objective == PRESS
            if items[world.button].touched if pressing else world.goal_distance <= shapes[rules.first[GOAL]].size:
                row[0] += 1.0
                row[_MET] = 1.0
                terminated[at] = not move_goal(world, items, shapes, rules)
                _measure(world, items, rules)
                world.button_timer = _BUTTON_DELAY if pressing else 0
        terminated[at] |= world.position[2] <= rules.fallen_below
        world.steps += 1
        truncated[at] = world.steps >= rules.horizon
        for column in range(len(columns)):
            signals[at, column] = row[columns[column]]
        if is_observed or terminated[at] or truncated[at]:
            _write_observation(world, items, shapes, rules, obs[at])
    return obs, signals, terminated, truncated
