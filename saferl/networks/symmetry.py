"""Networks that give mirrored outputs for mirrored inputs, so that each step teaches them its mirror image too.

Hidden units come in pairs that swap in the mirror, which ties each weight to one other. Gradients are averaged over
those ties, so the weights keep them. The network itself stays a plain perceptron.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from saferl.envs.mirror import Reflection
from saferl.networks.mlp import MLP
from saferl.networks.weights import Weights


def tie(module: nn.Module, ties: Mapping[str, Reflection]) -> None:
    """Tie the flattened parameters of these names to their reflections. Those that already are keep their values."""
    vars(module)["ties"] = dict(ties)
    for name, (sources, signs) in ties.items():
        parameter, own = module.get_parameter(name).data, np.arange(len(sources))
        factors = np.where(sources < own, signs, np.where(sources == own, signs > 0, 1))
        values = parameter.numpy(force=True).ravel()[np.minimum(sources, own)] * factors
        parameter.copy_(torch.from_numpy(values).view_as(parameter))


def tie_layers(core: MLP, inputs: Reflection, outputs: Reflection) -> None:
    hidden = [Reflection(np.minimum(np.arange(size) ^ 1, size - 1), np.ones(size)) for size in core.sizes[1:-1]]
    ties = {}
    for layer, (before, after) in enumerate(pairwise([inputs, *hidden, outputs])):
        sources = after.sources[:, None] * len(before.sources) + before.sources
        ties[f"weights.{layer}"] = Reflection(sources.ravel(), np.outer(after.signs, before.signs).ravel())
        ties[f"biases.{layer}"] = after
    tie(core, ties)


class Ties:
    """All the ties among a module's `Weights`."""

    def __init__(self, module: nn.Module, weights: Weights) -> None:
        tied = {
            id(owner.get_parameter(name)): reflection
            for owner in module.modules()
            for name, reflection in vars(owner).get("ties", {}).items()
        }
        parts = (tied.get(id(each)) or Reflection.none(each.numel()) for each in weights.parameters)
        self._reflection = Reflection.joined(*parts) if tied else None

    def average(self, gradient: Tensor) -> Tensor:
        """The mean of a `gradient` and that of the same loss on the mirror images."""
        if self._reflection is None:
            return gradient
        own = gradient.numpy(force=True)
        return torch.from_numpy((own + self._reflection(own)) / 2).to(gradient.device)
