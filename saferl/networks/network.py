"""The network inside a policy or a critic: a small CNN for each image, then a memory if wanted, then the core."""

from typing import Any

import torch
from torch import Tensor, nn

from saferl.networks.compiled import Net
from saferl.networks.encoder import Encoder, Inputs
from saferl.networks.mlp import MLP, make_core
from saferl.settings import NetworkSettings

_IMAGE_FEATURES = 64
_SMALL_SIDE = 6
_BLOCK = 2048


def _in_blocks(module: nn.Module, rows: Tensor) -> Tensor:
    """A whole collect at once would push its hidden layers out of the processor's cache."""
    if torch.compiler.is_compiling() or rows.is_cuda or len(rows) <= 2 * _BLOCK:
        return module(rows)
    return torch.cat([module(block) for block in rows.split(_BLOCK)])


class _Brightness(nn.Module):
    def forward(self, image: Tensor) -> Tensor:
        return image.float() / 255


def _image_network(channels: int, height: int, width: int) -> nn.Sequential:
    """3 × 3 convolutions, each halving the image until it is small, then one linear layer."""
    layers: list[nn.Module] = []
    while not layers or max(height, width) > _SMALL_SIDE:
        stride, wider = 2 if max(height, width) > _SMALL_SIDE else 1, 32 if layers else 16
        layers += [nn.Conv2d(channels, wider, 3, stride, padding=1), nn.ReLU()]
        channels, height, width = wider, -(-height // stride), -(-width // stride)
    network = nn.Sequential(
        _Brightness(), *layers, nn.Flatten(), nn.Linear(channels * height * width, _IMAGE_FEATURES), nn.ReLU()
    )
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return network


class Memory(nn.Module):
    """An LSTM or a GRU."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.rnn: Any = (nn.LSTM if kind == "lstm" else nn.GRU)(inputs, size, batch_first=True)
        self.size, self.state_size = size, size * (2 if kind == "lstm" else 1)

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        """Outputs [N, size] for whole episodes, laid end to end."""
        starts = (steps == 0).nonzero()[:, 0]
        lengths = starts.diff(append=starts.new_tensor([len(steps)]))
        outputs = features.new_empty(len(steps), self.size)
        # Episodes are padded only to those of like length, so one long episode costs no more than its steps.
        classes = lengths.log2().ceil()
        for like in classes.unique():
            offsets = torch.arange(int(lengths[classes == like].max()), device=steps.device)
            rows, real = starts[classes == like, None] + offsets, offsets < lengths[classes == like, None]
            outputs[rows[real]] = self._unroll(features[rows * real])[real]
        return outputs

    def _unroll(self, padded: Tensor) -> Tensor:
        if not padded.is_cuda:
            return self.rnn(padded)[0]
        # cuDNN has no second derivatives, which the trust-region learner needs, and moves the weights.
        state, outputs = padded.new_zeros(len(padded), self.state_size), []
        for features in padded.unbind(1):
            output, state = self.step(features, state)
            outputs.append(output)
        return torch.stack(outputs, dim=1)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of n episodes: the outputs, and the next state [n, state_size]."""
        rnn, hidden = self.rnn, state[:, : self.size]
        from_input = nn.functional.linear(features, rnn.weight_ih_l0, rnn.bias_ih_l0)
        from_hidden = nn.functional.linear(hidden, rnn.weight_hh_l0, rnn.bias_hh_l0)
        if isinstance(rnn, nn.LSTM):
            admit, keep, new, show = (from_input + from_hidden).chunk(4, dim=1)
            cell = keep.sigmoid() * state[:, self.size :] + admit.sigmoid() * new.tanh()
            hidden = show.sigmoid() * cell.tanh()
            return hidden, torch.cat([hidden, cell], dim=1)
        reset, keep = (from_input + from_hidden)[:, : 2 * self.size].sigmoid().chunk(2, dim=1)
        new = (from_input[:, 2 * self.size :] + reset * from_hidden[:, 2 * self.size :]).tanh()
        hidden = new + keep * (hidden - new)
        return hidden, hidden


class Network(nn.Module):
    """`extra` is the width of a further input, such as a Q-function's action."""

    def __init__(
        self, encoder: Encoder, outputs: int, settings: NetworkSettings, output_gain: float, extra: int = 0
    ) -> None:
        super().__init__()
        self.images = nn.ModuleList(_image_network(*shape) for shape in encoder.image_shapes)
        width = encoder.size + _IMAGE_FEATURES * len(self.images)
        self.memory = Memory(settings.recurrent, width, settings.memory_size) if settings.recurrent else None
        self.core = make_core(settings, width + (self.memory.size if self.memory else 0) + extra, outputs, output_gain)

    def forward(self, inputs: Inputs, extra: Tensor | None = None) -> Tensor:
        """With a memory, `inputs` must be whole episodes, laid end to end."""
        features = self._see(inputs)
        if self.memory is not None:
            features = torch.cat([features, self.memory(features, inputs.steps)], dim=1)
        features = features if extra is None else torch.cat([features, extra], dim=1)
        has_own_blocks = isinstance(self.core, MLP) and not torch.is_grad_enabled()
        return self.core(features) if has_own_blocks else _in_blocks(self.core, features)

    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of n episodes: the outputs, and the memory's next state."""
        features = self._see(inputs)
        if self.memory is not None:
            recalled, state = self.memory.step(features, state)
            features = torch.cat([features, recalled], dim=1)
        return self.core(features), state

    def compiled(self) -> Net | None:
        """As `MLP.compiled`, if that is all there is to this network."""
        return self.core.compiled() if isinstance(self.core, MLP) and not (self.images or self.memory) else None

    def _see(self, inputs: Inputs) -> Tensor:
        if not inputs.images:
            return inputs.features
        seen = [_in_blocks(network, image) for network, image in zip(self.images, inputs.images, strict=True)]
        return torch.cat([inputs.features, *seen], dim=1)
