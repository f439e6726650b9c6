"""What the replay learners share: when to update, the sampled transitions, and fitting action values."""

import pickle
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor

from saferl.data.replay import Replay
from saferl.data.transitions import Transitions
from saferl.learners.per_step import PerStepLearner
from saferl.learners.protocol import Collected, Stats
from saferl.networks import Policy
from saferl.networks.encoder import Inputs
from saferl.networks.losses import mean_value_loss, value_losses
from saferl.networks.optimizer import Target
from saferl.settings.per_step import OffPolicySettings

_LARGEST_DEFAULT_BUFFER = 1_000_000
# Several updates share one sampling and one computation of their targets, which saves most of the time of both.
_MOST_AT_ONCE, _MOST_BYTES = 16, 4_000_000


class Replayed(NamedTuple):
    """Sampled n-step transitions."""

    inputs: Inputs
    actions: Tensor
    signals: Tensor  # [n, 1 + K] the reward and the costs, each in units of the learner's scale
    discounts: Tensor  # [n, 1 + K], 0 at termination
    next_inputs: Inputs


class Labelled(NamedTuple):
    """The minibatch of one update."""

    inputs: Inputs
    actions: Tensor
    targets: Tensor  # [n, 1 + K]
    weights: Tensor | None  # [n] that undo prioritised sampling


class Fitted(NamedTuple):
    """What one update did."""

    values: Tensor  # [critics, n, 1 + K] before it
    stats: dict[str, float]
    succeeded: bool  # whether every gradient was finite


