"""Where the costs stand, and what training aims at."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saferl.stateful import Stateful

_RECENT_EPISODES = 500
_LARGEST_MARGIN = 1 / 3  # of the limit
_TYPICAL_COST_RATE = 0.1


@dataclass(frozen=True)
class CostStatus:
    """What a learner knows about the K constraints after a collect."""

    cost: np.ndarray  # [K] the mean episode cost
    aim: np.ndarray  # [K] what to hold it to
    unit: np.ndarray  # [K] the cost's size: the aim, or the typical cost while that is larger
    episode_length: float  # the mean, which turns a change per step into a change per episode

    @property
    def excess(self) -> np.ndarray:
        return self.cost - self.aim


class CostGauge(Stateful):
    """Makes each collect's `CostStatus`."""

    def __init__(self) -> None:
        self.typical_cost: np.ndarray | None = None

    def read(self, cost: np.ndarray, aim: np.ndarray, episode_length: float) -> CostStatus:
        # The unit moves slowly: dividing by each collect's own cost would shrink the high readings, and bias λ.
        typical = abs(cost) if self.typical_cost is None else self.typical_cost
        self.typical_cost = typical + _TYPICAL_COST_RATE * (abs(cost) - typical)
        unit = np.maximum(abs(aim), self.typical_cost)
        return CostStatus(cost, aim, np.where(unit > 0, unit, 1.0), episode_length)


class Drift(Stateful):
    """By how much the costs rise from one collect to the next, beyond what each update predicted.

    An update is predicted on the very batch that chose it, and so promises more than it does. A method that only
    ever plans to remove the measured excess then settles above its aim.
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.estimate: Any = 0.0
        self.expected_cost: np.ndarray | None = None

    def excess(self, status: CostStatus) -> np.ndarray:
        """The excess to plan for."""
        if self.expected_cost is not None:
            self.estimate = np.maximum(
                self.estimate + self.rate * (status.cost - self.expected_cost - self.estimate), 0
            )
        return status.excess + self.estimate

    def expect(self, status: CostStatus, predicted_change: np.ndarray) -> None:
        self.expected_cost = status.cost + predicted_change


class Aim(Stateful):
    """Keeps training under the limits by as much as the verdict's noise calls for."""

    transient = ("_limits", "_margin", "_least_spread")

    def __init__(self, limits: np.ndarray, margin: float, least_spread: Any = 0.0) -> None:
        self._limits, self._margin, self._least_spread = tuple(limits), margin, least_spread
        self.recent_costs = np.empty((0, len(limits)))

    def observe(self, episode_costs: np.ndarray) -> None:
        keep = max(_RECENT_EPISODES, len(episode_costs))
        self.recent_costs = np.concatenate([self.recent_costs, episode_costs])[-keep:]

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation of recent episodes' costs [K]."""
        return self.recent_costs.std(axis=0) if len(self.recent_costs) else np.zeros(len(self._limits))

    def target(self, verdict_episodes: int) -> np.ndarray:
        limits, spread = np.array(self._limits), np.maximum(self.spread, self._least_spread)
        return limits - np.minimum(self._margin * spread / np.sqrt(verdict_episodes), _LARGEST_MARGIN * abs(limits))
