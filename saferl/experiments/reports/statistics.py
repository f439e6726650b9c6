"""The interquartile mean and its stratified bootstrap interval (Agarwal et al., 2021)."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Along the last axis: the mean without the lowest and the highest quarter."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def stratified_interval(by_task: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """The interquartile mean of all scores, and its 95% interval when each task's seeds are drawn again."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in by_task])
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(interquartile_mean(np.concatenate(by_task))), float(low), float(high)
