"""What the on-policy learners share: advantages for the reward and each cost, and fitting the critics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor

from saferl.constraints.status import CostGauge, CostStatus
from saferl.data.episodes import Episodes, episode_ends
from saferl.errors import SettingsError
from saferl.functional.returns import discounted_returns, generalized_advantages
from saferl.functional.surrogates import standardize, value_loss
from saferl.learners.descent import Descent
from saferl.networks import Critic, Policy
from saferl.networks.distributions import Distribution
from saferl.settings import OnPolicySettings
from saferl.stateful import Stateful

Stats = dict[str, Any]  # numbers, words, or arrays with one number for each cost


@dataclass(frozen=True)
class Experience:
    """A collect, ready to learn from."""

    features: Tensor  # [N, F]
    actions: Tensor  # raw
    collected_by: Distribution
    log_probs: Tensor  # [N]
    advantages: Tensor  # [N, 1 + K], centred, each in units of its critic's scale
    cost_scale: np.ndarray  # [K] the change in episode cost for a unit change in mean cost advantage

    def penalized(self, multipliers: np.ndarray) -> Tensor:
        """A_reward − λ·A_cost [N], standardised."""
        return standardize(self.advantages @ torch.tensor([1, *-multipliers], dtype=torch.float32))


class Sample(NamedTuple):
    action: np.ndarray  # for the environment
    log_prob: Tensor  # of `raw`
    entropy: Tensor
    values: Tensor  # [..., 1 + K]
    raw: Tensor  # before scaling and clipping, as in a batch's `act`


class OnPolicyLearner(Stateful, ABC):
    """Learns from `costs` of a batch's cost columns: all of them if constrained, else 0."""

    def __init__(self, policy: Policy, costs: int, settings: OnPolicySettings) -> None:
        self.policy, self.settings, self.costs = policy, settings, costs
        self.critic = Critic(policy.encoder.size, 1 + costs, policy.settings)
        self.critic_descent = Descent(self.critic.parameters(), settings.optimizer, settings.max_grad_norm)
        self.gauge = CostGauge()
        self.shuffle_seed, self.updates = int(torch.randint(2**31, ())), 0
        self.use_second_core = True

    @abstractmethod
    def improve(self, experience: Experience, status: CostStatus, decay: float) -> Stats:
        """Update the policy. `decay` falls from 1 to 0 over the run, unless `lr_decay` is off."""

    def learn(self, batch: Batch, cost_limit: Any = (), progress: float = 0.0) -> Stats:
        """Update from a collector's batch, and return the mean losses, the rate and other diagnostics.

        `cost_limit` is what to hold each mean episode cost to; `progress` is the share of the run that is done.
        """
        status = self._read_costs(batch, cost_limit)
        encoder, decay = self.policy.encoder, 1 - progress if self.settings.lr_decay else 1.0
        is_first = encoder.needs_data
        if is_first:  # a new policy all but ignores its input, so rescaling that hardly changes how it acted
            encoder.observe(batch.obs)
        experience, values, targets = self._estimate(batch, status)

        # The critics share nothing with the policy, so the result is the same on one core or two.
        with ThreadPoolExecutor(1) as second_core:
            fitting = second_core.submit(self._fit_critic, experience.features, values, targets, decay)
            if not self.use_second_core:
                fitting.result()
            stats = self.improve(experience, status, decay)
        value_losses, failures = fitting.result()

        if not is_first:
            encoder.observe(batch.obs)
        self.updates += 1
        entropy = experience.collected_by.entropy().mean().item()
        return stats | {
            "value_loss": value_losses,
            "entropy": entropy,
            "failed_steps": stats["failed_steps"] + failures,
        }

    def minibatches(self, size: int, stream: int) -> Iterator[Tensor]:
        """The rows of each minibatch, over all passes. The policy and the critics each have their own `stream`."""
        rng = np.random.default_rng([self.shuffle_seed, self.updates, stream])
        batch_size = self.settings.batch_size or min(max(size // 16, 256), 2048)
        for _ in range(self.settings.passes):
            yield from torch.from_numpy(rng.permutation(size)).tensor_split(max(round(size / batch_size), 1))

    def _read_costs(self, batch: Batch, cost_limit: Any) -> CostStatus:
        if not len(batch) or not (batch.terminated[-1] or batch.truncated[-1]):
            raise SettingsError(
                "A batch must hold whole episodes, one after another, as the collector gives them."
            )
        aim = np.atleast_1d(np.asarray(cost_limit, float)) if self.costs else np.zeros(0)
        if self.costs and not len(aim) == batch.cost.shape[1] == self.costs:
            raise SettingsError(
                f"This learner has {self.costs} cost(s), but got {len(aim)} limit(s) and {batch.cost.shape[1]} "
                "cost column(s)."
            )
        episodes = Episodes.of(batch)
        return self.gauge.read(episodes.costs.mean(0)[: self.costs], aim, float(episodes.lengths.mean()))

    @torch.no_grad()
    def _estimate(self, batch: Batch, status: CostStatus) -> tuple[Experience, Tensor, Tensor]:
        """Return the experience, and the critics' standardised values and targets."""
        settings, encoder, critic = self.settings, self.policy.encoder, self.critic
        signals, ends = np.column_stack([batch.rew, batch.cost[:, : self.costs]]), episode_ends(batch)
        discounts = np.array([settings.gamma, *[settings.cost_gamma] * self.costs])
        critic.observe(torch.from_numpy(discounted_returns(signals, ends, discounts)))

        features = encoder(batch.obs, batch.step)
        values = critic(features)
        final_values = critic(encoder(batch.obs_next[ends], batch.step[ends] + 1)).numpy()
        final_values[batch.terminated[ends] | (encoder.horizon is not None)] = 0
        advantages = torch.from_numpy(
            generalized_advantages(
                signals, values.numpy(), ends, final_values, discounts, settings.gae_lambda
            )
        )

        actions, collected_by = torch.as_tensor(batch.act), self.policy(features)
        experience = Experience(
            features,
            actions,
            collected_by,
            collected_by.log_prob(actions),
            advantages=((advantages - advantages.mean(0)) / critic.scale).float(),
            cost_scale=status.episode_length * critic.scale[1:].numpy(),
        )
        return experience, critic.standardize(values), critic.standardize(values + advantages)

    def _fit_critic(
        self, features: Tensor, values: Tensor, targets: Tensor, decay: float
    ) -> tuple[float, int]:
        settings, losses, failures = self.settings, [], 0
        for rows in self.minibatches(len(features), stream=1):
            predicted = self.critic.network(features.index_select(0, rows))
            wanted, before = targets.index_select(0, rows), values.index_select(0, rows)
            loss = value_loss(predicted, wanted, before, settings.value_loss, settings.value_clip)
            failures += not self.critic_descent.step(loss, settings.critic_lr * decay)
            losses.append(loss.item())
        return float(np.mean(losses)), failures

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        """See `Policy.predict`."""
        return self.policy.predict(*args, **kwargs)

    def sample(self, observation: Any, steps: Any = None) -> Sample:
        """Draw an action for one observation or a batch. The tensors carry gradients."""
        obs, is_single = self.policy.as_batch(observation)
        features = self.policy.encoder(obs, steps if steps is None else np.atleast_1d(steps))
        distribution = self.policy(features)
        raw = distribution.sample(torch.from_numpy(self.policy.draw_noise(len(obs)))).detach()
        action = self.policy.head.to_env(raw.numpy())
        parts = (action, distribution.log_prob(raw), distribution.entropy(), self.critic(features), raw)
        return Sample(*(part[0] if is_single else part for part in parts))

    @torch.no_grad()
    def value(self, observation: Any, steps: Any = None) -> np.ndarray:
        """The expected discounted reward and costs [..., 1 + K], for one observation or a batch."""
        obs, is_single = self.policy.as_batch(observation)
        values = self.critic(
            self.policy.encoder(obs, steps if steps is None else np.atleast_1d(steps))
        ).numpy()
        return values[0] if is_single else values