def return_range(least: np.ndarray, greatest: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """The least and the greatest discounted return [2, S] of signals in that range, if any step may be the last."""
    horizon = 1 / np.maximum(1 - discounts, 1e-9)
    return np.array([np.minimum(least, least * horizon), np.maximum(greatest, greatest * horizon)])


class OffPolicyLearner(PerStepLearner):
    """A subclass gives `sampler`, `set_preference`, `targets` and `gradient_step`."""

    policy: Policy
    settings: OffPolicySettings
    is_warm_start = False  # whether it starts from a policy that already acts well
    pace = 1.0  # a factor on the policy's learning rate, which a warm start raises from 0
    transient: ClassVar[tuple[str, ...]] = ("_value_losses", "_mean_loss", "_seen", "_sampling_rng", "_noise_rng")

    def __init__(self, policy: Policy, costs: int, settings: OffPolicySettings) -> None:
        super().__init__(policy, costs, settings)
        # A run may pass its step budget by most of an episode, which the oldest rows can give way to.
        size = settings.buffer_size or min(getattr(settings, "steps", None) or np.inf, _LARGEST_DEFAULT_BUFFER)
        Replay.check_memory(int(size), policy.packer.row_bytes, policy.head.inputs + costs)
        self.replay = Replay(int(size), self._discounts, settings)
        self.seed, self.updates_due = int(torch.randint(2**31, ())), 0.0
        self._value_losses = value_losses(settings.value_loss, each=True)
        self._mean_loss = mean_value_loss(settings.value_loss)
        self._seen: list[np.ndarray] = []  # observations that the normaliser has yet to take in

    @abstractmethod
    def targets(self, replayed: Replayed) -> Tensor:
        """What the action values are fitted to [n, 1 + K]."""

    @abstractmethod
    def gradient_step(self, minibatch: Labelled) -> Fitted:
        """Make one update."""

    @property
    def is_warming_up(self) -> bool:
        return self.scales.steps < self.settings.learning_starts

    @property
    def acts_at_random(self) -> bool:
        """Whether it explores by uniform actions: while it warms up, unless it starts from a trained policy."""
        return self.is_warming_up and not self.is_warm_start

    @property
    def scale(self) -> np.ndarray:
        """[1 + K] The units of the signals that the networks learn."""
        return self.scales.size if self.settings.normalize_rewards else np.ones(1 + self.costs)

    def begin(self, progress: float) -> None:
        super().begin(progress)
        self._sampling_rng, self._noise_rng = np.random.default_rng([self.seed, self.collects]).spawn(2)

    def note(self, step: Transitions) -> None:
        super().note(step)
        self.replay.add(step)
        if self.policy.encoder.normalizes:
            self._seen.append(step.obs.copy())
        if not self.is_warming_up:
            self.updates_due += self.settings.updates_per_step * len(step.ids)

    def learn_from(self, step: Transitions) -> None:
        self.note(step)
        if self.replay.waiting >= self.settings.update_every:
            self.catch_up()

    def catch_up(self) -> None:
        self.replay.flush()
        if self.updates_due >= 1 and self.policy.encoder.needs_data:
            self._update_normalizer()
        while len(self.replay) and (count := int(min(self.updates_due, self.updates_left, self._most_at_once()))):
            self.updates_due -= count
            self._make_updates(count)

    def _most_at_once(self) -> float:
        """Few enough that the target networks hardly move meanwhile. Priorities change with every update."""
        settings, period = self.settings, self.settings.target_period
        steady = period - self.updates % period if period else 0.5 / settings.tau
        fitting = _MOST_BYTES / (settings.batch_size * self.policy.packer.row_bytes)
        return 1 if settings.prioritized else max(min(_MOST_AT_ONCE, steady, fitting), 1)

    def _make_updates(self, count: int) -> None:
        size, hooks, scale = self.settings.batch_size, self._hooks, self.scale[0]
        rows, indices, weights = self.replay.sample(count * size, self._sampling_rng, self._progress)
        seen = []  # Q, target and n-step sum of the reward, for each update
        for index, (minibatch, rewards) in enumerate(self._minibatches(rows, weights)):
            if hooks.before_update:
                shown = rows[index * size : (index + 1) * size]
                untouched = pickle.dumps(shown)
                hooks.before_update(shown)
                if pickle.dumps(shown) != untouched:
                    ((minibatch, rewards),) = self._minibatches(shown, weights)
            values, stats, succeeded = self.gradient_step(minibatch)
            seen.append((values, minibatch.targets, rewards))
            if succeeded and weights is not None:
                self.replay.update_priorities(
                    indices, (values - minibatch.targets).abs().mean((0, 2)).numpy(force=True)
                )
            shown_too = (
                {name: each[0] for name, each in _value_stats(seen[-1:], scale).items()} if hooks.after_update else {}
            )
            self.count_update(stats, succeeded, shown_too)
        for name, each in _value_stats(seen, scale).items():
            self._logged[name] += each

    def _minibatches(self, rows: Batch, weights: np.ndarray | None) -> Iterator[tuple[Labelled, Tensor]]:
        """Each with the signals of its transitions."""
        replayed, size = self.prepare(rows), self.settings.batch_size
        with torch.no_grad():
            targets = self.targets(replayed)
        if self.settings.clip_targets:
            least, greatest = (np.array([self.scales.least, self.scales.greatest]) - self.allowance) / self.scale
            targets = targets.clamp(*self.policy.encoder.tensor(return_range(least, greatest, self._discounts)))
        importance = None if weights is None else self.policy.encoder.tensor(weights)
        columns = (replayed.actions, targets, replayed.signals, replayed.inputs.features, *replayed.inputs.images)
        for actions, own_targets, signals, features, *images in zip(
            *(each.split(size) for each in columns), strict=True
        ):
            yield Labelled(Inputs(features, tuple(images)), actions, own_targets, importance), signals

    def update(self, collected: Collected, aim: np.ndarray, progress: float) -> Stats:
        self.replay.flush()
        self._update_normalizer()
        return super().update(collected, aim, progress)

    def _update_normalizer(self) -> None:
        if self._seen:
            self.policy.encoder.observe(np.concatenate(self._seen))
            self._seen.clear()

    def prepare(self, rows: Batch) -> Replayed:
        """Encode and scale rows of the replay."""
        encoder, info = self.policy.encoder, rows.info
        has_ended = rows.terminated if encoder.horizon is None else rows.terminated | rows.truncated
        powers = self._discounts ** np.arange(self.settings.n_step + 1)[:, None]
        allowed = (self.allowance * powers.cumsum(0))[info.span - 1]
        return Replayed(
            encoder(rows.obs, info.step),
            encoder.tensor(rows.act),
            encoder.tensor((info.signals - allowed) / self.scale),
            encoder.tensor(powers[info.span] * ~has_ended[:, None]),
            encoder(rows.obs_next, info.step_next, info.get("mask_next")),
        )

    def value_loss(self, values: Tensor, minibatch: Labelled) -> Tensor:
        """The mean loss of `values` [critics, n, S], with each row's importance weight if there are any."""
        targets = minibatch.targets.expand_as(values)
        if minibatch.weights is None:
            return self._mean_loss(values, targets)
        return (self._value_losses(values, targets) * minibatch.weights[:, None]).mean()

    def update_target(self, target: Target, delay: int = 1) -> None:
        """A Polyak update at every `delay`th update; or with `target_period`, a copy at that period."""
        period = self.settings.target_period
        if (self.updates + 1) % (period or delay) == 0:
            target.update(1.0 if period else self.settings.tau)


def _value_stats(seen: list[tuple[Tensor, Tensor, Tensor]], scale: float) -> dict[str, list[float]]:
    """For each update, the mean, least and greatest Q, target and n-step sum of the reward, in its own units."""
    values, targets, signals = (torch.stack(each).numpy(force=True)[..., 0] for each in zip(*seen, strict=True))
    columns = {"q": values[:, 0], "q_target": targets, "replayed_reward": signals}
    stats = {"q_std": columns["q"].std(1, dtype=float)}
    for name, column in columns.items():
        stats |= {name: column.mean(1, dtype=float), f"{name}_min": column.min(1), f"{name}_max": column.max(1)}
    return {name: (scale * each).tolist() for name, each in stats.items()}
