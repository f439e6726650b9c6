"""Minibatch policy updates, with the objective as the part that varies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from tianshou.data import Batch
from torch import Tensor

from saferl.constraints import CostStatus, MultiplierRule
from saferl.functional.surrogates import clipped_gain, standardize
from saferl.learners.exploration import FLOOR_PRICE, PROBABILITY_PRICE, Floors, exploration_penalty
from saferl.learners.on_policy import Experience, OnPolicyLearner
from saferl.learners.protocol import Stats
from saferl.networks import Policy
from saferl.networks.distributions import Distribution
from saferl.networks.gradients import ClippedTerms, policy_gradients
from saferl.networks.heads import GaussianHead
from saferl.networks.likelihood import Likelihood, Scored
from saferl.networks.optimizer import Optimizer
from saferl.settings import FirstOrderSettings, PPOSettings
from saferl.stateful import Stateful

_CLIP_RANGE = PPOSettings.model_fields["clip_range"].default
_ANNEALING_SHARE = 0.85  # of a run; in the rest, λ settles on what the final noise costs


@dataclass
class Minibatch:
    ratio: Tensor  # [n] π(a|s) / π_old(a|s)
    advantages: Tensor  # these rows of what `Objective.prepare` returned
    distribution: Distribution
    experience: Experience
    rows: Tensor

    @cached_property
    def kl(self) -> Tensor:
        """KL(π ‖ π_old) [n]"""
        return self.distribution.kl(self.experience.collected_by[self.rows])


class Objective(Stateful, ABC):
    """What the policy minimises. Its numbers, arrays and rules are checkpointed."""

    @abstractmethod
    def prepare(self, experience: Experience, status: CostStatus) -> tuple[Tensor, Stats]:
        """Once a collect: return the advantages [N, ...] that `loss` will use, and anything to log."""

    @abstractmethod
    def loss(self, minibatch: Minibatch) -> Tensor: ...


class Clipped(Objective):
    """PPO (Schulman et al., 2017)."""

    def __init__(self, clip_range: float = _CLIP_RANGE) -> None:
        self.clip_range = clip_range

    def prepare(self, experience: Experience, status: CostStatus) -> tuple[Tensor, Stats]:
        return standardize(experience.advantages[:, 0]), {}

    def loss(self, minibatch: Minibatch) -> Tensor:
        return -clipped_gain(minibatch.ratio, minibatch.advantages, self.clip_range).mean()


class Lagrangian(Clipped):
    """PPO-Lag: the clipped objective on A_reward − λ·A_cost."""

    def __init__(self, rule: MultiplierRule, clip_range: float = _CLIP_RANGE) -> None:
        super().__init__(clip_range)
        self.rule = rule

    def prepare(self, experience: Experience, status: CostStatus) -> tuple[Tensor, Stats]:
        multipliers = self.rule.follow(status)
        return experience.penalized(multipliers), {"lambda": multipliers}


def _clip_range_of(objective: Objective, experience: Experience, advantages: Tensor) -> float | None:
    """ε, if the objective's loss is PPO's, for which the backend has a kernel.

    `Clipped.loss` is tried on some ratios, so that an edit of it takes effect, and is not bypassed by that kernel.
    """
    if not isinstance(objective, Clipped) or getattr(objective.loss, "__func__", None) is not Clipped.loss:
        return None
    rows, clip_range = torch.arange(min(len(advantages), 64), device=advantages.device), objective.clip_range
    ratio = torch.linspace(0, 2 + 2 * clip_range, len(rows), dtype=torch.float32, device=rows.device)
    tried = Minibatch(ratio, advantages[rows], experience.collected_by[rows], experience, rows)
    expected = -torch.minimum(ratio * tried.advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * tried.advantages)
    return clip_range if torch.equal(objective.loss(tried), expected.mean()) else None


def adapted_lr_share(share: float, kl: float, desired_kl: float) -> float:
    """KL grows with the square of a step. One update's is noisy, so the share moves a little at a time."""
    return min(share * min(max((desired_kl / kl) ** 0.5, 0.7), 1.1), 1.0)


class PPOLearner(OnPolicyLearner):
    settings: FirstOrderSettings

    def __init__(
        self, policy: Policy, objective: Objective, costs: int = 0, settings: FirstOrderSettings | None = None
    ) -> None:
        super().__init__(policy, costs, settings or FirstOrderSettings())
        self.objective = objective
        self.optimizer = Optimizer(policy, self.settings)
        self.annealing_left = self.lr_share = 1.0

    def learn(self, batch: Batch, cost_limit: ArrayLike = (), progress: float = 0.0) -> Stats:
        head, final = self.policy.head, self.settings.final_std
        if final is None or not isinstance(head, GaussianHead):
            return super().learn(batch, cost_limit, progress)
        std = head.log_std.detach().exp()
        stats = super().learn(batch, cost_limit, progress)
        # It falls from where it is, so that neither a warm start nor an extended run gets more noise.
        left = max(1 - progress / _ANNEALING_SHARE, 0.0)
        kept = left / self.annealing_left if left < self.annealing_left else 1.0
        head.log_std.detach().copy_((std - (1 - kept) * (std - final).clamp(min=0)).log())
        self.annealing_left = left
        return stats

    def improve(self, experience: Experience, status: CostStatus, decay: float) -> Stats:
        return self.minimize(self.objective, experience, status)

    def minimize(self, objective: Objective, experience: Experience, status: CostStatus, share: float = 1) -> Stats:
        """Take an optimiser step on `objective` for each minibatch, until the passes end or the KL is too large.

        The steps have this `share` of the learning rate.
        """
        settings, rate = self.settings, self.settings.rate("lr", experience.progress) * self.pace * share
        rate *= self.lr_share
        advantages, stats = objective.prepare(experience, status)
        floors = Floors.at(settings.entropy_floor if self.costs else 0.0, experience.progress)
        bonus = settings.entropy_bonus * (1 - experience.progress if settings.entropy_decay else 1)

        def loss_of(scored: Scored, rows: Tensor) -> Tensor:
            ratio, distribution, _ = scored
            loss = objective.loss(Minibatch(ratio, advantages.index_select(0, rows), distribution, experience, rows))
            if bonus:
                loss = loss - bonus * distribution.entropy().mean()
            if (penalty := exploration_penalty(distribution, floors)) is not None:
                loss = loss + penalty
            return loss

        clip_range = _clip_range_of(objective, experience, advantages)
        prices = (floors.entropy, FLOOR_PRICE, floors.probability, PROBABILITY_PRICE)
        terms = ClippedTerms(advantages, clip_range, bonus, *prices) if clip_range else None
        likelihood = Likelihood(self.policy, experience.inputs, experience.actions, experience.log_probs)
        differentiate = policy_gradients(likelihood, self.optimizer.weights, loss_of, terms)
        losses: list[float] = []
        failures, kl = 0, 0.0
        for rows in self.minibatches(experience.inputs, stream=0):
            loss, gradient, kl = differentiate(rows)
            if losses and settings.target_kl and kl > settings.target_kl:
                break
            failures += not self.optimizer.step(gradient, rate)
            losses.append(loss)
        if settings.desired_kl and kl > 0:
            self.lr_share = adapted_lr_share(self.lr_share, kl, settings.desired_kl)
        return stats | {
            "policy_loss": float(np.mean(losses)),
            "kl": kl,
            "lr": rate,
            "gradient_steps": len(losses) - failures,
            "failed_steps": failures,
        }
