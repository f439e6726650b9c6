"""From observations to the features that the networks read."""

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from saferl.errors import EnvError
from saferl.networks.moments import RunningMoments

FEATURE_LIMIT = 10.0  # standardised features are clipped to this many standard deviations


class Encoder(nn.Module):
    """Flattens and standardises a Box, and makes a Discrete one-hot. With a `horizon`, adds the time left."""

    def __init__(self, space: gymnasium.Space, normalize: bool, horizon: int | None) -> None:
        super().__init__()
        self.space, self.horizon = space, horizon
        width = int(space.n) if isinstance(space, Discrete) else math.prod(space.shape or ())
        self.moments = RunningMoments(width) if normalize and not isinstance(space, Discrete) else None
        self.size = width + (horizon is not None)

    @property
    def needs_data(self) -> bool:
        return self.moments is not None and not self.moments.count

    def observe(self, obs: Any) -> None:
        if self.moments is not None:
            self.moments.update(_flat(obs))

    def shift_and_gain(self) -> tuple[Tensor, Tensor]:
        assert self.moments is not None
        mean, spread = self.moments.mean, self.moments.variance.sqrt()
        # What has never varied is not magnified, so that its first change is no shock.
        return mean.float(), torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 1.0).float()

    def forward(self, obs: Any, steps: Any = None) -> Tensor:
        """Features [n, size] of a batch of observations, taken after `steps` [n] steps of their episodes."""
        if isinstance(self.space, Discrete):
            index = torch.as_tensor(np.asarray(obs, np.int64) - self.space.start)
            if not ((index >= 0) & (index < int(self.space.n))).all():
                raise EnvError(f"An observation among {obs!r:.60} lies outside {self.space}.")
            features = nn.functional.one_hot(index, int(self.space.n)).float()
        else:
            features = _flat(obs)
        if self.moments is not None:
            shift, gain = self.shift_and_gain()
            features = (features - shift).mul_(gain).clamp_(-FEATURE_LIMIT, FEATURE_LIMIT)
        if self.horizon is not None:
            if steps is None:
                raise ValueError("With finite_horizon, pass the steps that each episode has taken.")
            features = torch.cat([features, 1 - 2 * _flat(steps) / self.horizon], dim=1)
        return features


def _flat(values: Any) -> Tensor:
    return torch.from_numpy(np.require(values, np.float32, "CW").reshape(len(values), -1))
