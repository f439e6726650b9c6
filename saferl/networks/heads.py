"""Heads make a distribution from a network's outputs, and turn its raw actions into the environment's."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from saferl.envs.spaces import choice_counts
from saferl.errors import EnvError
from saferl.networks.distributions import NEVER, Categorical, Gaussian, Squashed

_WIDEST_RANGE = 1e6  # a wider Box is only a way to say "unbounded"
_LOG_STD_RANGE = (-8.0, 1.0)


class BoxHead(nn.Module):
    """Raw actions of ±1 are the ends of the Box; the environment gets them scaled and clipped."""

    box: Tensor  # [4, A]: centre, half of the range, low and high

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.space = space
        self.inputs = self.noise_size = math.prod(space.shape)
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        self.bounded = high / 2 - low / 2 < _WIDEST_RANGE
        half_range = np.where(self.bounded, high / 2 - low / 2, 1)
        centre = np.where(self.bounded, np.nan_to_num(low) + half_range, np.clip(0, low + 1, high - 1))
        self.register_buffer("box", torch.from_numpy(np.stack([centre, half_range, low, high])), persistent=False)

    def to_env(self, raw: Tensor) -> Tensor:
        centre, half_range, low, high = self.box
        actions = torch.minimum(torch.maximum(centre + half_range * raw, low), high)
        return actions.to(getattr(torch, self.space.dtype.name)).reshape(-1, *self.space.shape)


class GaussianHead(BoxHead):
    def __init__(self, space: Box, initial_std: float) -> None:
        super().__init__(space)
        self.log_std = nn.Parameter(torch.full((self.inputs,), math.log(initial_std)))

    def forward(self, outputs: Tensor, masks: None = None) -> Gaussian:
        # A copy, so that a distribution stays what it was when the weights move on.
        return Gaussian(outputs, self.log_std.clone())


class SquashedHead(BoxHead):
    """With no `initial_std`, it is deterministic."""

    def __init__(self, space: Any, initial_std: float | None) -> None:
        if not isinstance(space, Box):
            raise EnvError(f"This algorithm needs a Box of actions, not {space}. Try dqn-lag or ppo-lag.")
        super().__init__(space)
        if not self.bounded.all():
            raise EnvError(f"This algorithm needs bounded actions, not {space}. Bound them, or try ppo-lag.")
        self._initial_std = initial_std
        self.inputs *= 2 if initial_std else 1

    def forward(self, outputs: Tensor, masks: None = None) -> Squashed:
        if not self._initial_std:
            return Squashed(outputs, None)
        mean, log_std = outputs.chunk(2, dim=-1)
        return Squashed(mean, (log_std + math.log(self._initial_std)).clamp(*_LOG_STD_RANGE))


class CategoricalHead(nn.Module):
    """Raw actions count from 0, and have a column for each part of the action."""

    start: Tensor

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.space, self.counts = space, choice_counts(space)
        self.inputs, self.noise_size = sum(self.counts), len(self.counts)
        self.register_buffer("start", torch.tensor(np.ravel(space.start), dtype=torch.int64), persistent=False)

    def forward(self, outputs: Tensor, masks: Tensor | None = None) -> Categorical:
        logits = outputs if masks is None else torch.where(masks, outputs, NEVER)
        parts = logits.split(self.counts, dim=-1) if len(self.counts) > 1 else (logits,)
        return Categorical(tuple(part.log_softmax(-1) for part in parts))

    def to_env(self, raw: Tensor) -> Tensor:
        return (raw + self.start).reshape(-1, *self.space.shape)


class ValueHead(CategoricalHead):
    """Acts on action values for S signals, weighed by `preference`: by a softmax, or at temperature 0 greedily."""

    preference: Tensor  # [S]

    def __init__(self, space: Any, signals: int, temperature: float, dueling: bool = False) -> None:
        if not isinstance(space, Discrete):
            raise EnvError(f"This algorithm needs Discrete actions, not {space}. Try ppo-lag, or for a Box sac-lag.")
        super().__init__(space)
        self.signals, self.temperature, self.dueling = signals, temperature, dueling
        self.inputs = (self.inputs + dueling) * signals
        self.register_buffer("preference", torch.eye(signals)[0])

    def values(self, outputs: Tensor) -> Tensor:
        """Q [n, actions, S]"""
        values = outputs.reshape(-1, self.inputs // self.signals, self.signals)
        return values[:, :1] + values[:, 1:] - values[:, 1:].mean(1, keepdim=True) if self.dueling else values

    def forward(self, outputs: Tensor, masks: Tensor | None = None) -> Categorical:
        scores = self.values(outputs) @ self.preference
        if self.temperature:
            return super().forward(scores / self.temperature, masks)
        scores = scores if masks is None else torch.where(masks, scores, NEVER)
        return super().forward(torch.zeros_like(scores), scores == scores.amax(-1, keepdim=True))


def make_head(space: Any, initial_std: float, kind: str = "stochastic", **options: Any) -> Any:
    if kind == "values":
        return ValueHead(space, **options)
    if kind in ("squashed", "deterministic"):
        return SquashedHead(space, initial_std if kind == "squashed" else None)
    return GaussianHead(space, initial_std) if isinstance(space, Box) else CategoricalHead(space)
