"""Action distributions over a batch, and the heads that make them from a network's outputs.

A head works on *raw* actions, whose log-probabilities are exact, and turns them into the environment's.
Samples are functions of standard normal noise, so that they can be tied to an episode's seed.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)
_WIDEST_RANGE = 1e6  # a wider Box is only a way to say "unbounded"


class Distribution(ABC):
    @abstractmethod
    def sample(self, noise: Tensor) -> Tensor: ...

    @abstractmethod
    def mode(self) -> Tensor: ...

    @abstractmethod
    def log_prob(self, raw: Tensor) -> Tensor:
        """[n]"""

    @abstractmethod
    def entropy(self) -> Tensor:
        """[n]"""

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other) [n]"""

    @abstractmethod
    def __getitem__(self, rows: Any) -> Self: ...


@dataclass(frozen=True)
class Gaussian(Distribution):
    mean: Tensor  # [n, A]
    log_std: Tensor  # [A]

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, raw: Tensor) -> Tensor:
        half_precision = -0.5 * (-2 * self.log_std).exp()
        return (raw - self.mean).square() @ half_precision - (self.log_std + _LOG_SQRT_TAU).sum()

    def entropy(self) -> Tensor:
        return (self.log_std + _LOG_SQRT_TAU + 0.5).sum().expand(len(self.mean))

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        of_spread = (0.5 * (2 * log_ratio).expm1() - log_ratio).sum()
        return (self.mean - other.mean).square() @ (0.5 * (-2 * other.log_std).exp()) + of_spread

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.mean[rows], self.log_std)


@dataclass(frozen=True)
class Categorical(Distribution):
    log_probs: Tensor  # [n, actions]

    def sample(self, noise: Tensor) -> Tensor:
        below = self.log_probs.exp().cumsum(-1)
        return (below[:, :-1] <= torch.special.ndtr(noise) * below[:, -1:]).sum(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def log_prob(self, raw: Tensor) -> Tensor:
        return self.log_probs.gather(-1, raw[:, None])[:, 0]

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.log_probs[rows])


class GaussianHead(nn.Module):
    """Raw actions of ±1 are the ends of the Box; the environment gets them scaled and clipped."""

    def __init__(self, space: Box, initial_std: float) -> None:
        super().__init__()
        self.space = space
        self.inputs = self.noise_size = math.prod(space.shape)
        self.log_std = nn.Parameter(torch.full((self.inputs,), math.log(initial_std)))
        self.low, self.high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        bounded = (self.low > -_WIDEST_RANGE) & (self.high < _WIDEST_RANGE) | (
            self.high / 2 - self.low / 2 < _WIDEST_RANGE
        )
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.half_range = (high - low) / 2
        self.centre = np.where(bounded, low + self.half_range, np.clip(0, self.low + 1, self.high - 1))

    def forward(self, outputs: Tensor) -> Gaussian:
        # A copy, so that a distribution stays what it was when the weights move on.
        return Gaussian(outputs, self.log_std.clone())

    def to_env(self, raw: np.ndarray) -> np.ndarray:
        actions = np.clip(self.centre + self.half_range * raw, self.low, self.high)
        return actions.astype(self.space.dtype).reshape(-1, *self.space.shape)


class CategoricalHead(nn.Module):
    noise_size = 1

    def __init__(self, space: Discrete) -> None:
        super().__init__()
        self.space, self.inputs = space, int(space.n)

    def forward(self, outputs: Tensor) -> Categorical:
        return Categorical(outputs.log_softmax(-1))

    def to_env(self, raw: np.ndarray) -> np.ndarray:
        return raw + self.space.start


def make_head(space: gymnasium.Space, initial_std: float) -> GaussianHead | CategoricalHead:
    if isinstance(space, Discrete):
        return CategoricalHead(space)
    assert isinstance(space, Box)
    return GaussianHead(space, initial_std)
