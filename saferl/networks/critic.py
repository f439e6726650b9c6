"""The value of a state, for the reward and each cost."""

import copy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from saferl.networks.encoder import FEATURE_LIMIT, Encoder, Inputs
from saferl.networks.mlp import MLP
from saferl.networks.moments import RunningMoments
from saferl.networks.network import Network
from saferl.settings import NetworkSettings


class Critic(nn.Module):
    """One network with an output for each of S signals: the reward, then K costs.

    The outputs are in standard deviations of each signal's discounted returns, so that signals of any size
    are learned alike. An `episodic` critic estimates what is left of the episode, and so also reads the time and
    the costs so far. It serves training only: the policy needs no state on its account.
    """

    longest: Tensor  # the longest episode so far, which is the time limit once that has been reached

    def __init__(self, encoder: Encoder, signals: int, settings: NetworkSettings, episodic: bool = False) -> None:
        super().__init__()
        self.episodic = episodic
        if episodic:
            encoder = copy.copy(encoder)
            encoder.size += signals
            self.register_buffer("longest", torch.ones((), dtype=torch.int64))
        self.network = Network(encoder, signals, settings, output_gain=0.0)
        if encoder.mirror:
            self.network.make_symmetric(encoder.mirror)
        self.returns = RunningMoments(signals)

    @property
    def scale(self) -> Tensor:
        """[S]. It is 1 for a signal that has always been zero."""
        scale = torch.maximum(self.returns.variance.sqrt(), 0.01 * self.returns.mean.abs())
        return torch.where(scale > 0, scale, 1.0)

    def with_context(self, inputs: Inputs, steps: ArrayLike | None = None, costs: ArrayLike = 0.0) -> Inputs:
        """What the critic reads: the policy's `inputs`, after `steps` [n] steps that came to `costs` [n, K].

        Both default to the start of an episode.
        """
        if not self.episodic:
            return inputs
        context = np.empty((len(inputs), len(self.scale)), np.float32)
        context[:, 0] = 1 - 2 * np.asarray(0 if steps is None else steps) / int(self.longest)
        context[:, 1:] = costs / self.scale[1:].numpy(force=True)
        features = inputs.features.new_tensor(context.clip(-FEATURE_LIMIT, FEATURE_LIMIT))
        return replace(inputs, features=torch.cat([inputs.features, features], dim=1))

    def forward(self, inputs: Inputs) -> Tensor:
        """Values [n, S], in the signals' own units, from inputs `with_context`."""
        return self.returns.mean + self.scale * self.network(inputs)

    def standardize(self, values: Tensor) -> Tensor:
        """Values [n, S] in the units of the network's outputs."""
        return ((values - self.returns.mean) / self.scale).float()

    @torch.no_grad()
    def observe(self, discounted_returns: Tensor, longest_episode: int = 1) -> None:
        """Update the scales. The built-in network's values stay as they were (PopArt: van Hasselt et al., 2016)."""
        mean, scale, is_first = self.returns.mean.clone(), self.scale, not self.returns.count
        self.returns.update(discounted_returns)
        if self.episodic:
            self.longest.clamp_(min=longest_episode)
        if isinstance(self.network.core, MLP) and not is_first:
            weight, bias = self.network.core.layers[-1]
            weight *= (scale / self.scale).float()[:, None]
            bias.copy_(self.standardize(mean + scale * bias))
