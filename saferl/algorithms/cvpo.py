"""CVPO (Liu et al., 2022): weigh sampled actions to the best that a limit and a KL bound allow, and fit the policy.

The E-step's weights are q(a|s) ∝ exp((Q − λ·Q_cost) / η). The M-step is MPO's, with the mean and the standard deviation
each in a trust region of its own about a slowly moving copy of the policy. All multipliers follow their dual gradients.
"""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence

from saferl.algorithms.base import Algorithm, register
from saferl.algorithms.sac import squashed_head
from saferl.learners.actor_critic import ActorCriticLearner
from saferl.learners.off_policy import Fitted, Labelled, Replayed
from saferl.learners.protocol import Collected, Stats
from saferl.networks import Policy
from saferl.networks.distributions import Squashed
from saferl.networks.encoder import Inputs
from saferl.networks.optimizer import Target
from saferl.settings import Count, Fraction, Positive, setting
from saferl.settings.base import PUBLISHED, Tuned
from saferl.settings.per_step import ActorCriticSettings

_LOG_RATE, _LOG_RANGE = 0.05, 12.0  # η and the M-step's multipliers move in proportion, since their sizes are unknown


class CVPOSettings(ActorCriticSettings):
    """CVPO"""

    action_samples: Count = setting(8, "Actions that the E-step weighs in each state.", ge=2, le=1024)
    weights_kl: Positive = setting(0.5, "The E-step's bound on the KL of its weights from the policy.")
    mean_kl: Positive = setting(0.2, "The M-step's bound on the KL by which the mean moves.")
    std_kl: Positive = setting(0.002, "Likewise for the standard deviation.")
    multiplier_rate: Positive = setting(0.2, "How far λ moves in one collect, for a cost that is twice its aim.")
    multiplier_warmup: Fraction = setting(0.0, "That rate rises from zero over this share of the run.")
    correct_threshold: bool = setting(
        True, "Move the bound on Q_cost by the critics' measured bias, so that the episodes' cost meets its aim."
    )

    tuned: ClassVar[Tuned] = {PUBLISHED: {"correct_threshold": False}}


def action_weights(values: Tensor, preference: Tensor, temperature: float) -> tuple[Tensor, float]:
    """The E-step's weights [M, n] for `values` [M, n, S] of M actions in n states, and their mean KL from uniform."""
    log_weights = (values @ preference / temperature).log_softmax(0)
    weights = log_weights.exp()
    return weights, float((weights * log_weights).sum(0).mean()) + math.log(len(values))


