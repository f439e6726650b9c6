"""The value of a state, for the reward and each cost."""

import torch
from torch import Tensor, nn

from saferl.networks.encoder import Encoder, Inputs
from saferl.networks.mlp import MLP
from saferl.networks.moments import RunningMoments
from saferl.networks.network import Network
from saferl.settings import NetworkSettings


class Critic(nn.Module):
    """One network with an output for each of S signals: the reward, then K costs.

    The outputs are in standard deviations of each signal's discounted returns, so that signals of any size
    are learned alike.
    """

    def __init__(self, encoder: Encoder, signals: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.network = Network(encoder, signals, settings, output_gain=0.0)
        self.returns = RunningMoments(signals)

    @property
    def scale(self) -> Tensor:
        """[S]. It is 1 for a signal that has always been zero."""
        scale = torch.maximum(self.returns.variance.sqrt(), 0.01 * self.returns.mean.abs())
        return torch.where(scale > 0, scale, 1.0)

    def forward(self, inputs: Inputs) -> Tensor:
        """Values [n, S], in the signals' own units."""
        return self.returns.mean + self.scale * self.network(inputs)

    def standardize(self, values: Tensor) -> Tensor:
        return ((values - self.returns.mean) / self.scale).float()

    @torch.no_grad()
    def observe(self, discounted_returns: Tensor) -> None:
        """Update the scales. The built-in network's values stay as they were (PopArt: van Hasselt et al., 2016)."""
        mean, scale, is_first = self.returns.mean.clone(), self.scale, not self.returns.count
        self.returns.update(discounted_returns)
        if isinstance(self.network.core, MLP) and not is_first:
            weight, bias = self.network.core.layers[-1]
            weight *= (scale / self.scale).float()[:, None]
            bias.copy_(self.standardize(mean + scale * bias))
