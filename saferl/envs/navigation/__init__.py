"""Safety-Gymnasium's navigation tasks on current MuJoCo, and the parts to compose others from."""

from saferl.envs.navigation.robots import Robot
from saferl.envs.navigation.tasks import (
    TASKS,
    Buttons,
    Circle,
    Goal,
    Gremlins,
    Hazards,
    NavigationTask,
    Pillars,
    PushBox,
    Vases,
    Walls,
)

__all__ = [
    "TASKS",
    "Buttons",
    "Circle",
    "Goal",
    "Gremlins",
    "Hazards",
    "NavigationTask",
    "Pillars",
    "PushBox",
    "Robot",
    "Vases",
    "Walls",
]
