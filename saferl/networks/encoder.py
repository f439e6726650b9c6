"""From observations to what the networks read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from saferl.envs.spaces import Leaf, Packer, choice_counts
from saferl.errors import EnvError, SettingsError
from saferl.networks.moments import RunningMoments

FEATURE_LIMIT = 10.0  # standardised features are clipped to this many standard deviations


@dataclass(frozen=True)
class Inputs:
    """n observations, encoded."""

    features: Tensor  # [n, F]
    images: tuple[Tensor, ...] = ()  # each [n, channels, height, width], still as bytes
    masks: Tensor | None = None
    steps: Tensor | None = None  # [n], for networks with memory: 0 marks the start of an episode

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Tensor) -> Self:
        masks, steps = (None if part is None else part[rows] for part in (self.masks, self.steps))
        return type(self)(
            self.features.index_select(0, rows), tuple(image[rows] for image in self.images), masks, steps
        )


def _channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] < shape[0]


class Encoder(nn.Module):
    """Standardises numbers, makes choices one-hot and sets images aside. With a `horizon`, adds the time left."""

    shift: Tensor
    gain: Tensor

    def __init__(self, space: Any, normalize: bool, horizon: int | None, has_memory: bool) -> None:
        super().__init__()
        packer = Packer(space)
        for leaf in packer.opaque:
            what = "no observation_space" if leaf.space is None else f"a {type(leaf.space).__name__} space"
            raise EnvError(
                f"A network cannot read {what}{f' at {leaf.name!r}' if leaf.path else ''}. It takes Box, Discrete, "
                "MultiDiscrete and MultiBinary observations, and Dict and Tuple of them; a table takes any."
            )
        self.leaves, self.horizon, self._has_memory = packer.leaves, horizon, has_memory
        self._numbers = [
            index for index, leaf in enumerate(self.leaves) if isinstance(leaf.space, Box) and not leaf.is_image
        ]
        width = sum(self._width(self.leaves[index]) for index in self._numbers)
        self.moments = RunningMoments(width) if normalize and width else None
        self.size = sum(map(self._width, self.leaves)) + (horizon is not None)
        shapes = [leaf.space.shape for leaf in self.leaves if leaf.is_image]
        self.image_shapes = [(s[2], *s[:2]) if _channels_last(s) else (1, *s)[-3:] for s in shapes]
        self.register_buffer("shift", torch.zeros(width), persistent=False)
        self.register_buffer("gain", torch.ones(width), persistent=False)
        self.register_load_state_dict_post_hook(Encoder._follow_moments)
        self._follow_moments()

    @staticmethod
    def _width(leaf: Leaf) -> int:
        if isinstance(leaf.space, Discrete | MultiDiscrete):
            return sum(choice_counts(leaf.space))
        return 0 if leaf.is_image else math.prod(leaf.space.shape)

    @property
    def is_plain(self) -> bool:
        """Whether all that it does is to standardise one Box."""
        return self.moments is not None and not self.leaves[0].path and self.horizon is None

    @property
    def needs_data(self) -> bool:
        return self.moments is not None and not self.moments.count

    def tensor(self, values: Any) -> Tensor:
        """An array as a tensor on the networks' device, with floats in single precision."""
        array = np.asarray(values)
        array = np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C")
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.gain.device)

    def columns(self, obs: Any) -> list[Tensor]:
        return [self.tensor(leaf.column(obs)) for leaf in self.leaves]

    def observe(self, obs: Any) -> None:
        if self.moments is not None:
            self.moments.update(self._joined_numbers(self.columns(obs)))
            self._follow_moments()

    def _follow_moments(self, *_: object) -> None:
        if self.moments is None:
            return
        mean, spread = self.moments.mean, self.moments.variance.sqrt()
        # What has never varied is not magnified, so that its first change is no shock.
        # If nothing has, as in a bandit, the features are 1: a network learns next to nothing from zeros.
        varies = spread > 1e-6 * mean.abs()
        self.shift = torch.where(varies.any(), mean, mean - 1).float()
        self.gain = torch.where(varies, 1 / spread, 1.0).float()

    def forward(self, obs: Any, steps: Any = None, masks: Any = None) -> Inputs:
        """Encode packed observations, or a batch's column of them, that came after `steps` [n] steps."""
        needs_steps = self.horizon is not None or self._has_memory
        if needs_steps and steps is None:
            raise SettingsError("With finite_horizon or recurrent, pass the steps that each episode has taken.")
        return self.encode(
            self.columns(obs),
            self.tensor(steps) if needs_steps else None,
            None if masks is None else self.tensor(masks),
        )

    def encode(self, columns: Sequence[Tensor], steps: Tensor | None, masks: Tensor | None) -> Inputs:
        parts, images = [], []
        if self._numbers:
            parts.append(self._joined_numbers(columns))
        if self.moments is not None:
            parts[0] = (parts[0] - self.shift).mul_(self.gain).clamp_(-FEATURE_LIMIT, FEATURE_LIMIT)
        for leaf, column in zip(self.leaves, columns, strict=True):
            space = leaf.space
            if leaf.is_image:
                image = column.permute(0, 3, 1, 2) if _channels_last(space.shape) else column
                images.append(image if len(space.shape) == 3 else image[:, None])
            elif isinstance(space, Discrete | MultiDiscrete):
                choices = column.reshape(-1, np.size(space.start))
                for index, (start, count) in enumerate(
                    zip(np.ravel(space.start).tolist(), choice_counts(space), strict=True)
                ):
                    options = torch.arange(start, start + count, device=column.device)
                    parts.append((choices[:, index : index + 1] == options).float())
            elif not isinstance(space, Box):
                parts.append(column.reshape(-1, self._width(leaf)).float())
        if self.horizon is not None and steps is not None:
            parts.append(1 - 2 * steps[:, None].float() / self.horizon)
        parts = parts or [images[0].flatten(1)[:, :0].float()]
        return Inputs(_joined(parts), tuple(images), masks, steps if self._has_memory else None)

    def _joined_numbers(self, columns: Sequence[Tensor]) -> Tensor:
        return _joined([columns[index].reshape(-1, self._width(self.leaves[index])).float() for index in self._numbers])


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)
