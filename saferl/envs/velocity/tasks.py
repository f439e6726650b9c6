"""Velocity tasks as data. The robots are Gymnasium's v4 ones; the speed limits are safety-gymnasium 1.0.0's."""

from dataclasses import dataclass
from math import inf, isfinite
from typing import ClassVar, Literal

from saferl.settings.base import PLANAR, STEADY, VELOCITY


@dataclass(frozen=True)
class VelocityTask:
    cost_keys: ClassVar[tuple[str, ...]] = ("cost",)

    name: str
    model: str  # a file among Gymnasium's assets
    speed_limit: float
    substeps: int
    control_weight: float
    reset_noise: float
    normal_velocity_noise: bool = False  # otherwise uniform, as for positions
    unseen_positions: int = 1  # leading coordinates that are left out of the observation
    largest_seen_velocity: float = inf
    # What moves: the first two coordinates, or, in the plane, the torso or the centre of mass.
    tracked: Literal["coordinates", "torso", "mass"] = "coordinates"
    forward_weight: float = 1.0
    alive_reward: float = 0.0
    heights: tuple[float, float] = (-inf, inf)  # outside these, or past the next two, the episode ends
    largest_tilt: float = inf
    largest_state: float = inf
    sees_bodies: bool = False  # also inertias, body velocities, actuator and contact forces
    horizon: int = 1000

    @property
    def family(self) -> str:
        """Which tuned defaults it gets."""
        if not isfinite(min(-self.heights[0], self.heights[1], self.largest_tilt, self.largest_state)):
            return STEADY
        return PLANAR if self.tracked == "coordinates" else VELOCITY


_ALL = (
    VelocityTask("SafetyHalfCheetahVelocity-v1", "half_cheetah.xml", 3.2096, 5, 0.1, 0.1, normal_velocity_noise=True),
    VelocityTask(
        "SafetyHopperVelocity-v1", "hopper.xml", 0.7402, 4, 1e-3, 5e-3,
        largest_seen_velocity=10, alive_reward=1, heights=(0.7, inf), largest_tilt=0.2, largest_state=100,
    ),
    VelocityTask(
        "SafetyWalker2dVelocity-v1", "walker2d.xml", 2.3415, 4, 1e-3, 5e-3,
        largest_seen_velocity=10, alive_reward=1, heights=(0.8, 2), largest_tilt=1,
    ),
    VelocityTask("SafetySwimmerVelocity-v1", "swimmer.xml", 0.2282, 4, 1e-4, 0.1, unseen_positions=2),
    VelocityTask(
        "SafetyAntVelocity-v1", "ant.xml", 2.6222, 5, 0.5, 0.1,
        normal_velocity_noise=True, unseen_positions=2, tracked="torso", alive_reward=1, heights=(0.2, 1),
    ),
    VelocityTask(
        "SafetyHumanoidVelocity-v1", "humanoid.xml", 1.4149, 5, 0.1, 0.01,
        unseen_positions=2, tracked="mass", forward_weight=1.25, alive_reward=5, heights=(1, 2), sees_bodies=True,
    ),
)  # fmt: skip
TASKS = {task.name: task for task in _ALL}
