"""Scripted controllers that exercise a task the same way on either engine."""

import numpy as np

from saferl.envs.navigation import NavigationTask
from saferl.envs.navigation.records import KINDS, LIDAR_BINS, compile_task
from saferl.envs.velocity.tasks import VelocityTask
from saferl.functional.random import normal_rows

_BIN_ANGLES = (np.arange(LIDAR_BINS) + 0.5) * 2 * np.pi / LIDAR_BINS
_HOLD_STEPS = 5  # noise that changes at every step averages out, and takes a robot nowhere


class Controller:
    """In navigation, steers noisily for the goal, the box or round the circle, heeding nothing. Otherwise random."""

    def __init__(self, task: NavigationTask | VelocityTask, action_space: object) -> None:
        self._task, self._high = task, action_space.high  # type: ignore[attr-defined]
        if isinstance(task, NavigationTask):
            rules, shapes = compile_task(task)
            target = KINDS.index({"push": "push_box", "circle": "circle"}.get(task.objective, "goal"))
            start = shapes["lidar"][rules["first"][0, target]]
            self._lidar = slice(start, start + LIDAR_BINS)

    def sampler(self, deterministic: bool = False) -> "Controller":
        return self

    def __call__(
        self, obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, *_: object
    ) -> tuple[np.ndarray, np.ndarray]:
        actions = normal_rows(seeds, steps // _HOLD_STEPS, len(self._high)).astype(float)
        if isinstance(self._task, NavigationTask):
            actions = 0.3 * actions + self._steer(self._task, obs[:, self._lidar])
        actions = (np.clip(actions, -1, 1) * self._high).astype(np.float32)
        return actions, actions

    @staticmethod
    def _steer(task: NavigationTask, lidar: np.ndarray) -> np.ndarray:
        direction = lidar @ np.exp(1j * _BIN_ANGLES)
        if task.robot == "car":
            direction *= 1j  # it drives along its −y axis
        if task.objective == "circle":
            direction *= np.exp(-1j)
        bearing = np.where(direction == 0, 0.1, np.angle(direction))  # out of the lidar's range, it turns slowly
        ahead, turn = np.cos(bearing), np.clip(2 * bearing, -1, 1)
        if task.robot == "point":
            return np.stack([ahead, turn], axis=1)
        return np.stack([ahead + 2 * turn, ahead - 2 * turn], axis=1)
