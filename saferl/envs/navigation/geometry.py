"""Small geometric kernels."""

import math

import numpy as np

from saferl.envs.navigation.records import POINT_HEIGHT, SUBSTEPS, VASE
from saferl.functional.jit import jit

_CLEARANCE = 1e-4


@jit(inline="always")
def norm(x: float, y: float, z: float = 0.0) -> float:
    return math.sqrt(x * x + y * y + z * z)


@jit()
def write_rotation(quaternion: np.ndarray, out: np.ndarray) -> None:
    """Write a quaternion's rotation matrix to `out`, row by row."""
    w, x, y, z = quaternion[0], quaternion[1], quaternion[2], quaternion[3]
    s = 2.0 / (w * w + x * x + y * y + z * z)
    out[0], out[1], out[2] = 1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)
    out[3], out[4], out[5] = s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)
    out[6], out[7], out[8] = s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)


@jit(inline="always")
def place_point_frame(world: np.record, cos: float, sin: float) -> None:
    world.position[0], world.position[1], world.position[2] = world.qpos[0], world.qpos[1], POINT_HEIGHT
    rotation = world.rotation
    rotation[0], rotation[1], rotation[3], rotation[4], rotation[8] = cos, -sin, sin, cos, 1.0


@jit()
def place_free_frame(world: np.record) -> None:
    world.position[0], world.position[1], world.position[2] = world.qpos[0], world.qpos[1], world.qpos[2]
    write_rotation(world.qpos[3:7], world.rotation)


@jit()
def level_axis(pose: np.ndarray) -> tuple[float, float]:
    """The direction along the floor of an edge of a cube that lies on any of its faces."""
    w, x, y, z = pose[3], pose[4], pose[5], pose[6]
    if abs(x * z - w * y) < 0.25:
        return 1 - 2 * (y * y + z * z), 2 * (x * y + w * z)
    return 2 * (x * y - w * z), 1 - 2 * (x * x + z * z)


@jit(inline="always")
def distance_to_rectangle(x: float, y: float, cos: float, sin: float, half_length: float, half_width: float) -> float:
    """From the point (x, y) to a rectangle about the origin, whose length lies along the given angle."""
    along, across = abs(x * cos + y * sin), abs(y * cos - x * sin)
    return norm(max(along - half_length, 0.0), max(across - half_width, 0.0), 0.0)


@jit()
def meets_item(
    x: float, y: float, cos: float, sin: float, half_length: float, half_width: float, item: np.record,
    shape: np.record, half: float,
) -> bool:  # fmt: skip
    """Whether such a rectangle about (x, y) overlaps an item seen from above: a disc or a square of `half` width."""
    x, y = x - item.pose[0], y - item.pose[1]
    if shape.kind < VASE:
        return distance_to_rectangle(x, y, cos, sin, half_length, half_width) <= half
    edge_x, edge_y = level_axis(item.pose)
    along, across = abs(cos * edge_x + sin * edge_y), abs(cos * edge_y - sin * edge_x)
    # No edge of either separates them.
    return (
        abs(x * cos + y * sin) <= half_length + half * (along + across)
        and abs(y * cos - x * sin) <= half_width + half * (along + across)
        and abs(x * edge_x + y * edge_y) <= half + half_length * along + half_width * across
        and abs(y * edge_x - x * edge_y) <= half + half_length * across + half_width * along
    )


@jit(inline="always")
def half_width_in_a_step(item: np.record, shape: np.record, timestep: float) -> float:
    """An undisturbed item's, with room for its own motion."""
    return shape.half_width + _CLEARANCE + 2 * SUBSTEPS * timestep * norm(item.twist[0], item.twist[1], 0.0)
