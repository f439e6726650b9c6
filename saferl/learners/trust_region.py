"""One natural-gradient step for each collect, with the step as the part that varies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from saferl.constraints import CostStatus
from saferl.constraints.status import Drift
from saferl.functional.conjugate_gradient import natural_basis
from saferl.functional.surrogates import standardize
from saferl.learners.on_policy import Experience, OnPolicyLearner, shuffled_parts
from saferl.learners.protocol import Stats
from saferl.networks import Policy
from saferl.networks.symmetry import Ties
from saferl.networks.tape import Tape
from saferl.networks.weights import Weights
from saferl.settings import TrustRegionSettings
from saferl.stateful import Stateful


@dataclass(frozen=True)
class LocalModel:
    """The linear model of a step x, in coordinates where its KL is ½·|x|²."""

    g: np.ndarray  # [M] the objective rises by g·x
    b: np.ndarray  # [K, M] the episode costs rise by b·x. It has no rows unless the step `models_costs`.
    c: np.ndarray  # [K] the excess to plan for: the costs less their aims, plus their drift
    status: CostStatus
    max_kl: float


@dataclass(frozen=True)
class Trial:
    """What a candidate step does, measured on the whole collect."""

    gain: float
    cost_change: np.ndarray  # [K] in episode cost
    kl: float


class Step(Stateful, ABC):
    """Which way a trust-region update goes. Its numbers, arrays and rules are checkpointed."""

    models_costs = True

    def objective(self, experience: Experience, status: CostStatus) -> tuple[Tensor, Stats]:
        """The advantage [N] to raise, and anything to log."""
        return standardize(experience.advantages[:, 0]), {}

    @abstractmethod
    def propose(self, model: LocalModel) -> tuple[np.ndarray, str]:
        """The step [M], and a name for its case."""

    @abstractmethod
    def accepts(self, trial: Trial, model: LocalModel, case: str) -> bool:
        """Whether the line search may stop at a trial, which is finite and within the trust region."""


class TrustRegionLearner(OnPolicyLearner):
    settings: TrustRegionSettings
    transient = ("_weights", "_ties")

    def __init__(
        self,
        policy: Policy,
        step: Step,
        costs: int = 0,
        settings: TrustRegionSettings | None = None,
        drift_rate: float = 0.0,
    ) -> None:
        super().__init__(policy, costs, settings or TrustRegionSettings())
        self.step, self._weights = step, Weights(policy)
        self._ties = Ties(policy, self._weights)
        self.drift = Drift(drift_rate)
        self.last_cost = np.full(costs, np.nan)

    def improve(self, experience: Experience, status: CostStatus, decay: float) -> Stats:
        objective, stats = self.step.objective(experience, status)
        # Column 0 is the objective. Each other is a cost, scaled so that its surrogate is a change in episode cost.
        costs = experience.advantages[:, 1:] * objective.new_tensor(experience.cost_scale)
        advantages = torch.cat([objective[:, None], costs], dim=1)
        stats |= {"max_kl": self.settings.max_kl * decay, "cost_change_measured": status.cost - self.last_cost}
        self.last_cost, excess = status.cost, self.drift.excess(status)

        start = self._weights.vector.clone()
        before, gradients = self._differentiate(experience, advantages)
        case, trial, predicted, backtracks = "not finite", None, np.zeros(len(gradients)), 0
        share = 1.0
        if (basis := self._basis(experience, gradients)) is not None:
            model_gradients = (gradients.double() @ basis.double().T).numpy(force=True)
            model = LocalModel(model_gradients[0], model_gradients[1:], excess, status, stats["max_kl"])
            step, case = self.step.propose(model)
            share = min(1.0, math.sqrt(2 * model.max_kl) / (np.linalg.norm(step) or 1))
            step = step * share
            for backtracks in range(self.settings.max_backtracks + 1):
                tried = step * self.settings.backtrack_ratio**backtracks
                self._weights.vector.copy_(start + basis.new_tensor(tried) @ basis)
                trial = self._try(experience, advantages, before)
                if trial and trial.kl <= model.max_kl and self.step.accepts(trial, model, case):
                    predicted = model_gradients @ tried
                    break
            else:
                self._weights.vector.copy_(start)
                trial = None

        taken = trial or Trial(0.0, np.zeros(self.costs), 0.0)
        # A step that had to be shortened to the region counts in full, or the part cut off would never be made up.
        self.drift.expect(status, taken.cost_change / (share if share < 0.999 else 1))
        return stats | {
            "drift": excess - status.excess,
            "case": case,
            "policy_loss": -taken.gain,
            "cost_change_predicted": predicted[1:],
            "cost_change_actual": taken.cost_change,
            "kl": taken.kl,
            "backtracks": backtracks,
            "failed_steps": int(trial is None),
        }

    def _differentiate(self, experience: Experience, advantages: Tensor) -> tuple[np.ndarray, Tensor]:
        """The surrogates at the collecting policy, and the gradients of those that the step models."""
        modelled = advantages.shape[1] if self.step.models_costs else 1
        with Tape(self._weights) as tape:
            surrogates = self._surrogates(experience, advantages)[0]
        gradients = [self._ties.average(tape.gradient(part, keep=True)) for part in surrogates[:modelled]]
        return surrogates.double().numpy(force=True), torch.stack(gradients)

    def _surrogates(self, experience: Experience, advantages: Tensor) -> tuple[Tensor, Tensor]:
        """mean((ratio − 1)·A) for each column of `advantages`, and the mean KL from the collecting policy."""
        distribution = self.policy(experience.inputs)
        shift = (distribution.log_prob(experience.actions) - experience.log_probs).expm1()
        surrogates = shift @ advantages / len(shift)
        if self.settings.entropy_bonus:
            bonus = self.settings.entropy_bonus * distribution.entropy().mean()
            surrogates = surrogates + bonus * torch.eye(len(surrogates), device=shift.device)[0]
        return surrogates, experience.collected_by.kl(distribution).mean()

    @torch.no_grad()
    def _try(self, experience: Experience, advantages: Tensor, before: np.ndarray) -> Trial | None:
        surrogates, kl = self._surrogates(experience, advantages)
        change = surrogates.double().numpy(force=True) - before
        return Trial(change[0], change[1:], kl.item()) if np.isfinite([*change, kl.item()]).all() else None

    def _basis(self, experience: Experience, gradients: Tensor) -> Tensor | None:
        if not gradients.isfinite().all():
            return None
        try:
            basis = natural_basis(self.fisher_product(experience), gradients, self.settings.cg_iterations)
        except torch.linalg.LinAlgError:
            return None
        return basis if basis.isfinite().all() else None

    def fisher_product(self, experience: Experience) -> Callable[[Tensor], Tensor]:
        """v ↦ (H + damping·I)·v, where H is the Hessian of the mean KL over a sample of the collect."""
        rng = np.random.default_rng([self.shuffle_seed, self.updates, 0])
        rows = shuffled_parts(experience.inputs, math.ceil(len(experience.inputs) / self.settings.fisher_steps), rng)[0]
        with Tape(self._weights, second_order=True) as tape:
            kl = experience.collected_by[rows].kl(self.policy(experience.inputs[rows])).mean()
        product = tape.curvature(kl)
        return lambda vector: self._ties.average(product(vector)) + self.settings.cg_damping * vector
