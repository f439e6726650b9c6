"""Contacts, joint limits and coupled joints, as MuJoCo's soft constraints."""

import math

from saferl.envs.rigid.spatial import TINY, angular, at_point, cross, dot, rotate, rotate_back, unit
from saferl.envs.rigid.tables import BOX, CYLINDER, ROUND
from saferl.functional.lanes import (
    Table,
    Vector,
    absolute,
    any_lane,
    inlined,
    join,
    kernel,
    maximum,
    minimum,
    part,
    sqrt,
    where,
)

_CLEARANCE = 1e-3  # for what is checked only between substeps


@kernel()
def _engage(robot: Table, constraint: Table, distance: Vector, applies: Vector, error: Vector) -> None:
    """Set the stiffness, and the acceleration that would undo an `error` [6]. The Jacobian must be there."""
    depth = minimum(absolute(distance) * constraint.inverse_width, 1.0)
    rise = where(depth < 0.5, 2.0 * depth * depth, 1.0 - 2.0 * (1.0 - depth) * (1.0 - depth))
    impedance = constraint.least_impedance + (constraint.most_impedance - constraint.least_impedance) * rise
    constraint.stiffness = where(applies, impedance / ((1.0 - impedance) * constraint.softness), 0.0)
    velocity = 0.0 * error
    for index in range(constraint.column, constraint.column + constraint.columns):
        column = robot.columns[index]
        velocity += column.jacobian * robot.dofs[column.dof].velocity
    constraint.reference = 0.0 - constraint.damper * velocity - constraint.spring * impedance * error
    # The solver starts from the edges that pushed last time, or for a new constraint from all.
    constraint.active = where(applies, where(constraint.was_on, constraint.active, 1.0), 1.0) * constraint.has_edge
    constraint.is_on = True


@kernel()
def _touch(robot: Table, constraint: Table, point: Vector, distance: Vector, normal: Vector, tangent: Vector) -> None:
    frame = join(normal, tangent, cross(normal, tangent))
    constraint.point, constraint.frame = point, frame
    for index in range(constraint.column, constraint.column + constraint.columns):
        column = robot.columns[index]
        motion = robot.dofs[column.dof].motion
        in_frame = join(rotate_back(frame, at_point(motion, point)), rotate_back(frame, angular(motion)))
        column.jacobian = in_frame * (column.sign * constraint.friction)
    error = distance - constraint.margin
    _engage(robot, constraint, error, error < 0.0, join(error, 0.0, 0.0, 0.0, 0.0, 0.0))


@inlined
def _touch_floor(robot: Table, index: int, lowest: Vector, tangent: Vector) -> None:
    distance = lowest[2] + robot.setup[0].place[2]
    if any_lane(distance < robot.constraints[index].margin):
        point = lowest - join(0.0, 0.0, 0.5 * distance)
        _touch(robot, robot.constraints[index], point, distance, join(0.0, 0.0, 1.0), tangent)


@kernel()
def _stand_round(robot: Table, geom: Table) -> None:
    lowest, along = geom.centre - join(0.0, 0.0, geom.radius), geom.half_length * geom.axis
    if not any_lane(
        lowest[2] + robot.setup[0].place[2] < absolute(along[2]) + robot.constraints[geom.constraint].margin
    ):
        return
    tangent = join(0.0, 1.0, 0.0)
    if geom.half_length:  # a capsule's pyramid is turned along it
        level = join(part(geom.axis, 0, 2), 0.0)
        tangent = where(dot(level, level) > TINY * TINY, unit(level), join(1.0, 0.0, 0.0))
        _touch_floor(robot, geom.constraint + 1, lowest - along, tangent)
    _touch_floor(robot, geom.constraint, lowest + along, tangent)


@kernel()
def _stand_cylinder(robot: Table, geom: Table) -> None:
    """On the lowest point of each rim, and on two more of the lower rim that make a triangle with it."""
    setup, along, tangent = robot.setup[0], geom.half_length * geom.axis, join(0.0, 1.0, 0.0)
    downhill = geom.axis * geom.axis[2] - join(0.0, 0.0, 1.0)
    down = geom.radius * unit(downhill)
    lower_end = geom.centre + where(along[2] > 0.0, 0.0 - along, along)
    is_upright = (dot(downhill, downhill) < TINY) * (lower_end[2] + setup.place[2] < 0.0)
    setup.is_refused += is_upright  # rounding would decide how the triangle is turned
    _touch_floor(robot, geom.constraint, geom.centre + along + down, tangent)
    _touch_floor(robot, geom.constraint + 1, geom.centre - along + down, tangent)
    across = (math.sqrt(3) / 2) * cross(down, geom.axis)
    _touch_floor(robot, geom.constraint + 2, lower_end - 0.5 * down + across, tangent)
    _touch_floor(robot, geom.constraint + 3, lower_end - 0.5 * down - across, tangent)


