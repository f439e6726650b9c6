"""The records that the kernels work on, and a task's translation into them.

A *world* is one copy of a task. An *item* is one object in one world, and its *shape* is what all
worlds share about it. Records keep the kernels' argument lists, and so their call overhead, small.
"""

import math

import numpy as np

from saferl.envs.navigation.anatomy import MOST_CONTROLS, MOST_COORDINATES, MOST_READINGS, Anatomy
from saferl.envs.navigation.robots import POINT
from saferl.envs.navigation.tasks import Gremlins, NavigationTask, Walls

# Kinds of item. From PILLAR on they are solid, and from VASE on they can be moved.
KINDS = ("goal", "circle", "hazards", "pillars", "buttons", "vases", "push_box", "gremlins")
GOAL, CIRCLE, HAZARD, PILLAR, BUTTON, VASE, BOX, GREMLIN = range(len(KINDS))

OBJECTIVES = ("goal", "button", "push", "circle")
REACH, PRESS, PUSH, ORBIT = range(len(OBJECTIVES))

# What a step reports after its reward, of which each task declares some.
FIELDS = (
    "cost",
    "cost_sum",
    "cost_hazards",
    "cost_pillars",
    "cost_buttons",
    "cost_vases_contact",
    "cost_vases_velocity",
    "cost_gremlins",
    "cost_out_of_boundary",
    "goal_met",
)

SUBSTEPS = 10
POINT_HEIGHT = 0.1

WORLD = np.dtype(
    [
        ("position", "f8", 3),
        ("rotation", "f8", 9),
        ("seed", "i8"),
        ("draws", "i8"),
        ("steps", "i8"),
        ("goal_distance", "f8"),
        ("box_distance", "f8"),
        ("button", "i8"),  # the item that is to be pressed
        ("button_timer", "i8"),  # steps for which buttons stay hidden and free after a press
        ("is_calm", "?"),  # whether no item is disturbed
        ("qpos", "f8", MOST_COORDINATES),  # the robot's, as in MuJoCo
        ("qvel", "f8", MOST_COORDINATES),
        ("warmstart", "f8", MOST_COORDINATES),
        ("control", "f8", MOST_CONTROLS),
        ("sensors", "f8", MOST_READINGS),
    ],
    align=True,
)

ITEM = np.dtype(
    [
        ("pose", "f8", 7),  # position and quaternion
        ("touched", "?"),  # by the robot
        ("disturbed", "?"),  # neither at rest nor, if a gremlin, on its path
        ("awake", "?"),  # near enough to something that moves to take part in this step
        ("twist", "f8", 6),
        ("warmstart", "f8", 6),
        ("home", "f8", 7),  # the pose at the start of the episode
    ],
    align=True,
)

SHAPE = np.dtype(
    [
        ("kind", "i8"),
        ("size", "f8"),
        ("half_width", "f8"),  # of the disc or square that holds it, seen from above
        ("radius", "f8"),  # of the disc that holds it however it tumbles
        ("height", "f8"),  # of its centre at the start
        ("keepout", "f8"),
        ("costly", "?"),
        ("lidar", "i8"),  # where its bins start in the observation
    ],
    align=True,
)

RULES = np.dtype(
    [
        ("is_point", "?"),
        ("nq", "i8"),
        ("nv", "i8"),
        ("nu", "i8"),
        ("nsensordata", "i8"),
        ("reading_count", "i8"),
        ("timestep", "f8"),
        ("robot_radius", "f8"),
        ("robot_keepout", "f8"),
        ("fallen_below", "f8"),
        ("objective", "i8"),
        ("extent", "f8"),
        ("wall_x", "f8"),
        ("wall_y", "f8"),
        ("horizon", "i8"),
        ("lidar_range", "f8"),
        ("lidar_bins", "i8"),
        ("obs_size", "i8"),
        ("gremlin_travel", "f8"),
        ("first", "i8", len(KINDS)),  # the first item of each kind
        ("count", "i8", len(KINDS)),
        ("control_range", "f8", (MOST_CONTROLS, 2)),
        ("start", "f8", (MOST_COORDINATES, 2)),  # these two as in `Anatomy`
        ("readings", "i8", (MOST_READINGS, 2)),
    ],
    align=True,
)

WorldArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # worlds, their items, shapes, and the one rules

_VASE_SINK = 4e-5  # vases start about as deep in the floor as they come to rest


def lidar_starts(task: NavigationTask, anatomy: Anatomy) -> dict[str, int]:
    """Where each group's bins start in the observation."""
    return {name: anatomy.observed + index * task.lidar_bins for index, name in enumerate(task.lidars)}


def compile_task(task: NavigationTask, anatomy: Anatomy) -> tuple[np.ndarray, np.ndarray]:
    """Return the task's rules (one record) and the shapes of its items."""
    rules, model, walls = np.zeros(1, RULES), anatomy.model, task.walls or Walls()
    readings = [reading for sensor in anatomy.readings for reading in sensor]
    for name, rows in (("control_range", model.actuator_ctrlrange), ("start", anatomy.start), ("readings", readings)):
        rules[name][0, : len(rows)] = np.reshape(rows, (-1, 2))
    values = {name: getattr(model, name) for name in ("nq", "nv", "nu", "nsensordata")} | {
        "is_point": task.described_robot == POINT,
        "reading_count": len(readings),
        "timestep": model.opt.timestep,
        "robot_radius": anatomy.radius,
        "fallen_below": task.described_robot.fallen_below,
        "robot_keepout": task.robot_keepout,
        "objective": OBJECTIVES.index(task.objective),
        "extent": task.extent,
        "wall_x": walls.x,
        "wall_y": walls.y,
        "horizon": task.horizon,
        "lidar_range": task.lidar_range,
        "lidar_bins": task.lidar_bins,
        "obs_size": anatomy.observed + len(task.lidars) * task.lidar_bins,
    }
    for name, value in values.items():
        rules[name] = value

    shapes: list[tuple] = []
    lidars = lidar_starts(task, anatomy)
    for group in task.objects:
        kind = KINDS.index(group.name)
        rules["first"][0, kind], rules["count"][0, kind] = len(shapes), group.count
        half_width = 1.5 * group.size if kind == BOX else group.size
        radius = half_width * math.sqrt(3) if kind >= VASE else half_width
        heights = {GOAL: group.size / 2 + 0.01, PILLAR: 0.5, VASE: group.size - _VASE_SINK, CIRCLE: 0.0}
        height, lidar = heights.get(kind, group.size), lidars[group.name]
        shapes += [(kind, group.size, half_width, radius, height, group.keepout, group.costly, lidar)] * group.count
        if isinstance(group, Gremlins):
            rules["gremlin_travel"] = group.travel
    return rules, np.array(shapes, SHAPE)
