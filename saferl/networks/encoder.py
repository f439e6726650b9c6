"""From observations to what the networks read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import ArrayLike
from tianshou.data import Batch
from torch import Tensor, nn

from saferl.envs.mirror import Mirror, Reflection
from saferl.envs.spaces import Leaf, Packer, choice_counts
from saferl.errors import EnvError, SettingsError
from saferl.networks.moments import RunningMoments

FEATURE_LIMIT = 10.0  # standardised features are clipped to this many standard deviations
_LARGE_OFFSET = 1e3  # in standard deviations: single precision then resolves only a ten-thousandth of one
_ROUNDING = 1e-6  # a feature that varies by less than this share of its size counts as constant
_MOST_IMAGES = 256  # of one collect, for the moments of their pixels

Observations = np.ndarray | Batch  # packed, or a batch's column of them


@dataclass(frozen=True)
class Inputs:
    """n observations, encoded."""

    features: Tensor  # [n, F]
    images: tuple[Tensor, ...] = ()  # each [n, channels, height, width], standardised
    masks: Tensor | None = None
    steps: Tensor | None = None  # [n], for networks with memory: 0 marks the start of an episode

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Tensor) -> Self:
        masks, steps = (None if part is None else part.index_select(0, rows) for part in (self.masks, self.steps))
        return type(self)(
            self.features.index_select(0, rows), tuple(image[rows] for image in self.images), masks, steps
        )


def _channels_first(images: Tensor) -> Tensor:
    """[n, ...] as [n, channels, height, width]. The frames of a stack become further channels."""
    if images.ndim == 3:
        return images[:, None]
    return (images.movedim(-1, -3) if images.shape[-1] < images.shape[-3] else images).flatten(1, -3)


class Encoder(nn.Module):
    """Standardises numbers and images, and makes choices one-hot.

    Args:
        space: The observation space.
        normalize: Whether to standardise by running means and standard deviations.
        horizon: If given, the time left of this many steps is a further feature.
        has_memory: Whether the networks need to know where episodes start.
        normalize_all: See the setting of that name.
        power: The setting `lidar_power`.
    """

    raised: Tensor  # which of the numbers are shown again after them all, to the `power`
    mirror: Mirror | None = None  # of the numbers and the actions, while networks that read it are to be symmetric
    shift: Tensor
    gain: Tensor
    origin: Tensor | None  # large offsets [F], which are subtracted first and in double precision

    def __init__(
        self, space: Space, normalize: bool, horizon: int | None, has_memory: bool, normalize_all: bool = True,
        power: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        packer = Packer(space)
        for leaf in packer.opaque:
            what = "no observation_space" if leaf.space is None else f"a {type(leaf.space).__name__} space"
            raise EnvError(
                f"A network cannot read {what}{f' at {leaf.name!r}' if leaf.path else ''}. It takes Box, Discrete, "
                "MultiDiscrete and MultiBinary observations, and Dict and Tuple of them; a table takes any."
            )
        self.leaves, self.horizon = packer.leaves, horizon
        self._has_memory, self._normalize_all = has_memory, normalize_all
        self._images = [index for index, leaf in enumerate(self.leaves) if self._is_image(leaf)]
        boxes = [index for index, leaf in enumerate(self.leaves) if isinstance(leaf.space, Box)]
        self._numbers = [index for index in boxes if index not in self._images]
        has_wide_numbers = not all(np.can_cast(self.leaves[index].space.dtype, np.float32) for index in self._numbers)
        self._removes_offsets = normalize_all and has_wide_numbers
        ranges = [self.leaves[index].space for index in self._numbers]
        is_share = [each for box in ranges for each in ((box.low == 0) & (box.high == 1)).flat] if power else []
        if power and not any(is_share):
            raise SettingsError(f"lidar_power is for observations whose range is 0 to 1, and {space} has none.")
        self.power = power or 1
        self.register_buffer("raised", torch.as_tensor(np.flatnonzero(is_share)), persistent=False)
        self.size = sum(map(self._width, self.leaves)) + len(self.raised) + (horizon is not None)
        examples = (torch.empty(0, *self.leaves[index].space.shape) for index in self._images)
        self.image_shapes = [tuple(_channels_first(example).shape[1:]) for example in examples]

        width = sum(self._width(self.leaves[index]) for index in self._numbers) + len(self.raised)
        self.moments = RunningMoments(width) if normalize and width else None
        channels = sum(shape[0] for shape in self.image_shapes)
        self.pixel_moments = RunningMoments(channels) if normalize and normalize_all and channels else None
        self.register_buffer("shift", torch.zeros(width, dtype=torch.float32), persistent=False)
        self.register_buffer("gain", torch.ones(width, dtype=torch.float32), persistent=False)
        self.register_buffer("origin", None, persistent=False)
        self.register_load_state_dict_post_hook(Encoder._derive_scaling)
        self._derive_scaling()

    def _is_image(self, leaf: Leaf) -> bool:
        return leaf.is_image and (self._normalize_all or len(leaf.space.shape) < 4)

    def _width(self, leaf: Leaf) -> int:
        if isinstance(leaf.space, Discrete | MultiDiscrete):
            return sum(choice_counts(leaf.space))
        return 0 if self._is_image(leaf) else math.prod(leaf.space.shape)

    @property
    def normalizes(self) -> bool:
        """Whether it has any use for `observe`."""
        return self.moments is not None or self.pixel_moments is not None

    @property
    def needs_data(self) -> bool:
        """Whether it standardises, and has observed nothing yet."""
        return any(moments is not None and not moments.count for moments in (self.moments, self.pixel_moments))

    def tensor(self, values: ArrayLike, floats: type[np.floating] = np.float32) -> Tensor:
        """An array as a tensor on the networks' device. If it holds floats, they become `floats`."""
        array = np.asarray(values)
        dtype = array.dtype.newbyteorder("=")
        is_unsupported = dtype.kind == "u" and dtype.itemsize > 1  # torch can neither compare nor index with these
        array = np.asarray(array, floats if dtype.kind == "f" else np.int64 if is_unsupported else dtype, order="C")
        is_usable = array.flags.writeable and min(array.strides, default=0) >= 0
        return torch.from_numpy(array if is_usable else array.copy()).to(self.gain.device)

    def columns(self, obs: Observations) -> list[Tensor]:
        """A tensor for each leaf of the space. Doubles stay doubles only while there is a large offset to remove."""
        return self._columns(obs, keep_doubles=self.origin is not None)

    def _columns(self, obs: Observations, keep_doubles: bool) -> list[Tensor]:
        arrays = (leaf.column(obs) for leaf in self.leaves)
        return [self.tensor(a, np.float64 if keep_doubles and a.dtype == np.float64 else np.float32) for a in arrays]

    def use_mirror(self, mirror: Mirror) -> None:
        """For observations that are flat Boxes."""
        raised = self.raised.numpy(force=True)
        again = Reflection(raised.searchsorted(mirror.observations.sources[raised]), np.ones(len(raised)))
        self.mirror = Mirror(Reflection.joined(mirror.observations, again), mirror.actions)

    def observe(self, obs: Observations) -> None:
        """Update the running moments."""
        columns = self._columns(obs, keep_doubles=self._removes_offsets)
        if self.moments is not None:
            is_single = not self._removes_offsets or all(columns[i].dtype == torch.float32 for i in self._numbers)
            self.moments.update(self._joined_numbers(columns, torch.float32 if is_single else torch.float64))
            if self.mirror:
                self.moments.add_images(*map(self.tensor, self.mirror.observations))
            self._derive_scaling()
        if self.pixel_moments is not None:
            rows = torch.linspace(0, len(columns[0]) - 1, min(len(columns[0]), _MOST_IMAGES)).long()
            pixels = [_channels_first(columns[index][rows]).float() for index in self._images]
            by_image = [torch.var_mean(image, dim=(0, 2, 3), correction=0) for image in pixels]
            variance, mean = (torch.cat(parts).double() for parts in zip(*by_image, strict=True))
            self.pixel_moments.merge(mean, variance, len(columns[0]))

    def _derive_scaling(self, *_: object) -> None:
        if self.moments is None:
            return
        mean, std = self.moments.mean, self.moments.variance.sqrt()
        # What has never varied is not magnified, so that its first change is no shock.
        varies = std > _ROUNDING * (mean.abs().clamp(max=_LARGE_OFFSET) if self._removes_offsets else mean.abs())
        is_far = self._removes_offsets & (mean.abs() > _LARGE_OFFSET * torch.where(varies, std, 1.0))
        self.origin = mean * is_far if is_far.any() else None
        mean = mean * ~is_far
        # If nothing has varied, as in a bandit, the features are 1: a network learns next to nothing from zeros.
        self.shift = torch.where(varies.any(), mean, mean - 1).float()
        self.gain = torch.where(varies, 1 / std, 1.0).float()

    def forward(self, obs: Observations, steps: ArrayLike | None = None, masks: ArrayLike | None = None) -> Inputs:
        """Encode observations that came after `steps` [n] steps of their episodes, with their action `masks`."""
        needs_steps = self.horizon is not None or self._has_memory
        if needs_steps and steps is None:
            raise SettingsError("With finite_horizon or recurrent, pass the steps that each episode has taken.")
        return self.encode(
            self.columns(obs),
            self.tensor(steps) if needs_steps and steps is not None else None,
            None if masks is None else self.tensor(masks),
        )

    def encode(self, columns: Sequence[Tensor], steps: Tensor | None, masks: Tensor | None) -> Inputs:
        """As `forward`, from `columns`, in torch alone."""
        parts = [self._standardized_numbers(columns)] if self._numbers else []
        for leaf, column in zip(self.leaves, columns, strict=True):
            space = leaf.space
            if isinstance(space, Discrete | MultiDiscrete):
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
        images = self._standardized_images(columns)
        parts = parts or [images[0].flatten(1)[:, :0]]
        return Inputs(_joined(parts), images, masks, steps if self._has_memory else None)

    def _standardized_numbers(self, columns: Sequence[Tensor]) -> Tensor:
        if self.origin is None:
            numbers = self._joined_numbers(columns, torch.float32)
        else:
            numbers = (self._joined_numbers(columns, torch.float64) - self.origin).float()
        if self.moments is None:
            return numbers
        return (numbers - self.shift).mul_(self.gain).clamp_(-FEATURE_LIMIT, FEATURE_LIMIT)

    def _standardized_images(self, columns: Sequence[Tensor]) -> tuple[Tensor, ...]:
        images, moments = [_channels_first(columns[index]) for index in self._images], self.pixel_moments
        if moments is None:
            return tuple(image.float() / 255 for image in images)
        # A channel that has hardly varied is magnified no more than one that varies by a byte's least step.
        std = torch.where(moments.count > 0, moments.variance.sqrt().clamp(min=1.0), 255.0)
        channels = [shape[0] for shape in self.image_shapes]
        means, stds = (part.float()[:, None, None].split(channels) for part in (moments.mean, std))
        return tuple(
            (image.float() - mean).div_(std).clamp_(-FEATURE_LIMIT, FEATURE_LIMIT)
            for image, mean, std in zip(images, means, stds, strict=True)
        )

    def _joined_numbers(self, columns: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        numbers = _joined([columns[i].reshape(-1, self._width(self.leaves[i])).to(dtype) for i in self._numbers])
        return torch.cat([numbers, _raise(numbers[:, self.raised], self.power)], dim=1) if self.power > 1 else numbers


def _raise(values: Tensor, power: int) -> Tensor:
    """By squaring, which is several times as quick as `pow`."""
    if power == 1:
        return values
    squared = _raise(values * values, power // 2)
    return squared * values if power % 2 else squared


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)