@inlined
def _clamp(value: Vector, bound: float) -> Vector:
    return minimum(maximum(value, -bound), bound)


@kernel()
def _meet(robot: Table, pair: Table, first: Table, second: Table) -> None:
    """Two capsules: the geoms themselves if both are round, or else those that hold them."""
    setup, apart = robot.setup[0], second.centre - first.centre
    cosine, along_first, along_second = dot(first.axis, second.axis), dot(first.axis, apart), dot(second.axis, apart)
    skew = 1.0 - cosine * cosine
    on_first = _clamp((along_first - cosine * along_second) / maximum(skew, TINY), first.half_length)
    on_second = _clamp(cosine * on_first - along_second, second.half_length)
    on_first = _clamp(along_first + cosine * on_second, first.half_length)
    between = apart + on_second * second.axis - on_first * first.axis
    distance = sqrt(dot(between, between)) - (first.radius + second.radius)
    if pair.constraint < 0:
        setup.is_refused += distance < pair.margin + _CLEARANCE
    elif any_lane(distance < pair.margin):
        setup.is_refused += dot(between, between) < TINY  # the normal has no direction
        if first.half_length and second.half_length:  # parallel capsules touch in two points
            setup.is_refused += (distance < pair.margin) * (skew < 1e-6)
        normal = unit(between)
        point = first.centre + on_first * first.axis + (first.radius + 0.5 * distance) * normal
        other = where(absolute(normal[1]) < 0.5, join(0.0, 1.0, 0.0), join(0.0, 0.0, 1.0))
        tangent = unit(other - dot(other, normal) * normal)
        _touch(robot, robot.constraints[pair.constraint], point, distance, normal, tangent)


@kernel()
def find_constraints(robot: Table) -> None:
    setup = robot.setup[0]
    for index in range(setup.constraints):
        constraint = robot.constraints[index]
        constraint.was_on, constraint.is_on = constraint.is_on, False

    for index in range(setup.rules):
        rule = robot.rules[index]
        error = rule.factor * robot.coordinates[rule.first].value + rule.constant
        error += rule.other_factor * robot.coordinates[rule.second].value
        if not rule.is_limit:
            # Held as a friction is: of two opposite edges, one always pushes.
            _engage(robot, robot.constraints[rule.constraint], error, join(1.0), join(0.0, error, 0.0, 0.0, 0.0, 0.0))
        elif any_lane(error < 0.0):
            _engage(robot, robot.constraints[rule.constraint], error, error < 0.0, join(error, 0.0, 0.0, 0.0, 0.0, 0.0))

    for index in range(setup.geoms):
        geom = robot.geoms[index]
        link = robot.links[geom.link]
        geom.centre, geom.axis = link.origin + rotate(link.rotation, geom.offset), rotate(link.rotation, geom.direction)
        if geom.is_solid and geom.kind == ROUND:
            _stand_round(robot, geom)
        elif geom.is_solid and geom.kind == CYLINDER:
            _stand_cylinder(robot, geom)

    for index in range(setup.pairs):
        pair = robot.pairs[index]
        first, second = robot.geoms[pair.first], robot.geoms[pair.second]
        reach = first.half_length + first.radius + second.half_length + second.radius + pair.margin + _CLEARANCE
        if any_lane(dot(second.centre - first.centre, second.centre - first.centre) < reach * reach):
            _meet(robot, pair, first, second)


@inlined
def _extent(geom: Table, rotation: Vector, direction: Vector) -> Vector:
    """How far the geom reaches from its centre in a `direction`."""
    reaches = absolute(rotate_back(geom.half_edges, rotate_back(rotation, direction)))
    return reaches[0] + reaches[1] + reaches[2] + (geom.padding + _CLEARANCE)


@kernel()
def sweep(robot: Table, is_watched: bool) -> None:
    """Refuse a step in which a box may touch the floor. If it `is_watched`, note where the geoms have been."""
    setup = robot.setup[0]
    ahead, aside = join(setup.heading, 0.0), join(0.0 - setup.heading[1], setup.heading[0], 0.0)
    for index in range(setup.geoms):
        geom = robot.geoms[index]
        if not geom.is_solid:
            continue
        rotation = robot.links[geom.link].rotation
        centre = geom.centre + setup.place
        if geom.kind == BOX:
            setup.is_refused += centre[2] < _extent(geom, rotation, join(0.0, 0.0, 1.0))
        if is_watched:
            middle = join(dot(centre, ahead), dot(centre, aside))
            extent = join(_extent(geom, rotation, ahead), _extent(geom, rotation, aside))
            geom.least, geom.most = minimum(geom.least, middle - extent), maximum(geom.most, middle + extent)
