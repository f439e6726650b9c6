"""The core of a network: the built-in perceptron, or a user's own module."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from saferl.errors import SettingsError
from saferl.settings import NetworkSettings
from saferl.settings.code import name_of, resolve_code

_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_MANY_ROWS = 1500
_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "silu": nn.functional.silu}


def _wide_linear(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear` as a 1 × 1 convolution, which torch gives to oneDNN if it is dilated.

    On an AMD processor with AVX-512, that took a quarter less time than torch's matrix product.
    """
    image = features[None, :, None].permute(0, 3, 1, 2)
    return nn.functional.conv2d(image, weight[:, :, None, None], bias, dilation=2).permute(0, 2, 3, 1).flatten(0, 2)


class MLP(nn.Module):
    def __init__(self, sizes: tuple[int, ...], activation: str, output_gain: float) -> None:
        super().__init__()
        self.activation = activation
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for index, (inputs, outputs) in enumerate(pairwise(sizes), start=2):
            layer = nn.Linear(inputs, outputs)
            gain = output_gain if index == len(sizes) else math.sqrt(2)
            self.weights.append(nn.init.orthogonal_(layer.weight, gain))
            self.biases.append(nn.init.zeros_(layer.bias))
        # Walking a ParameterList costs more than a small layer's product.
        self.layers = tuple(zip(self.weights, self.biases, strict=True))

    def forward(self, features: Tensor) -> Tensor:
        activate = _ACTIVATIONS[self.activation]
        is_large = (
            _HAS_WIDE_VECTORS and not torch.compiler.is_compiling() and features.is_cpu and len(features) >= _MANY_ROWS
        )
        for weight, bias in self.layers[:-1]:
            features = activate((_wide_linear if is_large else nn.functional.linear)(features, weight, bias))
        return nn.functional.linear(features, *self.layers[-1])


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
