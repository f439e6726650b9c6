"""CPO (Achiam, Held, Tamar and Abbeel, 2017): maximise g·x subject to b·x + c ≤ 0 and ½·|x|² ≤ δ.

See `saferl/functional/constrained_step.py` for the symbols.
"""

from typing import ClassVar

import numpy as np

from saferl.algorithms.base import Algorithm, register
from saferl.functional.constrained_step import last_within, natural_step, project, recovery_step
from saferl.learners import LocalModel, Step, Trial, TrustRegionLearner
from saferl.networks import Policy
from saferl.settings import DriftSettings, TrustRegionSettings
from saferl.settings.base import NAVIGATION, Tuned

_LONGEST_PULL = 1e6  # in radii. If the constraints stop even this, the trust region does not bind.


class CPOSettings(TrustRegionSettings, DriftSettings):
    """CPO"""

    tuned: ClassVar[Tuned] = {NAVIGATION: {"drift_rate": 0.05}}


def cpo_step(g: np.ndarray, b: np.ndarray, c: np.ndarray, delta: float) -> tuple[np.ndarray, str]:
    """The step, and which of the paper's cases it is."""
    free = natural_step(g, delta)
    if (b @ free + c <= 0).all():
        return free, "unconstrained"
    nearest = project(np.zeros_like(g), b, c)
    if nearest is None or nearest @ nearest > 2 * delta:
        return recovery_step(b, c, delta), "recovery"
    # For the trust region's multiplier λ, the best x is the projection of g / λ, which grows as λ falls.
    return last_within(lambda pull: project(pull * free, b, c), 0.0, _LONGEST_PULL, delta), "constrained"


class CPOStep(Step):
    def propose(self, model: LocalModel) -> tuple[np.ndarray, str]:
        return cpo_step(model.g, model.b, model.c, model.max_kl)

    def accepts(self, trial: Trial, model: LocalModel, case: str) -> bool:
        """No cost may pass its aim or, if already over it, rise. The reward may fall only while a cost is over."""
        return bool((trial.cost_change <= np.maximum(-model.c, 0)).all() and (trial.gain >= 0 or (model.c > 0).any()))


def build(policy: Policy, costs: int, settings: CPOSettings) -> TrustRegionLearner:
    return TrustRegionLearner(policy, CPOStep(), costs, settings, settings.drift_rate)


# jachiam/cpo, experiments/CPO_point_gather.py
PUBLISHED = {
    "hidden_sizes": (64, 32), "activation": "tanh", "initial_std": 1.0, "steps_per_collect": 50_000,
    "fisher_steps": 10_000, "max_kl": 0.01, "gamma": 0.995, "cost_gamma": 0.995, "max_grad_norm": None,
}  # fmt: skip

CPO = register(Algorithm("cpo", "Constrained policy optimisation", build, (CPOSettings,), published=PUBLISHED))
