"""What the on-policy learners share: advantages for the reward and each cost, and fitting the critics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from tianshou.data import Batch
from torch import Tensor

from saferl.constraints.status import CostGauge, CostStatus
from saferl.data import Collector
from saferl.data.episodes import Episodes
from saferl.errors import SettingsError
from saferl.functional.surrogates import standardize
from saferl.learners.advantages import Estimates, estimate_advantages
from saferl.learners.protocol import Collected, Hooks, Stats
from saferl.machine import default_threads
from saferl.networks import Critic, Policy
from saferl.networks.distributions import Distribution
from saferl.networks.encoder import Inputs
from saferl.networks.gradients import value_gradients
from saferl.networks.optimizer import Optimizer
from saferl.networks.threads import kernel_threads
from saferl.settings import OnPolicySettings
from saferl.stateful import Stateful


@dataclass(frozen=True)
class Experience:
    """A collect, ready to learn from."""

    inputs: Inputs
    actions: Tensor  # raw
    collected_by: Distribution
    log_probs: Tensor  # [N]
    advantages: Tensor  # [N, 1 + K], centred, each in units of its critic's scale
    cost_scale: np.ndarray  # [K] the change in episode cost for a unit change in mean cost advantage
    progress: float = 0.0  # the share of the run that is done

    def penalized(self, multipliers: np.ndarray) -> Tensor:
        """A_reward − λ·A_cost [N], standardised."""
        return standardize(self.advantages @ self.advantages.new_tensor([1, *-multipliers]))


class Sample(NamedTuple):
    action: np.ndarray  # for the environment; a structured array for a Dict or a Tuple
    log_prob: Tensor  # of `raw`
    entropy: Tensor
    values: Tensor  # [..., 1 + K]
    raw: Tensor  # before scaling and clipping, as in a batch's `act`


def _at_once(job: Callable[..., object], *arguments: object) -> Future:
    done: Future = Future()
    done.set_result(job(*arguments))
    return done


def shuffled_parts(inputs: Inputs, count: int, rng: np.random.Generator) -> list[Tensor]:
    """The rows, dealt into up to `count` parts. For networks with a memory, episodes stay whole and in order."""
    if inputs.steps is None:
        parts = np.array_split(rng.permutation(len(inputs)), count)
    else:
        episodes = np.split(np.arange(len(inputs)), np.flatnonzero(inputs.steps.numpy(force=True) == 0)[1:])
        hands = np.array_split(rng.permutation(len(episodes)), min(count, len(episodes)))
        parts = [np.concatenate([episodes[index] for index in hand]) for hand in hands]
    return [torch.from_numpy(part).to(inputs.features.device) for part in parts]


class OnPolicyLearner(Stateful, ABC):
    """Learns from `costs` of a batch's cost columns: all of them if constrained, else 0."""

    transient: ClassVar[tuple[str, ...]] = ("threads",)
    updates_while_collecting = False
    pace = 1.0  # a factor on the size of the policy's step, which a warm start raises from near 0

    def __init__(self, policy: Policy, costs: int, settings: OnPolicySettings) -> None:
        self.policy, self.settings, self.costs = policy, settings, costs
        # A user's network may rely on the layout of the observation, which an episodic critic adds to.
        is_episodic = settings.episodic_critics and policy.settings.network is None
        self.critic = Critic(policy.encoder, 1 + costs, policy.settings, is_episodic).to(policy.device)
        self.critic_optimizer = Optimizer(self.critic, settings)
        self.gauge = CostGauge()
        self.shuffle_seed, self.updates = int(torch.randint(2**31, ())), 0
        self.threads: int = getattr(settings, "threads", None) or default_threads()

    @abstractmethod
    def improve(self, experience: Experience, status: CostStatus, decay: float) -> Stats:
        """Update the policy. `decay` is the factor that `lr_decay` puts on step sizes by now."""

    def collect(self, collector: Collector, episodes: int, progress: float, hooks: Hooks) -> Collected:
        batch = collector.collect(self.policy, episodes)
        return Collected(Episodes.of(batch).by_game(collector.env.agents), batch=batch)

    def update(self, collected: Collected, aim: np.ndarray, progress: float) -> Stats:
        assert collected.batch is not None
        return self.learn(collected.batch, aim, progress)

    def learn(self, batch: Batch, cost_limit: ArrayLike = (), progress: float = 0.0) -> Stats:
        """Update from a collector's batch, and return the mean losses, the rate and other diagnostics.

        `cost_limit` is what to hold each mean episode cost to; `progress` is the share of the run that is done.
        """
        status = self._read_costs(batch, cost_limit, progress)
        encoder = self.policy.encoder
        is_first = encoder.needs_data
        if is_first:  # a new policy all but ignores its input, so rescaling that hardly changes how it acted
            encoder.observe(batch.obs)
        inputs = encoder(batch.obs, batch.step, batch.get("mask"))

        # Unless a user's network shares weights between them, the critics and the policy learn side by side.
        is_apart = self.threads > 1 and set(self.policy.parameters()).isdisjoint(self.critic.parameters())
        for_critics = self.threads // 2 if is_apart else self.threads
        with ThreadPoolExecutor(1) as pool, kernel_threads(self.threads - for_critics * is_apart):
            beside: Callable[..., Future] = pool.submit if is_apart else _at_once
            acted = beside(self._recall_actions, batch, inputs)
            estimates = estimate_advantages(self.critic, encoder, batch, inputs, self.costs, self.settings)
            cost_scale = status.episode_length * self.critic.scale[1:].numpy(force=True)
            fitting = beside(self.fit_critic, estimates, self.settings.rate("critic_lr", progress), for_critics)
            observing = None if is_first else beside(encoder.observe, batch.obs)
            actions, collected_by, log_probs = acted.result()
            experience = Experience(
                inputs, actions, collected_by, log_probs, estimates.advantages, cost_scale, progress
            )
            stats = self.improve(experience, status, self.settings.decay(progress) * self.pace)
        value_loss, failures = fitting.result()
        if observing:
            observing.result()

        self.updates += 1
        entropy = experience.collected_by.entropy().mean().item()
        return stats | {"value_loss": value_loss, "entropy": entropy, "failed_steps": stats["failed_steps"] + failures}

    def minibatches(self, inputs: Inputs, stream: int) -> Iterator[Tensor]:
        """The rows of each minibatch, over all passes. The policy and the critics each have their own `stream`."""
        rng = np.random.default_rng([self.shuffle_seed, self.updates, stream])
        size = self.settings.batch_size or min(max(len(inputs) // 8, 64), 2048)
        for _ in range(self.settings.passes):
            yield from shuffled_parts(inputs, max(round(len(inputs) / size), 1), rng)

    def _read_costs(self, batch: Batch, cost_limit: ArrayLike, progress: float) -> CostStatus:
        if not len(batch) or not (batch.terminated[-1] or batch.truncated[-1]):
            raise SettingsError("A batch must hold whole episodes, one after another, as the collector gives them.")
        aim = np.atleast_1d(np.asarray(cost_limit, float)) if self.costs else np.zeros(0)
        if self.costs and not len(aim) == batch.cost.shape[1] == self.costs:
            raise SettingsError(
                f"This learner has {self.costs} cost(s), but got {len(aim)} limit(s) and {batch.cost.shape[1]} "
                "cost column(s)."
            )
        episodes = Episodes.of(batch)
        return self.gauge.measure(episodes.costs[:, : self.costs], aim, len(batch) / len(episodes), progress)

    @torch.no_grad()
    def _recall_actions(self, batch: Batch, inputs: Inputs) -> tuple[Tensor, Distribution, Tensor]:
        actions, collected_by = self.policy.encoder.tensor(batch.act), self.policy(inputs)
        return actions, collected_by, collected_by.log_prob(actions)

    def fit_critic(self, estimates: Estimates, rate: float, threads: int) -> tuple[float, int]:
        """Fit the critics to `estimates`. Return the mean loss, and how many steps were not finite."""
        optimizer, settings, losses, failures = self.critic_optimizer, self.settings, [], 0
        inputs, old, targets = estimates.inputs, estimates.values, estimates.targets
        differentiate = value_gradients(
            self.critic.network, optimizer.weights, inputs, targets, old, settings.value_loss, settings.value_clip
        )
        with kernel_threads(threads):
            for rows in self.minibatches(inputs, stream=1):
                loss, gradient, _ = differentiate(rows)
                failures += not optimizer.step(gradient, rate)
                losses.append(loss)
        return float(np.mean(losses)), failures

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        """See `Policy.predict`."""
        return self.policy.predict(*args, **kwargs)

    def sample(
        self, observation: object, steps: ArrayLike | None = None, action_masks: ArrayLike | None = None
    ) -> Sample:
        """Draw an action for one observation or a batch. The tensors carry gradients.

        `steps` is how many steps came before each, which only `finite_horizon` and `recurrent` need. With a
        memory, pass whole episodes.
        """
        obs, masks, is_single = self.policy.read(observation, action_masks)
        inputs = self.policy.encoder(obs, steps if steps is None else np.atleast_1d(steps), masks)
        distribution = self.policy(inputs)
        raw = distribution.sample(self.policy.encoder.tensor(self.policy.draw_noise(len(obs)))).detach()
        action = self.policy.head.pack(self.policy.head.numbers(raw).numpy(force=True))
        values = self.critic(self.critic.with_context(inputs, steps))
        parts = (action, distribution.log_prob(raw), distribution.entropy(), values, raw)
        return Sample(*(part[0] if is_single else part for part in parts))

    @torch.no_grad()
    def value(self, observation: object, steps: ArrayLike | None = None) -> np.ndarray:
        """The expected discounted reward and costs [..., 1 + K], for one observation or a batch.

        `steps` is how many steps came before each. Episodic critics take it for 0 if it is not given.
        """
        obs, is_single = self.policy.packer.as_batch(observation)
        inputs = self.policy.encoder(obs, steps if steps is None else np.atleast_1d(steps))
        values = self.critic(self.critic.with_context(inputs, steps)).numpy(force=True)
        return values[0] if is_single else values