def fitting_losses(policy: Normal, old: Normal, draws: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The M-step's −Σ q·log π of `draws` [M, n, A], and KL(old ‖ π) [2]: first for the new mean, then the new scale."""
    parts = Normal(policy.loc, old.scale, False), Normal(old.loc, policy.scale, False)
    log_probs = (parts[0].log_prob(draws) + parts[1].log_prob(draws)).sum(-1)
    return -(weights * log_probs).sum(0).mean(), torch.stack(
        [kl_divergence(old, each).sum(-1).mean() for each in parts]
    )


def _before_tanh(actions: Squashed) -> Normal:
    return Normal(actions.mean, actions.log_std.exp(), False)


def value_of_episode_cost(decisions: float, discounts: np.ndarray) -> np.ndarray:
    """The discounted value [K] of a cost of 1 that is spread evenly over an episode."""
    return (discounts[:, None] ** np.arange(max(round(decisions), 1))).mean(1)


class CVPOLearner(ActorCriticLearner):
    settings: CVPOSettings

    def __init__(self, policy: Policy, costs: int, settings: CVPOSettings) -> None:
        super().__init__(policy, costs, settings, critics=1)
        self.old_policy = Target(policy.network)
        self.log_duals = np.zeros(3)  # η, and the multipliers of the mean's and the deviation's bounds
        self.thresholds, self.units, self.step_size = np.zeros(costs), np.ones(costs), 0.0
        self.cost_values, self.updates_before = np.zeros(costs), 0  # the sum of E_q[Q_cost] since that update

    def targets(self, replayed: Replayed) -> Tensor:
        after = replayed.next_inputs
        actions = self.policy(after).sample(self.noise(len(after)))
        return replayed.signals + replayed.discounts * self.target.network(after, actions)[0]

    def policy_loss(self, inputs: Inputs, preference: Tensor) -> tuple[Tensor, dict[str, float]]:
        settings, duals, count = self.settings, np.exp(self.log_duals), len(inputs)
        with torch.no_grad():
            old = _before_tanh(self.policy.head(self.old_policy.network(inputs)))
            draws = old.loc + old.scale * self.noise(settings.action_samples * count).unflatten(0, (-1, count))
            rows = torch.arange(count, device=draws.device).repeat(len(draws))
            values = self.critics(inputs[rows], draws.tanh().flatten(0, 1))[0].unflatten(0, (-1, count))
            weights, weights_kl = action_weights(values, preference, duals[0])
        loss, moved = fitting_losses(_before_tanh(self.policy(inputs)), old, draws, weights)

        shares = np.array([weights_kl, *moved.tolist()]) / (settings.weights_kl, settings.mean_kl, settings.std_kl)
        expected = (weights[..., None] * values[..., 1:]).sum(0).mean(0).numpy(force=True)
        if np.isfinite([*shares, *expected]).all():
            self.log_duals = (self.log_duals + _LOG_RATE * (shares - 1).clip(max=1)).clip(-_LOG_RANGE, _LOG_RANGE)
            self._follow_costs(expected)
        return loss + moved @ moved.new_tensor(duals[1:]), {"temperature": duals[0], "kl": float(moved.detach().sum())}

    def _follow_costs(self, expected: np.ndarray) -> None:
        self.cost_values = self.cost_values + expected
        excess = ((expected - self.thresholds) / self.units).clip(-1, 1)
        self.multipliers = np.maximum(self.multipliers + self.step_size * self._gain() * excess, 0)
        self.set_preference(np.array([1, *-self.multipliers]))
        self._preference = self.policy.encoder.tensor(self.preference)

    def gradient_step(self, minibatch: Labelled) -> Fitted:
        fitted = super().gradient_step(minibatch)
        self.update_target(self.old_policy)
        return fitted

    def update(self, collected: Collected, aim: np.ndarray, progress: float) -> Stats:
        """Turn the aim for an episode into the E-step's bound on Q_cost."""
        episodes, made = collected.episodes, self.updates - self.updates_before
        if made:
            length = float(episodes.lengths.mean())
            status = self.gauge.measure(episodes.costs, aim, length, progress)
            value = value_of_episode_cost(length / getattr(self.settings, "action_repeat", 1), self._discounts[1:])
            value *= np.where(self._is_mean, length, 1) / self.scale[1:]
            self.allowance[1:] = np.where(self._is_mean & (self.multipliers > 0), aim, self.allowance[1:])
            self.thresholds = value * (aim - self.allowance[1:])
            if self.settings.correct_threshold:
                self.thresholds = self.cost_values / made + value * (aim - status.cost)
            warmth = min(progress / self.settings.multiplier_warmup, 1) if self.settings.multiplier_warmup else 1
            self.units, self.step_size = value * status.unit, warmth * self.settings.multiplier_rate / made
            self.cost_values, self.updates_before = np.zeros(self.costs), self.updates
        return super().update(collected, aim, progress) | {"lambda": self.multipliers}


# liuzuxin/FSRL, fsrl/config/cvpo_cfg.py, by the paper's first author
PAPER = {
    "hidden_sizes": (128, 128), "lr": 5e-4, "critic_lr": 1e-3, "batch_size": 256, "buffer_size": 200_000, "tau": 0.05,
    "gamma": 0.97, "cost_gamma": 0.97, "n_step": 2, "updates_per_step": 0.2, "action_samples": 16, "weights_kl": 0.02,
    "mean_kl": 0.005, "std_kl": 0.0005, "max_grad_norm": None, "normalize_obs": False,
}  # fmt: skip

CVPO = register(
    Algorithm(
        "cvpo",
        "Constrained variational policy optimisation",
        CVPOLearner,
        (CVPOSettings,),
        True,
        {},
        squashed_head,
        PAPER,
    )
)
