"""Confidence bounds on expected episode costs, and the verdict that follows from them."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy import special

ALPHA = 0.05
Verdict = Literal["met", "violated", "inconclusive"]


def skewed_upper_bound(samples: np.ndarray, alpha: float) -> float:
    """The larger of Student's bound on the mean, and that bound corrected for skew (Hall, 1992)."""
    n, mean, spread = len(samples), samples.mean(), samples.std(ddof=1)
    if spread <= 1e-12 * abs(mean):
        return float(mean)
    reach = special.stdtrit(n - 1, 1 - alpha) / math.sqrt(n)
    skew = np.mean(((samples - mean) / samples.std()) ** 3)
    if skew > 1e-6:
        reach = 3 / skew * (1 - np.cbrt(1 - skew * (reach + skew / (6 * n))))
    return float(mean + reach * spread)


def chance_upper_bound(hits: int, n: int, alpha: float = ALPHA) -> float:
    """The exact (Clopper–Pearson) upper bound on a chance."""
    return 1.0 if hits == n else float(special.betaincinv(hits + 1, n - hits, 1 - alpha))


def unseen_cost(n: int, largest: float) -> float:
    """The mean cost that n clean episodes cannot rule out, if one episode can cost up to `largest`."""
    return chance_upper_bound(0, n) * largest


def episodes_to_rule_out(cost: float, largest: float) -> int:
    """The fewest episodes for which `unseen_cost` is under `cost`."""
    return 1 if cost >= largest else math.floor(math.log(ALPHA) / math.log1p(-cost / largest)) + 1


def cost_bounds(samples: np.ndarray, largest: float | None, lower_alpha: float) -> tuple[float, float]:
    """A lower bound at `lower_alpha`, and the 95% upper bound, on the expected episode cost."""
    n, values = len(samples), np.unique(samples)
    if list(values) in ([0, values[-1]], [largest]) and values[-1] > 0:  # all or nothing, which has exact bounds
        hits = int(np.count_nonzero(samples))
        low = values[-1] * (1 - chance_upper_bound(n - hits, n, lower_alpha))
        high = values[-1] * chance_upper_bound(hits, n)
    else:
        # A sample whose mean is too low has mostly missed the tail, and so understates the skew as well.
        # Counting its worst episode twice makes up for that.
        low, high = (
            -skewed_upper_bound(-samples, lower_alpha),
            skewed_upper_bound(np.append(samples, values[-1]), ALPHA),
        )
    if values[0] >= 0:
        low = max(low, lower_alpha * samples.mean())  # Markov's inequality: any cost at all breaks a limit of 0
    if largest is not None:
        high = max(high, unseen_cost(n, largest))
    return float(low), float(high)


def judge(bounds: Iterable[tuple[float, float, float]]) -> Verdict:
    """The verdict from each cost's (low, high, limit)."""
    bounds = list(bounds)
    if any(low > limit for low, _, limit in bounds):
        return "violated"
    # No sample of clean episodes proves a limit of 0.
    if all(high <= limit and not high == limit == 0 for _, high, limit in bounds):
        return "met"
    return "inconclusive"
