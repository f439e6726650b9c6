"""Which spaces can be learned on, and their values as arrays."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from saferl.errors import EnvError


def check_spaces(env_name: str, observations: Any, actions: Any) -> None:
    if not isinstance(observations, Box | Discrete):
        raise EnvError(
            f"{env_name} observes a {type(observations).__name__} space. Supported: Box, Discrete."
        )
    if not isinstance(actions, Box | Discrete):
        raise EnvError(f"{env_name} acts in a {type(actions).__name__} space. Supported: Box, Discrete.")
    if isinstance(actions, Box) and actions.dtype.kind != "f":
        raise EnvError(f"{env_name} acts in a Box of {actions.dtype}. Use a Box of floats, or Discrete.")


def pack_observations(env_name: str, space: gymnasium.Space, observations: Sequence[Any]) -> np.ndarray:
    """Stack one observation from each copy."""
    try:
        packed = np.array(observations, space.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise EnvError(f"{env_name} gave an observation that does not fit {space}: {error}.") from None
    if packed.shape[1:] != space.shape:
        raise EnvError(
            f"{env_name} gave an observation of shape {packed.shape[1:]}, but its space is {space}."
        )
    return packed


def describe_space(space: gymnasium.Space) -> dict[str, Any]:
    """`space` in JSON's types."""
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    assert isinstance(space, Box)
    low, high = (
        bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()
        for bound in (space.low, space.high)
    )
    return {"type": "Box", "low": low, "high": high, "shape": space.shape, "dtype": str(space.dtype)}


def rebuild_space(description: dict[str, Any]) -> gymnasium.Space:
    if description["type"] == "Discrete":
        return Discrete(description["n"], start=description["start"])
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"])
    low, high = (np.full(shape, description[bound], dtype) for bound in ("low", "high"))
    return Box(low, high, shape, dtype.type)
