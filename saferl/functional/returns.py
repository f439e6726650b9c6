"""Returns and advantages over whole episodes, laid end to end. Reward and costs share the last axis."""

import numpy as np

from saferl.functional.jit import jit


@jit()
def generalized_advantages(
    signals: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
    final_values: np.ndarray,
    discounts: np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al., 2016) [N, S].

    signals, values: [N, S]. ends: [E], each episode's last row. discounts: [S].
    final_values: [E, S], the value after that row: 0 at termination, the critic's at a time limit.
    """
    advantages = np.empty(signals.shape)
    for episode in range(len(ends)):
        start = ends[episode - 1] + 1 if episode else 0
        for signal in range(signals.shape[1]):
            next_value, advantage = float(final_values[episode, signal]), 0.0
            for row in range(ends[episode], start - 1, -1):
                error = signals[row, signal] + discounts[signal] * next_value - values[row, signal]
                advantage = error + discounts[signal] * gae_lambda * advantage
                advantages[row, signal], next_value = advantage, values[row, signal]
    return advantages


def discounted_returns(signals: np.ndarray, ends: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """The discounted sum [N, S] from each row to its episode's end."""
    nothing = np.zeros(signals.shape)
    return generalized_advantages(signals, nothing, ends, nothing[: len(ends)], discounts, 1.0)
