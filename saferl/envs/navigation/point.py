"""The Point robot in closed form, for steps in which it touches nothing.

It is a sphere with a cube for a nose, on two slides and a hinge. The equations are MuJoCo's own for that
model: Euler steps with implicit damping, and both actuators limited in force.
"""

import math

import numpy as np

from saferl.envs.navigation.geometry import (
    distance_to_rectangle,
    half_width_in_a_step,
    level_axis,
    meets_item,
    place_point_frame,
)
from saferl.envs.navigation.records import VASE
from saferl.functional.jit import jit

_RADIUS, _NOSE_OFFSET, _NOSE_HALF = 0.1, 0.1, 0.05
_SPHERE_MASS, _NOSE_MASS = 4 / 3 * math.pi * _RADIUS**3, (2 * _NOSE_HALF) ** 3
_MASS = _SPHERE_MASS + _NOSE_MASS
_MOMENT = _NOSE_MASS * _NOSE_OFFSET  # mass times the distance from the hinge to the centre of mass
_INERTIA = 0.4 * _SPHERE_MASS * _RADIUS**2 + _NOSE_MASS * (2 / 3 * _NOSE_HALF**2 + _NOSE_OFFSET**2)
_SLIDE_DAMPING, _TURN_DAMPING = 0.01, 0.005
_GEAR, _FORCE_LIMIT = 0.3, 0.05
_TIMESTEP = 0.002
_GRAVITY, _MAGNETIC_FIELD = 9.81, -0.5


@jit(inline="always")
def _accelerate(
    forward: float, left: float, spin: float, thrust: float, turn: float, implicit: float
) -> tuple[float, float, float]:
    """Accelerations in the robot's frame, with damping taken implicitly over `implicit` seconds."""
    mass, inertia = _MASS + implicit * _SLIDE_DAMPING, _INERTIA + implicit * _TURN_DAMPING
    push = thrust + _MOMENT * spin * spin - _SLIDE_DAMPING * forward
    drag = -_SLIDE_DAMPING * left
    torque = _GEAR * min(max(turn - _GEAR * spin, -_FORCE_LIMIT), _FORCE_LIMIT) - _TURN_DAMPING * spin
    inverse = 1.0 / (mass * inertia - _MOMENT * _MOMENT)
    return (
        push * (1.0 / mass),
        (inertia * drag - _MOMENT * torque) * inverse,
        (mass * torque - _MOMENT * drag) * inverse,
    )


@jit(inline="always")
def _turned(cos: float, sin: float, angle: float) -> tuple[float, float]:
    """The cosine and sine after a further turn. The series is exact to rounding for one substep's turn."""
    if abs(angle) > 0.05:
        by_cos, by_sin = math.cos(angle), math.sin(angle)
    else:
        q = angle * angle
        by_cos = 1 - q * (1 / 2 - q * (1 / 24 - q * (1 / 720 - q * (1 / 40320))))
        by_sin = angle * (1 - q * (1 / 6 - q * (1 / 120 - q * (1 / 5040))))
    return cos * by_cos - sin * by_sin, sin * by_cos + cos * by_sin


@jit()
def _touches(x: float, y: float, cos: float, sin: float, items: np.ndarray, shapes: np.ndarray) -> bool:
    for index in range(len(items)):
        item, shape = items[index], shapes[index]
        if not item.awake:
            continue
        half = half_width_in_a_step(item, shape, _TIMESTEP)
        dx, dy = x - item.pose[0], y - item.pose[1]
        if shape.kind >= VASE:
            edge_x, edge_y = level_axis(item.pose)
            if distance_to_rectangle(dx, dy, edge_x, edge_y, half, half) <= _RADIUS:
                return True
        elif dx * dx + dy * dy <= (_RADIUS + half) ** 2:
            return True
        if meets_item(
            x + _NOSE_OFFSET * cos, y + _NOSE_OFFSET * sin, cos, sin, _NOSE_HALF, _NOSE_HALF, item, shape, half
        ):
            return True
    return False


@jit()
def glide(world: np.record, items: np.ndarray, shapes: np.ndarray, substeps: int, any_near: bool | np.bool_) -> bool:
    """Advance the robot and read its sensors; or, if it might touch an awake item, change nothing."""
    x, y, heading = world.qpos[0], world.qpos[1], world.qpos[2]
    vx, vy, spin = world.qvel[0], world.qvel[1], world.qvel[2]
    thrust = _GEAR * min(max(world.control[0], -_FORCE_LIMIT), _FORCE_LIMIT)
    turn = world.control[1]
    cos, sin = math.cos(heading), math.sin(heading)

    for substep in range(substeps + 1):
        if any_near and _touches(x, y, cos, sin, items, shapes):
            return False
        if substep < substeps:
            ahead, aside, around = _accelerate(vx * cos + vy * sin, vy * cos - vx * sin, spin, thrust, turn, _TIMESTEP)
            vx += _TIMESTEP * (ahead * cos - aside * sin)
            vy += _TIMESTEP * (ahead * sin + aside * cos)
            spin += _TIMESTEP * around
            x, y, heading = x + _TIMESTEP * vx, y + _TIMESTEP * vy, heading + _TIMESTEP * spin
            cos, sin = _turned(cos, sin, _TIMESTEP * spin)

    world.qpos[0], world.qpos[1], world.qpos[2] = x, y, heading
    world.qvel[0], world.qvel[1], world.qvel[2] = vx, vy, spin
    place_point_frame(world, cos, sin)
    forward, left = vx * cos + vy * sin, vy * cos - vx * sin
    # The accelerometer reads a forward pass, in which damping is explicit.
    ahead, aside, _ = _accelerate(forward, left, spin, thrust, turn, 0.0)
    sensors = world.sensors
    sensors[0], sensors[1], sensors[2] = ahead, aside, _GRAVITY
    sensors[3], sensors[4], sensors[5] = forward, left, 0.0
    sensors[6], sensors[7], sensors[8] = 0.0, 0.0, spin
    sensors[9], sensors[10], sensors[11] = _MAGNETIC_FIELD * sin, _MAGNETIC_FIELD * cos, 0.0
    return True
