"""What SAC, TD3 and DDPG share: Q-critics with an output for the reward and each cost, and the order of an update."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from saferl.functional.random import normal_rows, uniform_rows
from saferl.learners.off_policy import Fitted, Labelled, OffPolicyLearner
from saferl.networks import Policy
from saferl.networks.encoder import Inputs
from saferl.networks.network import Ensemble, Network
from saferl.networks.optimizer import Optimizer, Target
from saferl.networks.sampling import Sampler
from saferl.settings.per_step import ActorCriticSettings


def clipped_double_q(values: Tensor) -> Tensor:
    """[n, S] from two critics' `values` [2, n, S]: the lower estimate of the reward, and each cost's mean.

    A cost needs no pessimism, since λ corrects for the level of its estimate.
    """
    first, second = values.unbind()
    is_reward = torch.arange(first.shape[1], device=first.device) == 0
    # How far to go from the first estimate to the second. As a constant, it keeps the backward pass short.
    return first.lerp(second, torch.where(is_reward, (second < first).to(first.dtype), 0.5))


class ActorCriticLearner(OffPolicyLearner):
    """Each update fits the critics to `targets`, and then lowers `policy_loss`.

    Args:
        critics: How many Q-networks it has.
        action_noise: The standard deviation of the noise that it adds to actions to explore.
        policy_delay: Updates of the critics for each one of the policy and of the target networks.
    """

    settings: ActorCriticSettings
    transient = ("_preference",)

    def __init__(
        self,
        policy: Policy,
        costs: int,
        settings: ActorCriticSettings,
        critics: int,
        action_noise: float = 0.0,
        policy_delay: int = 1,
    ) -> None:
        super().__init__(policy, costs, settings)
        width = policy.head.noise_size
        members = [Network(policy.encoder, 1 + costs, policy.settings, 0.1, width) for _ in range(critics)]
        for member in members:
            if policy.encoder.mirror:
                member.make_symmetric(policy.encoder.mirror, reads_actions=True)
        self.critics = Ensemble(members).to(policy.device)
        self.target = Target(self.critics)
        self.critic_optimizer, self.optimizer = Optimizer(self.critics, settings), Optimizer(policy, settings)
        self.preference = np.eye(1 + costs)[0]  # (1, −λ) / (1 + Σλ)
        self._action_noise, self._policy_delay = action_noise, policy_delay

    @abstractmethod
    def policy_loss(self, inputs: Inputs, preference: Tensor) -> tuple[Tensor, dict[str, float]]:
        """What the policy minimises, and anything to log. `preference` is (1, −λ) / (1 + Σλ)."""

    def set_preference(self, preference: np.ndarray) -> None:
        self.preference = preference / abs(preference).sum()

    def begin(self, progress: float) -> None:
        super().begin(progress)
        self._critic_rate = self.settings.rate("critic_lr", progress) if self.settings.critic_lr else self._rate
        self._preference = self.policy.encoder.tensor(self.preference)

    def noise(self, count: int) -> Tensor:
        """Standard normal noise for `count` actions."""
        noise = self._noise_rng.standard_normal((count, self.policy.head.noise_size), np.float32)
        return self.policy.encoder.tensor(noise)

    def sampler(self, deterministic: bool = False) -> Sampler:
        own, head = self.policy.sampler(), self.policy.head

        def sample(
            obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, masks: np.ndarray | None, ids: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            raw, actions = own(obs, steps, seeds, masks, ids)
            if self.acts_at_random:
                raw = (2 * uniform_rows(~seeds, steps, head.noise_size) - 1).astype(np.float32)
            elif self._action_noise:
                raw = (raw + self._action_noise * normal_rows(~seeds, steps, head.noise_size)).clip(-1, 1)
            else:
                return raw, actions
            return raw, head.to_env(self.policy.encoder.tensor(raw)).numpy(force=True)

        return sample

    def gradient_step(self, minibatch: Labelled) -> Fitted:
        with self.critic_optimizer.tape() as tape:
            values = self.critics(minibatch.inputs, minibatch.actions)
            loss = self.value_loss(values, minibatch)
        succeeded = self.critic_optimizer.step(tape.gradient(loss), self._critic_rate)
        stats = {"value_loss": loss.item()}
        if (self.updates + 1) % self._policy_delay == 0 and self.pace:
            with self.optimizer.tape() as tape:
                loss, logged = self.policy_loss(minibatch.inputs, self._preference)
            succeeded &= self.optimizer.step(tape.gradient(loss), self._rate * self.pace)
            stats |= logged | {"policy_loss": loss.item()}
        self.update_target(self.target, self._policy_delay)
        return Fitted(values.detach(), stats, succeeded)
