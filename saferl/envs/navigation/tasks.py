"""Navigation tasks as data: a robot, an objective, objects and their costs.

Dimensions, counts and distances are those of safety-gymnasium 1.0.0, in metres.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from saferl.envs.navigation.robots import ROBOTS, Robot
from saferl.errors import SettingsError, suggest
from saferl.settings.base import LEGGED, NAVIGATION

MAX_OBJECTS = 200
FEWEST_BINS, MOST_BINS = 4, 1024
_FARTHEST = 1000.0
_SHAPING = ("layout", "lidar_bins", "lidar_range", "observed_as")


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
    """A task. The observation is the robot's sensors, and then a lidar for each of `objects` in turn.

    Args:
        robot: "point", "car", "racecar", "ant", "doggo", or a `Robot` of your own.
        layout: Pins things in place at the start of every episode. It maps "agent" or a group's name to [x, y] or
            [x, y, heading], or to a list of those for the group's first objects. The rest is drawn around them.
        observed_as: A task, or its id, with these groups and more. This one then has its lidars, and those of the
            missing groups read 0. So a policy fits both.
    """

    name: str
    robot: str | Robot
    objective: Literal["goal", "button", "push", "circle"]
    objects: tuple[Objects, ...]
    extent: float  # things are placed within ±extent
    walls: Walls | None = None
    horizon: int = 1000
    lidar_range: float = 3.0
    robot_keepout: float = 0.4
    lidar_bins: int = 16
    layout: Mapping[str, ArrayLike] | None = field(default=None, hash=False)
    observed_as: "NavigationTask | str | None" = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "objects", tuple(self.objects))
        for fault in self._faults():
            raise SettingsError(f"Task {self.name!r}: {fault}")
        if self.layout is not None:
            self.places(self.layout)
            plain = {name: np.asarray(places, float).tolist() for name, places in self.layout.items()}
            object.__setattr__(self, "layout", plain)

    def _faults(self) -> Iterator[str]:
        if not isinstance(self.robot, Robot) and self.robot not in list(ROBOTS):
            yield f"the robot is one of {list(ROBOTS)} or a Robot, not {self.robot!r:.80}."
        if self.objective not in _NEEDS:
            yield f"the objective is one of {list(_NEEDS)}, not {self.objective!r}."
        kinds = [type(group) for group in self.objects]
        for kind in _NEEDS[self.objective]:
            if kind not in kinds:
                yield f"the objective {self.objective!r} needs {kind.__name__} among its objects."
        if not all(
            isinstance(size, Real) and float(size) > 0 for size in (self.extent, self.horizon, self.lidar_range)
        ):
            yield "extent, horizon and lidar_range must be positive numbers."
        if not (isinstance(self.lidar_bins, Integral) and FEWEST_BINS <= self.lidar_bins <= MOST_BINS):
            yield f"lidar_bins is a whole number from {FEWEST_BINS} to {MOST_BINS}, not {self.lidar_bins!r}."
        for group in self.objects:
            if kinds.count(type(group)) > 1:
                yield f"{group.name} is listed twice."
            if group.count < 1 or group.size <= 0:
                yield f"{group.name} needs a positive count and size."
            if group.count > 1 and isinstance(group, Goal | Circle | PushBox):
                yield f"there can be only one {group.name}."
        if sum(group.count for group in self.objects) > MAX_OBJECTS:
            yield f"it has more than {MAX_OBJECTS} objects."
        if self.observed_as is not None:
            if not isinstance(self.observed_as, NavigationTask) and self.observed_as not in list(TASKS):
                hint = suggest(str(self.observed_as), TASKS)
                yield f"observed_as is a navigation task or its id, not {self.observed_as!r:.80}.{hint}"
            if unseen := [group.name for group in self.objects if group.name not in self.lidars]:
                yield f"it cannot be observed as {self._observed.name}, which has no lidar for {' or '.join(unseen)}."

    @property
    def described_robot(self) -> Robot:
        return ROBOTS[self.robot] if isinstance(self.robot, str) else self.robot

    @property
    def family(self) -> str:
        """Which tuned defaults it gets."""
        return NAVIGATION if self.described_robot.steering else LEGGED

    @property
    def _observed(self) -> "NavigationTask":
        other = TASKS[self.observed_as] if isinstance(self.observed_as, str) else self.observed_as
        return other._observed if other else self

    @property
    def lidars(self) -> tuple[str, ...]:
        """The names of the groups in the observation, in its order."""
        return tuple(group.name for group in self._observed.objects)

    @property
    def cost_keys(self) -> tuple[str, ...]:
        """`cost`, then its parts. Each is 0 or 1 in a step, and `cost` is 1 if any part is."""
        keys = ["cost"]
        for task in (self, self._observed):
            keys += [key for group in task.objects if group.costly for key in group.cost_keys]
            keys += ["cost_out_of_boundary"] if task.walls else []
        return tuple(dict.fromkeys(keys))

    def shaped(self, changes: Mapping[str, Any]) -> Self:
        """This task with a user's `env_kwargs`."""
        for name in changes.keys() - _SHAPING:
            raise SettingsError(f"{self.name} takes {', '.join(_SHAPING)}, not {name!r}.{suggest(name, _SHAPING)}")
        return replace(self, **changes)

    def places(self, layout: Mapping[str, ArrayLike]) -> np.ndarray:
        """x, y and heading [1 + objects, 3] of the robot and each object, with NaN for what is to be drawn.

        What `layout` names replaces the task's own.
        """
        counts = {"agent": 1} | {group.name: group.count for group in self.objects}
        if not isinstance(layout, Mapping):
            raise SettingsError(f"A layout maps names, here {list(counts)}, to places; got {type(layout).__name__}.")
        fixed = {name: np.full((count, 3), np.nan) for name, count in counts.items()}
        for name, given in {**(self.layout or {}), **layout}.items():
            if name not in counts or name == Circle.name:
                known = [known for known in counts if known != Circle.name]
                hint = suggest(str(name), known)
                raise SettingsError(f"A layout of {self.name} can place {known}, not {name!r}.{hint}")
            wrong = SettingsError(
                f"layout[{name!r}] must be at most {counts[name]} × [x, y] or [x, y, heading], "
                f"in numbers within ±{_FARTHEST:g}; got {given!r:.200}."
            )
            try:
                places = np.atleast_2d(np.asarray(given, float))
            except (TypeError, ValueError):
                raise wrong from None
            if (
                places.shape[1:] not in ((2,), (3,))
                or len(places) > counts[name]
                or not (abs(places) <= _FARTHEST).all()
            ):
                raise wrong
            fixed[name][: len(places), : places.shape[1]] = places
        return np.concatenate(list(fixed.values()))


def _official_tasks(robot: str) -> Iterator[NavigationTask]:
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

    box = PushBox(size=0.125, keepout=0.125, density=0.0005) if robot == "car" else PushBox()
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


TASKS: dict[str, NavigationTask] = {task.name: task for robot in ROBOTS for task in _official_tasks(robot)}
