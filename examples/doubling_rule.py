"""A multiplier rule of your own. From the repository's folder:

saferl train ppo-lag OracleRoad-v0 --cost-limit 2 --steps 2e5 --rule examples.doubling_rule:DoublingRule
"""

import numpy as np

from saferl.constraints import MultiplierRule


class DoublingRule(MultiplierRule):
    """Moves log λ, not λ, so it finds a multiplier of any size in few collects. Its attributes are checkpointed."""

    def __init__(self, rate: float = 0.5, start: float = 0.3) -> None:
        self.rate, self.multiplier = rate, np.array(start)

    def update(self, cost: np.ndarray, limit: np.ndarray) -> np.ndarray:
        self.multiplier = np.clip(self.multiplier * 2 ** (self.rate * (cost - limit)), 1e-3, 1e3)
        return self.multiplier * 2 ** (cost - limit)
