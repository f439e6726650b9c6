"""Settings of the networks, and of how they are fitted."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationError, WrapValidator

from saferl.errors import SettingsError
from saferl.settings.base import (
    LEGGED,
    NAVIGATION,
    PUBLISHED,
    AnyCase,
    Code,
    Count,
    Fraction,
    Positive,
    Settings,
    Tuned,
    setting,
)
from saferl.settings.code import name_of, resolve_code
from saferl.settings.recorded import Arguments

_DECAYS: dict[object, Callable[[float], float]] = {
    False: lambda progress: 1.0,
    True: lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def _as_sizes(sizes: object) -> object:
    if isinstance(sizes, str):
        return sizes.strip("[]()").replace(",", " ").split()
    return [sizes] if isinstance(sizes, int) else sizes


def _is_code(value: object) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)


def _named_or_code(*names: str | None, what: str) -> AfterValidator:
    def check(value: object) -> object:
        if not (_is_code(value) or value in names):
            raise ValueError(f"expected {', '.join(repr(name) for name in names if name)}, or {what} (module:name)")
        return value

    return AfterValidator(check)


def _plain_or_code(value: object, plain: Callable[[object], object]) -> object:
    return value if _is_code(value) else plain(value)


def _as_decay(value: object, as_bool: Callable[[object], object]) -> object:
    if isinstance(value, str) and (word := value.strip().lower()) in ("linear", "cosine"):
        return word == "linear" or word
    try:
        return _plain_or_code(value, as_bool)
    except ValidationError:
        raise ValueError("expected true, false, 'linear', 'cosine', or a function of progress (module:name)") from None


def _without_rate(arguments: dict[str, object]) -> dict[str, object]:
    if "lr" in arguments:
        raise ValueError("give the learning rate as the setting lr")
    return arguments


def _scheduled(name: str, function: object, progress: float) -> float:
    value = resolve_code(function)(progress)
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise SettingsError(f"{name}: {name_of(function)}({progress:g}) gave {value!r:.80}, not a number of 0 or more.")
    return float(value)


_BY_NAME = PlainSerializer(lambda value: name_of(value) if _is_code(value) else value)
# A positive number, or a function from the share of the run that is done to one.
Rate = Annotated[Positive, WrapValidator(_plain_or_code), _BY_NAME]
Decay = Annotated[bool, WrapValidator(_as_decay), _BY_NAME]
Sizes = Annotated[tuple[Annotated[Count, Field(le=16_384)], ...], BeforeValidator(_as_sizes), Field(max_length=32)]


class NetworkSettings(Settings):
    """Networks"""

    hidden_sizes: Sizes = setting((64, 64), "Widths of the hidden layers.")
    activation: Annotated[Literal["relu", "tanh", "silu"], AnyCase] = setting("relu", "Between hidden layers.")
    network: Code = setting(
        None, "Your own network, in place of those two: network(inputs, outputs) returns a torch module."
    )
    image_encoder: Code = setting(
        None,
        "Your own network for each image: image_encoder(shape, outputs) returns a torch module from "
        "[n, channels, height, width] to [n, outputs].",
    )
    recurrent: Annotated[Code, _named_or_code(None, "lstm", "gru", what="a function that makes a module")] = setting(
        None,
        "Give the policy and the critics a memory of the episode: lstm, gru, or your own, where "
        "recurrent(inputs, memory_size) returns a module that is called like torch's RNNs. On-policy algorithms only.",
    )
    memory_size: Count = setting(64, "Width of that memory.", le=4096)
    device: Annotated[Literal["cpu", "cuda", "auto"], AnyCase] = setting(
        "cpu", "Where the networks run. auto takes CUDA if there is one, which pays only for large networks."
    )
    normalize_obs: bool = setting(True, "Standardise observations by their running mean and standard deviation.")
    normalize_all: bool = setting(
        True,
        "Also standardise images by channel, take stacks of colour frames for images, and remove large offsets in "
        "double precision. If off, pixels are divided by 255.",
    )
    lidar_power: Count | None = setting(
        None,
        "Show the networks each observation whose range is 0 to 1 a second time, raised to this power. "
        "Of a lidar's readings, that leaves only what is near.",
        ge=2,
        le=64,
    )
    mirror: bool = setting(
        False,
        "Tie the networks' weights so that they treat left and right alike, and learn from each step's mirror image "
        "too. It needs the built-in network without a memory, and a task that has a mirror image.",
    )
    initial_std: Positive = setting(
        0.6, "Standard deviation of continuous actions at the start, in halves of their range."
    )
    finite_horizon: bool = setting(
        False, "Treat the time limit as the episode's true end, and show the policy the time left."
    )

    tuned: ClassVar[Tuned] = {
        NAVIGATION: {"lidar_power": 8, "mirror": True},
        LEGGED: {"lidar_power": 8, "mirror": True},
        PUBLISHED: {"normalize_all": False},
    }


class LearningSettings(Settings):
    """Learning"""

    gamma: Fraction = setting(0.99, "Discount of rewards.")
    cost_gamma: Fraction = setting(0.99, "Discount of costs in their critics. It does not change what is limited.")
    lr_decay: Decay = setting(
        True,
        "Lower the step sizes to zero over the budget: linearly, along a cosine, or by your own function from "
        "progress (0 to 1) to a factor. A learning rate that is itself such a function is not lowered.",
    )

    def decay(self, progress: float) -> float:
        """The factor on step sizes, when the share `progress` of the run is done."""
        if _is_code(self.lr_decay):
            return _scheduled("lr_decay", self.lr_decay, progress)
        return _DECAYS[self.lr_decay](progress)

    def rate(self, name: str, progress: float) -> float:
        """The learning rate that the setting `name` gives at that `progress`."""
        given = getattr(self, name)
        return _scheduled(name, given, progress) if _is_code(given) else given * self.decay(progress)


class GradientSettings(LearningSettings, NetworkSettings):
    """Gradient descent"""

    optimizer: Annotated[Code, _named_or_code("adam", "adamw", "rmsprop", "sgd", what="an optimiser class")] = setting(
        "adam", "The optimiser: adam, adamw, rmsprop, sgd, or a class such as torch.optim:RAdam."
    )
    optimizer_kwargs: Annotated[Arguments, AfterValidator(_without_rate)] = setting(
        {}, "Arguments for the optimiser, as name=value."
    )
    max_grad_norm: Positive | None = setting(0.5, "Clip each network's gradient to this norm.")
    value_loss: Annotated[Code, _named_or_code("mse", "huber", what="a function")] = setting(
        "mse", "Loss of the value estimates: mse, huber, or your own value_loss(values, targets), in torch."
    )
