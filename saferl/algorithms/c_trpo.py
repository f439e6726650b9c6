"""C-TRPO (Milosevic, Müller and Scherf, 2025): TRPO in a trust region that shrinks away from each limit.

The region is KL + β·D ≤ δ, where the barrier divergence D grows without bound as a step uses up a cost's slack.
Once a cost is over its aim, steps only lower it. See `saferl/functional/constrained_step.py` for the symbols.
"""

import math
from typing import ClassVar

import numpy as np

from saferl.algorithms import pcpo
from saferl.algorithms.base import Algorithm, register
from saferl.constraints import CostStatus
from saferl.functional.constrained_step import recovery_step
from saferl.learners import LocalModel, Step, Trial, TrustRegionLearner
from saferl.networks import Policy
from saferl.settings import Fraction, Positive, TrustRegionSettings, setting
from saferl.settings.base import NAVIGATION, Tuned


class CTRPOSettings(TrustRegionSettings):
    """C-TRPO"""

    barrier_weight: Positive = setting(1.0, "The paper's β, with costs measured in limits.")
    hysteresis: Fraction = setting(0.1, "Once over the aim, recover until this share of it below.")

    # δ is larger than TRPO's, because the barrier takes a part of it.
    tuned: ClassVar[Tuned] = {NAVIGATION: {"max_kl": 0.03, "barrier_weight": 0.2, "hysteresis": 0.0}}


def barrier_divergence(change: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """The Bregman divergence of s·log(s), as each cost's slack s falls by `change`. Infinite past the limit."""
    left = slack - change
    return np.where(left > 0, change + left * np.log(np.where(left > 0, left, slack) / slack), np.inf)


def barrier_step(g: np.ndarray, b: np.ndarray, slack: np.ndarray, weight: np.ndarray, delta: float) -> np.ndarray:
    """TRPO's step under the Hessian of KL + weight·`barrier_divergence`."""
    curvature = np.eye(len(g)) + b.T @ (b * (weight / slack)[:, None])
    direction = np.linalg.solve(curvature, g)
    return direction * math.sqrt(2 * delta / (g @ direction)) if g @ direction > 0 else np.zeros_like(g)


def _slack(status: CostStatus) -> np.ndarray:
    return np.maximum(-status.excess, 1e-6 * status.unit)  # a cost of 0 keeps a limit of 0, with no slack


class BarrierStep(Step):
    def __init__(self, weight: float, hysteresis: float) -> None:
        self.weight, self.hysteresis = weight, hysteresis
        self.recovering = np.array(False)

    def propose(self, model: LocalModel) -> tuple[np.ndarray, str]:
        status = model.status
        above_safe = status.excess + self.hysteresis * abs(status.aim)
        self.recovering = np.where(self.recovering, above_safe, status.excess) > 0
        if self.recovering.any():
            # As far down as the trust region allows, whatever the excess.
            reach = np.linalg.norm(model.b, axis=1) * np.sqrt(2 * model.max_kl)
            return recovery_step(model.b, np.where(self.recovering, reach, status.excess), model.max_kl), "recovery"
        return barrier_step(model.g, model.b, _slack(status), self.weight / status.unit, model.max_kl), "constrained"

    def accepts(self, trial: Trial, model: LocalModel, case: str) -> bool:
        status = model.status
        if case == "recovery":
            return bool((trial.cost_change <= np.where(self.recovering, 0, -status.excess)).all())
        barrier = self.weight / status.unit @ barrier_divergence(trial.cost_change, _slack(status))
        return trial.gain >= 0 and trial.kl + barrier <= model.max_kl


def build(policy: Policy, costs: int, settings: CTRPOSettings) -> TrustRegionLearner:
    return TrustRegionLearner(policy, BarrierStep(settings.barrier_weight, settings.hysteresis), costs, settings)


# milosen/ctrpo, algorithms/c-trpo.py, which shares its other values with OmniSafe's trust-region methods
PUBLISHED = pcpo.PUBLISHED | {"barrier_weight": 1.0, "hysteresis": 0.0}

C_TRPO = register(
    Algorithm(
        "c-trpo",
        "TRPO in a trust region that shrinks away from the limits",
        build,
        (CTRPOSettings,),
        published=PUBLISHED,
    )
)
