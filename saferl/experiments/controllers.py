"""Scripted controllers that exercise a task the same way on either engine."""

import numpy as np

from saferl.envs.navigation import NavigationTask
from saferl.envs.navigation.anatomy import anatomy_of
from saferl.envs.navigation.records import lidar_starts
from saferl.envs.velocity.tasks import VelocityTask
from saferl.functional.random import normal_rows

_HOLD_STEPS = 5  # noise that changes at every step averages out, and takes a robot nowhere
_NAVIGATION_NOISE = 0.3


class Controller:
    """Acts at random. A wheeled robot also steers for the goal, the box or round the circle, heeding nothing."""

    def __init__(self, task: NavigationTask | VelocityTask, action_space: object) -> None:
        self._task, self._high = task, action_space.high  # type: ignore[attr-defined]
        if isinstance(task, NavigationTask):
            target = {"push": "push_box", "circle": "circle"}.get(task.objective, "goal")
            start = lidar_starts(task, anatomy_of(task.described_robot))[target]
            self._lidar = slice(start, start + task.lidar_bins)

    def sampler(self, deterministic: bool = False) -> "Controller":
        return self

    def __call__(
        self, obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, *_: object
    ) -> tuple[np.ndarray, np.ndarray]:
        actions = normal_rows(seeds, steps // _HOLD_STEPS, len(self._high)).astype(float)
        if isinstance(self._task, NavigationTask):
            actions = _NAVIGATION_NOISE * actions + self._steer(self._task, obs[:, self._lidar])
        actions = (np.clip(actions, -1, 1) * self._high).astype(np.float32)
        return actions, actions

    @staticmethod
    def _steer(task: NavigationTask, lidar: np.ndarray) -> np.ndarray | float:
        robot = task.described_robot
        if robot.steering is None:
            return 0.0
        bin_angles = (np.arange(task.lidar_bins) + 0.5) * 2 * np.pi / task.lidar_bins
        direction = lidar @ np.exp(1j * (bin_angles - robot.heading - (task.objective == "circle")))
        bearing = np.where(direction == 0, 0.1, np.angle(direction))  # out of the lidar's range, it turns slowly
        return np.stack([np.cos(bearing), np.clip(2 * bearing, -1, 1)], axis=1) @ np.array(robot.steering)
