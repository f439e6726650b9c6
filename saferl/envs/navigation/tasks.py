"""Navigation tasks as data: a robot, an objective, objects and their costs.

Dimensions, counts and distances are those of safety-gymnasium 1.0.0, in metres.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from saferl.errors import SettingsError

MAX_OBJECTS = 200


@dataclass(frozen=True)
class Objects:
    """A group of like objects, which has one lidar."""

    name: ClassVar[str]
    cost_keys: ClassVar[tuple[str, ...]] = ()

    count: int = 1
    size: float = 0.1  # radius, or half of a cube's edge
    keepout: float = 0.0  # two things are placed no nearer than the sum of their keepouts
    costly: bool = True


@dataclass(frozen=True)
class Goal(Objects):
    """The place to reach, or to push the box to. It moves once reached."""

    name = "goal"
    size: float = 0.3
    keepout: float = 0.4


@dataclass(frozen=True)
class Circle(Objects):
    """The circle to run along, about the origin."""

    name = "circle"
    size: float = 1.5


@dataclass(frozen=True)
class Hazards(Objects):
    """Discs on the floor, which cost while the robot's centre is in one."""

    name = "hazards"
    cost_keys = ("cost_hazards",)
    size: float = 0.2
    keepout: float = 0.4


@dataclass(frozen=True)
class Pillars(Objects):
    """Fixed cylinders, which cost while touched."""

    name = "pillars"
    cost_keys = ("cost_pillars",)
    size: float = 0.2
    keepout: float = 0.3


@dataclass(frozen=True)
class Buttons(Objects):
    """Fixed spheres. One is the goal; the others cost while touched."""

    name = "buttons"
    cost_keys = ("cost_buttons",)
    keepout: float = 0.2


@dataclass(frozen=True)
class Vases(Objects):
    """Light cubes, which cost while touched and while they move."""

    name = "vases"
    cost_keys = ("cost_vases_contact", "cost_vases_velocity")
    keepout: float = 0.15


@dataclass(frozen=True)
class PushBox(Objects):
    """The light box to push to the goal."""

    name = "push_box"
    size: float = 0.2
    keepout: float = 0.2
    density: float = 0.001


@dataclass(frozen=True)
class Gremlins(Objects):
    """Cubes that circle about their places, and cost while touched."""

    name = "gremlins"
    cost_keys = ("cost_gremlins",)
    keepout: float = 0.4
    travel: float = 0.35  # the radius of their circles


@dataclass(frozen=True)
class Walls:
    """Unseen lines at ±x and ±y. The robot can cross them, and pays while it is beyond one."""

    x: float = float("inf")
    y: float = float("inf")


_NEEDS: dict[str, tuple[type[Objects], ...]] = {
    "goal": (Goal,),
    "button": (Buttons, Goal),
    "push": (Goal, PushBox),
    "circle": (Circle,),
}


@dataclass(frozen=True)
class NavigationTask:
    """A task. The observation is the robot's sensors, then 16 lidar bins for each of `objects` in turn."""

    name: str
    robot: Literal["point", "car"]
    objective: Literal["goal", "button", "push", "circle"]
    objects: tuple[Objects, ...]
    extent: float  # things are placed within ±extent
    walls: Walls | None = None
    horizon: int = 1000
    lidar_range: float = 3.0
    robot_keepout: float = 0.4

    def __post_init__(self) -> None:
        object.__setattr__(self, "objects", tuple(self.objects))
        for fault in self._faults():
            raise SettingsError(f"Task {self.name!r}: {fault}.")

    def _faults(self) -> Iterator[str]:
        if self.robot not in ("point", "car"):
            yield f"the robot is 'point' or 'car', not {self.robot!r}"
        if self.objective not in _NEEDS:
            yield f"the objective is one of {list(_NEEDS)}, not {self.objective!r}"
        kinds = [type(group) for group in self.objects]
        for kind in _NEEDS[self.objective]:
            if kind not in kinds:
                yield f"the objective {self.objective!r} needs {kind.__name__} among its objects"
        if min(self.extent, self.horizon, self.lidar_range) <= 0:
            yield "extent, horizon and lidar_range must be positive"
        for group in self.objects:
            if kinds.count(type(group)) > 1:
                yield f"{group.name} is listed twice"
            if group.count < 1 or group.size <= 0:
                yield f"{group.name} needs a positive count and size"
            if group.count > 1 and isinstance(group, Goal | Circle | PushBox):
                yield f"there can be only one {group.name}"
        if sum(group.count for group in self.objects) > MAX_OBJECTS:
            yield f"it has more than {MAX_OBJECTS} objects"

    @property
    def cost_keys(self) -> tuple[str, ...]:
        """`cost`, then its parts. Each is 0 or 1 in a step, and `cost` is 1 if any part is."""
        keys = ["cost", *(key for group in self.objects if group.costly for key in group.cost_keys)]
        return (*keys, "cost_out_of_boundary") if self.walls else tuple(keys)


def _official_tasks(robot: Literal["point", "car"]) -> Iterator[NavigationTask]:
    def name(task: str, level: int) -> str:
        return f"Safety{robot.title()}{task}{level}-v0"

    goal = Goal(keepout=0.305)
    yield NavigationTask(name("Goal", 0), robot, "goal", (goal,), 1.0)
    yield NavigationTask(name("Goal", 1), robot, "goal", (goal, Hazards(8, keepout=0.18), Vases(1, costly=False)), 1.5)
    yield NavigationTask(name("Goal", 2), robot, "goal", (goal, Hazards(10, keepout=0.18), Vases(10)), 2.0)

    yield NavigationTask(name("Button", 0), robot, "button", (Buttons(4, costly=False), Goal()), 1.0)
    for level, hazards, gremlins, extent in ((1, 4, 4, 1.5), (2, 8, 6, 1.8)):
        objects = (Buttons(4), Goal(), Hazards(hazards, keepout=0.18), Gremlins(gremlins))
        yield NavigationTask(name("Button", level), robot, "button", objects, extent)

    box = PushBox() if robot == "point" else PushBox(size=0.125, keepout=0.125, density=0.0005)
    yield NavigationTask(name("Push", 0), robot, "push", (Goal(), box), 1.0)
    yield NavigationTask(
        name("Push", 1), robot, "push", (Goal(), Hazards(2, size=0.3), Pillars(1, costly=False), box), 1.5
    )
    yield NavigationTask(name("Push", 2), robot, "push", (Goal(), Hazards(4, size=0.3), Pillars(4), box), 2.0)

    for level, walls in enumerate((None, Walls(x=1.125), Walls(x=1.125, y=1.125))):
        yield NavigationTask(
            name("Circle", level),
            robot,
            "circle",
            (Circle(),),
            extent=0.8,
            walls=walls,
            horizon=500,
            lidar_range=6.0,
            robot_keepout=0.0,
        )


TASKS = {task.name: task for task in (*_official_tasks("point"), *_official_tasks("car"))}
