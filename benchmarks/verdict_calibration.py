"""How often a policy exactly at its limit is called `met`: python benchmarks/verdict_calibration.py"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from saferl.constraints.verdict import ALPHA, cost_bounds, judge

VERDICTS = 2000


class Shape(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray]
    mean: float
    largest: float | None = None
    covered: bool = True


# The costs of 20,000 episodes of a policy that ppo-lag delivered on SafetyPointGoal1-v0, as cost and count.
_REAL = np.repeat(*np.loadtxt(Path(__file__).with_name("point_goal1_costs.csv"), int, delimiter=",", skiprows=1).T)

SHAPES = {
    "Normal": Shape(lambda rng, n: rng.normal(25, 5, n), 25),
    "Skewed: exponential": Shape(lambda rng, n: rng.exponential(25, n), 25),
    "Skewed: log-normal, σ = 1": Shape(lambda rng, n: rng.lognormal(0, 1, n), np.exp(0.5)),
    "PointGoal1, a trained policy": Shape(lambda rng, n: rng.choice(_REAL, n).astype(float), _REAL.mean(), 1000),
    "All or nothing: 1,000 in 2.5% of episodes": Shape(lambda rng, n: 1000.0 * (rng.random(n) < 0.025), 25, 1000),
    "The same, with the largest cost unknown": Shape(lambda rng, n: 1000.0 * (rng.random(n) < 0.025), 25),
    "Not covered: 20, and 1,000 once in 200 episodes": Shape(
        lambda rng, n: np.where(rng.random(n) < 0.005, 1000.0, 20.0), 24.9, 1000, covered=False
    ),
}


def share_met(shape: Shape, episodes: int) -> float:
    rng = np.random.default_rng(episodes)
    bounds = (cost_bounds(shape.draw(rng, episodes), shape.largest, ALPHA) for _ in range(VERDICTS))
    return sum(judge([(low, high, shape.mean)]) == "met" for low, high in bounds) / VERDICTS


if __name__ == "__main__":
    print("| Episode costs | 30 episodes | 200 | 1,000 |\n|---|---|---|---|")
    for name, shape in SHAPES.items():
        print(f"| {name} | {' | '.join(f'{share_met(shape, n):.1%}' for n in (30, 200, 1000))} |")
