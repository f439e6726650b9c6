"""The core of a network: the built-in perceptron, or a user's own module."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from saferl.errors import SettingsError
from saferl.networks.compiled import ACTIVATIONS, Net, forward_all
from saferl.settings import NetworkSettings
from saferl.settings.code import name_of, resolve_code

_MANY_ROWS = 256
_LARGEST_LAYER = 2**16  # weights. Larger layers leave the cache, and are better served by torch and its threads.
_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "silu": nn.functional.silu}


class MLP(nn.Module):
    def __init__(self, sizes: tuple[int, ...], activation: str, output_gain: float) -> None:
        super().__init__()
        self.sizes, self.activation = sizes, activation
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for index, (inputs, outputs) in enumerate(pairwise(sizes), start=2):
            layer = nn.Linear(inputs, outputs)
            gain = output_gain if index == len(sizes) else math.sqrt(2)
            self.weights.append(nn.init.orthogonal_(layer.weight, gain))
            self.biases.append(nn.init.zeros_(layer.bias))
        # Walking a ParameterList costs more than a small layer's product.
        self.layers = tuple(zip(self.weights, self.biases, strict=True))

    def forward(self, features: Tensor) -> Tensor:
        is_inference = not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        if is_inference and len(features) >= _MANY_ROWS and (net := self.compiled()):
            return torch.from_numpy(forward_all(net, features.detach().contiguous().numpy()))
        activate = _ACTIVATIONS[self.activation]
        for weight, bias in self.layers[:-1]:
            features = activate(nn.functional.linear(features, weight, bias))
        return nn.functional.linear(features, *self.layers[-1])

    def compiled(self) -> Net | None:
        """The network for the compiled kernels, with a copy of its weights; or None, if they do not suit it."""
        parts = list(self.parameters())
        is_usual = all(part.is_cpu and part.requires_grad and part.dtype == torch.float32 for part in parts)
        if not is_usual or max(map(Tensor.numel, parts)) > _LARGEST_LAYER:
            return None
        parameters = np.concatenate([part.detach().numpy().ravel() for part in parts])
        return Net(parameters, np.array(self.sizes), ACTIVATIONS.index(self.activation))


def make_core(settings: NetworkSettings, inputs: int, outputs: int, output_gain: float) -> nn.Module:
    """`output_gain` scales the built-in network's last layer at the start."""
    if settings.network is None:
        return MLP((inputs, *settings.hidden_sizes, outputs), settings.activation, output_gain)
    build = resolve_code(settings.network)
    network = build(inputs, outputs) if callable(build) and not isinstance(build, nn.Module) else None
    if not isinstance(network, nn.Module):
        raise SettingsError(
            f"network: {name_of(settings.network)} must be called as network(inputs, outputs), and return a "
            "torch module."
        )
    # Dropout or batch statistics would make the policy that learns differ from the one that acted.
    return network.eval()
