"""The network inside a policy or a critic: a small CNN for each image, then a memory if wanted, then the core."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from saferl.envs.mirror import Mirror, Reflection
from saferl.errors import SettingsError
from saferl.networks import backend
from saferl.networks.encoder import Encoder, Inputs
from saferl.networks.memory import make_memory
from saferl.networks.mlp import MLP, build_own
from saferl.networks.symmetry import tie_layers
from saferl.settings import NetworkSettings
from saferl.settings.code import name_of

_IMAGE_FEATURES = 64
_SMALL_SIDE = 6


def _image_network(channels: int, height: int, width: int) -> nn.Sequential:
    """3 × 3 convolutions, each halving the image until it is small, then one linear layer."""
    layers: list[nn.Module] = []
    while not layers or max(height, width) > _SMALL_SIDE:
        stride, wider = 2 if max(height, width) > _SMALL_SIDE else 1, 32 if layers else 16
        layers += [nn.Conv2d(channels, wider, 3, stride, padding=1, dtype=torch.float32), nn.ReLU()]
        channels, height, width = wider, -(-height // stride), -(-width // stride)
    last = nn.Linear(channels * height * width, _IMAGE_FEATURES, dtype=torch.float32)
    # Stored weights are named by their layers' places, which count from 1.
    network = nn.Sequential(nn.Identity(), *layers, nn.Flatten(), last, nn.ReLU())
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return network


class _Misfit(SettingsError):
    """A user's module cannot read its inputs."""


def _own_module(setting: str, code: object, shape: tuple[int, ...], outputs: int) -> nn.Module:
    """A user's module from [n, *shape] to [n, outputs], tried on two rows."""
    inputs = {"inputs": shape[0]} if len(shape) == 1 else {"shape": shape}
    module = build_own(setting, code, **inputs, outputs=outputs)
    wanted = f"{setting}: the module of {name_of(code)} must turn [n, {', '.join(map(str, shape))}] into [n, {outputs}]"
    try:
        with torch.no_grad():
            given = module(torch.zeros(2, *shape, dtype=torch.float32, device=next(module.parameters(), _CPU).device))
    except (RuntimeError, ValueError, IndexError) as error:
        raise _Misfit(f"{wanted}, but it failed: {error}") from error
    if getattr(given, "shape", None) != (2, outputs):
        raise SettingsError(f"{wanted}, but for 2 rows it gave {getattr(given, 'shape', type(given).__name__)}.")
    return module


_CPU = torch.zeros(0)


class Network(nn.Module):
    """`extra` is the width of a further input, such as a Q-function's action.

    `output_gain` scales the built-in core's last layer at the start. A user's own core that cannot read the CNN's
    features, because it has convolutions of its own, gets the pixels in their place.
    """

    def __init__(
        self, encoder: Encoder, outputs: int, settings: NetworkSettings, output_gain: float, extra: int = 0
    ) -> None:
        super().__init__()
        shapes, own = encoder.image_shapes, settings.image_encoder
        self.images = nn.ModuleList(
            _image_network(*shape) if own is None else _own_module("image_encoder", own, shape, _IMAGE_FEATURES)
            for shape in shapes
        )
        try:
            self._add_rest(encoder.size + _IMAGE_FEATURES * len(shapes), extra, outputs, settings, output_gain)
        except _Misfit:
            if own is not None or not shapes:
                raise
            self.images = nn.ModuleList(nn.Flatten() for _ in shapes)
            self._add_rest(encoder.size + sum(map(math.prod, shapes)), extra, outputs, settings, output_gain)

    def make_symmetric(self, mirror: Mirror, outputs: Reflection | None = None, reads_actions: bool = False) -> None:
        """Features that the `mirror` leaves out stay as they are in it. So by default do the outputs."""
        assert isinstance(self.core, MLP)
        actions = [mirror.actions] if reads_actions else []
        others = self.core.sizes[0] - sum(len(each.sources) for each in (mirror.observations, *actions))
        inputs = Reflection.joined(mirror.observations, Reflection.none(others), *actions)
        tie_layers(self.core, inputs, outputs or Reflection.none(self.core.sizes[-1]))

    def _add_rest(self, width: int, extra: int, outputs: int, settings: NetworkSettings, output_gain: float) -> None:
        self.memory = make_memory(settings.recurrent, width, settings.memory_size) if settings.recurrent else None
        width += (self.memory.size if self.memory else 0) + extra
        self.core = (
            MLP((width, *settings.hidden_sizes, outputs), settings.activation, output_gain)
            if settings.network is None
            else _own_module("network", settings.network, (width,), outputs)
        )

    def forward(self, inputs: Inputs, extra: Tensor | None = None) -> Tensor:
        """With a memory, `inputs` must be whole episodes, laid end to end."""
        features = self._see(inputs)
        if self.memory is not None:
            recalled = self.memory(features, inputs.steps)
            extra = recalled if extra is None else torch.cat([recalled, extra], dim=1)
        return backend.run([self.core], features, extra)

    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of n episodes, in plain torch: the outputs, and the memory's next state."""
        features = self._see(inputs)
        if self.memory is not None:
            recalled, state = self.memory.step(features, state)
            features = torch.cat([features, recalled], dim=1)
        return self.core(features), state

    def _see(self, inputs: Inputs) -> Tensor:
        if not inputs.images:
            return inputs.features
        seen = [backend.in_blocks(network, image) for network, image in zip(self.images, inputs.images, strict=True)]
        return torch.cat([inputs.features, *seen], dim=1)


class Ensemble(nn.Module):
    """Networks of the same sizes, which read the same inputs."""

    def __init__(self, members: Iterable[Network]) -> None:
        super().__init__()
        self._members = list(members)  # a ModuleList is slow to walk
        self.members = nn.ModuleList(self._members)

    def forward(self, inputs: Inputs, extra: Tensor | None = None) -> Tensor:
        """[members, n, outputs]"""
        if inputs.images or inputs.steps is not None:
            return torch.stack([member(inputs, extra) for member in self._members])
        return backend.run([member.core for member in self._members], inputs.features, extra, stacked=True)
