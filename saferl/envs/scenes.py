"""Pictures of the built-in tasks, drawn without OpenGL: navigation from above, and the runners from the side."""

import math
from collections.abc import Callable
from itertools import product

import mujoco
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from saferl.envs.adapters.layers import Layer
from saferl.envs.navigation import records
from saferl.envs.navigation.engine import NavigationEnv
from saferl.envs.navigation.geometry import level_axis
from saferl.envs.navigation.models import is_solid
from saferl.envs.velocity.engine import VelocityEnv

SIDE = 480
_FINER = 2  # drawn this much larger and then reduced, for smooth edges
_FLOOR, _ROBOT, _DARK = "#f4f1ea", "#c2185b", "#263238"
_COLOURS = dict(
    zip(
        records.KINDS,
        ("#7bd389", "#e2eedf", "#a9b8f5", "#6f74c9", "#f5a33c", "#4fd1d9", "#f2d33c", "#9550d6"),
        strict=True,
    )
)
_SQUARE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
_CUBE = np.array(list(product((-1, 1), repeat=3)))
_PRISM = np.array([(math.cos(turn), math.sin(turn), end) for turn in np.arange(16) * math.pi / 8 for end in (-1, 1)])


class _Canvas:
    """Places are complex numbers, in metres."""

    def __init__(self, centre: complex, reach: float) -> None:
        self._image = Image.new("RGB", (_FINER * SIDE,) * 2, _FLOOR)
        self._draw, self._centre, self._scale = ImageDraw.Draw(self._image), centre, _FINER * SIDE / 2 / reach

    def _pixel(self, place: complex) -> tuple[float, float]:
        offset = (place - self._centre) * self._scale
        return _FINER * SIDE / 2 + offset.real, _FINER * SIDE / 2 - offset.imag

    def disc(self, place: complex, radius: float, colour: str) -> None:
        self._draw.circle(self._pixel(place), radius * self._scale, colour)

    def polygon(self, corners: np.ndarray, colour: str) -> None:
        self._draw.polygon([self._pixel(corner) for corner in corners], colour)

    def line(self, start: complex, end: complex, radius: float, colour: str) -> None:
        self._draw.line([self._pixel(start), self._pixel(end)], colour, max(round(2 * radius * self._scale), 1))
        for place in (start, end):
            self.disc(place, radius, colour)

    def picture(self) -> Image.Image:
        return self._image.reduce(_FINER)


def from_above(env: NavigationEnv) -> Image.Image:
    task, (world, items, shapes) = env.task, env.world(0)
    robot = complex(*world["position"][:2])
    reach = max(task.extent, shapes["size"].max()) + 0.6
    # The view follows a robot that would leave it.
    canvas = _Canvas(robot - complex(*np.clip([robot.real, robot.imag], 0.3 - reach, reach - 0.3)), reach)
    for index in np.argsort(shapes["kind"] - 2 * (shapes["kind"] == records.CIRCLE), kind="stable"):
        kind, size, pose = shapes[index]["kind"], shapes[index]["size"], items[index]["pose"]
        place, colour = complex(*pose[:2]), _COLOURS[records.KINDS[kind]]
        if kind < records.VASE:
            canvas.disc(place, 0.2 if kind == records.GOAL and task.objective == "button" else size, colour)
            continue
        corners = size * _SQUARE * np.sign(complex(*level_axis(pose)))
        for centre, part in ((0, 1.0), *((corner, 0.5) for corner in corners if kind == records.BOX)):
            canvas.polygon(place + centre + part * corners, colour)
    for distance, across in ((task.walls.x, 1), (task.walls.y, 1j)) if task.walls else ():
        for side in (distance, -distance) if math.isfinite(distance) else ():
            canvas.line((side - 9j) * across, (side + 9j) * across, 0.01, _DARK)
    _draw_robot(canvas, env.physics.anatomy.model, world["qpos"])
    return canvas.picture()


def _draw_robot(canvas: _Canvas, model: mujoco.MjModel, qpos: np.ndarray) -> None:
    """Its solid geoms in their own colours, from the lowest up."""
    data = mujoco.MjData(model)
    data.qpos = qpos[: model.nq]
    mujoco.mj_kinematics(model, data)
    for geom in np.argsort(data.geom_xpos[:, 2], kind="stable"):
        if not (model.geom_bodyid[geom] and is_solid(model.geom(geom))):
            continue
        axes, place = [1, 1j, 0] @ data.geom_xmat[geom].reshape(3, 3), complex(*data.geom_xpos[geom, :2])
        colour = "#" + bytes(np.uint8(255 * model.geom_rgba[geom, :3])).hex()
        kind, (radius, half_length, _) = mujoco.mjtGeom(model.geom_type[geom]), model.geom_size[geom]
        if kind in (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE):
            half = half_length * axes[2] * (kind == mujoco.mjtGeom.mjGEOM_CAPSULE)
            canvas.line(place - half, place + half, radius, colour)
            continue
        outline = _PRISM if kind == mujoco.mjtGeom.mjGEOM_CYLINDER else _CUBE
        corners = place + (model.geom_aabb[geom, :3] + model.geom_aabb[geom, 3:] * outline) @ axes
        canvas.polygon(corners[ConvexHull(np.column_stack([corners.real, corners.imag])).vertices], colour)


def from_the_side(env: VelocityEnv) -> Image.Image:
    model, data = env.pose(0)
    is_swimmer = "Swimmer" in env.name  # it lies flat, so it is seen from above
    seen, depth = ([0, 1], 2) if is_swimmer else ([0, 2], 1)
    centre = complex(data.subtree_com[1, 0], data.subtree_com[1, 1] if is_swimmer else 0.9)
    canvas = _Canvas(centre, 2.5 if is_swimmer else 1.5)
    canvas.line(centre.real - 9, centre.real + 9, 0.006, _DARK)
    for metre in range(math.floor(centre.real) - 3, math.floor(centre.real) + 4):
        canvas.line(metre, metre - 0.08 - 0.12j, 0.006, _DARK)
    for geom in np.argsort(-data.geom_xpos[:, depth], kind="stable"):
        if model.geom_bodyid[geom]:
            is_capsule = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CAPSULE
            half = is_capsule * model.geom_size[geom, 1] * complex(*data.geom_xmat[geom].reshape(3, 3)[seen, 2])
            middle, radius = complex(*data.geom_xpos[geom, seen]), model.geom_size[geom, 0]
            canvas.line(middle - half, middle + half, radius + 0.006, _DARK)
            canvas.line(middle - half, middle + half, radius, _ROBOT)
    return canvas.picture()


def painter(env: object) -> tuple[Callable[[], Image.Image], float] | None:
    """What draws the first copy of a built-in task, and its steps a second."""
    if isinstance(env, Layer):
        return painter(env.env)
    if isinstance(env, NavigationEnv):
        return lambda: from_above(env), 1 / env.step_seconds
    if isinstance(env, VelocityEnv):
        return lambda: from_the_side(env), 1 / env.step_seconds
    return None
