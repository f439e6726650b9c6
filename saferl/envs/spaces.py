"""Which spaces can be learned on, and their values as arrays.

A batch of observations is always one array: plain for a simple space, structured for Dict and Tuple (a field for
each leaf), and of objects for any other space, which only a table can learn on.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from saferl.errors import EnvError

_SIMPLE = Box | Discrete | MultiBinary | MultiDiscrete


class Leaf(NamedTuple):
    path: tuple[Any, ...]  # the keys that lead to it; empty if it is the whole space
    space: Any

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def is_image(self) -> bool:
        space = self.space
        return (
            isinstance(space, Box)
            and space.dtype == np.uint8
            and len(space.shape) in (2, 3)
            and space.high.min() == 255
        )

    def column(self, packed: Any) -> np.ndarray:
        """Its values, from a packed array or a Batch."""
        return packed[self.name] if self.path else packed


def leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield Leaf(path, space)


class Packer:
    """Turns the observations of a space into one array."""

    def __init__(self, space: Any) -> None:
        self.space, self.leaves = space, list(leaves(space))
        self.opaque = [leaf for leaf in self.leaves if not isinstance(leaf.space, _SIMPLE)]

    @property
    def row_bytes(self) -> int:
        """The size of one packed observation."""
        return (
            8 if self.opaque else sum(leaf.space.dtype.itemsize * math.prod(leaf.space.shape) for leaf in self.leaves)
        )

    def stack(self, observations: Sequence[Any]) -> np.ndarray:
        """Pack a list of single observations. Raises ValueError for one that does not fit."""
        if self.opaque:
            return np.fromiter(observations, object, len(observations))
        return self._pack([[self._pick(leaf, obs) for obs in observations] for leaf in self.leaves])

    def as_batch(self, observation: Any) -> tuple[np.ndarray, bool]:
        """Pack one observation, or a batch as a vector environment gives it. Also return whether it was one."""
        if self.opaque:
            is_single = not isinstance(observation, list)
            return self.stack([observation] if is_single else observation), is_single
        columns = [np.asarray(self._pick(leaf, observation)) for leaf in self.leaves]
        is_single = columns[0].ndim == len(self.leaves[0].space.shape)
        packed = self._pack([column[None] for column in columns] if is_single else columns)
        if first_not_finite(packed):
            raise ValueError("it is not finite")
        return packed, is_single

    @staticmethod
    def _pick(leaf: Leaf, observation: Any) -> Any:
        try:
            return reduce(getitem, leaf.path, observation)
        except (LookupError, TypeError):
            raise ValueError(f"it has no entry {leaf.name!r}") from None

    def _pack(self, columns: Sequence[Any]) -> np.ndarray:
        arrays = [self._checked(leaf, column) for leaf, column in zip(self.leaves, columns, strict=True)]
        if not self.leaves[0].path:
            return arrays[0]
        fields = [(leaf.name, leaf.space.dtype, leaf.space.shape) for leaf in self.leaves]
        packed = np.empty(len(arrays[0]), np.dtype(fields, align=True))
        for leaf, array in zip(self.leaves, arrays, strict=True):
            packed[leaf.name] = array
        return packed

    @staticmethod
    def _checked(leaf: Leaf, column: Any) -> np.ndarray:
        space, array, what = leaf.space, np.array(column), repr(leaf.name) if leaf.path else "it"
        if array.dtype.kind not in "biuf" or array.shape[1:] != space.shape or not array.ndim:
            raise ValueError(f"{what} has shape {array.shape[1:]} and type {array.dtype}, where {space} is declared")
        if array.dtype.kind == "f" and space.dtype.kind != "f" and not (array == np.round(array)).all():
            raise ValueError(f"{what} holds a fraction or nan, where {space} is declared")
        if isinstance(space, Discrete | MultiDiscrete):
            count = space.n if isinstance(space, Discrete) else space.nvec
            if np.count_nonzero((array < space.start) | (array >= space.start + count)):
                raise ValueError(f"{what} lies outside {space}")
        return array.astype(space.dtype, copy=False)


def first_not_finite(packed: np.ndarray) -> tuple[int, list[Any], float] | None:
    """The row, the place within it and the value of the first number that is not finite."""
    for name in packed.dtype.names or (None,):
        values = packed if name is None else packed[name]
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
            row, *place = np.argwhere(~np.isfinite(values))[0].tolist()
            return row, place if name is None else [name, *place], float(values[row, *place])
    return None


def check_actions(env_name: str, space: Any) -> None:
    if not isinstance(space, Box | Discrete | MultiDiscrete):
        raise EnvError(f"{env_name} acts in a {type(space).__name__} space. Supported: Box, Discrete, MultiDiscrete.")
    if isinstance(space, Box) and space.dtype.kind != "f":
        raise EnvError(f"{env_name} acts in a Box of {space.dtype}. Use a Box of floats, or MultiDiscrete.")


def choice_counts(space: Any) -> list[int]:
    """How many choices each part of a discrete space has. A mask has their sum for its length."""
    return [int(space.n)] if isinstance(space, Discrete) else space.nvec.ravel().tolist()


def as_mask(space: Any, mask: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
    """A mask for the actions `space`, as booleans. Raises ValueError for one that does not fit."""
    if isinstance(space, MultiDiscrete) and isinstance(mask, tuple) and np.ndim(mask[0]):  # Gymnasium's own form
        mask = np.concatenate(mask, axis=-1)
    array, shape = np.asarray(mask), (*leading, sum(choice_counts(space)))
    if array.shape != shape:
        raise ValueError(f"has shape {array.shape}, where {space} needs {shape}")
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise ValueError(f"must hold only 0 and 1, or booleans; got {array!r:.80}")
    return array.astype(bool)


def mask_in(obs: Any, info: Mapping[str, Any]) -> Any:
    """The action mask that came with an observation, or None."""
    return info.get("action_mask", obs.get("action_mask") if isinstance(obs, dict) else None)


def first_allowed(space: Any, mask: Any) -> Any:
    """An action for a step that has to be taken but will not count."""
    parts = np.split(as_mask(space, mask), np.cumsum(choice_counts(space))[:-1])
    return np.reshape([part.argmax() for part in parts], space.shape) + space.start


def leaves_a_choice(space: Any, masks: np.ndarray) -> np.ndarray:
    """For each of `masks` [n, ...], whether it allows something in every part of the action."""
    counts = np.array(choice_counts(space))
    return np.logical_or.reduceat(masks, counts.cumsum() - counts, axis=1).min(axis=1)


def describe_space(space: Any) -> dict[str, Any]:
    """`space` in JSON's types."""
    kind = next((k.__name__ for k in (spaces.Dict, spaces.Tuple, *_SIMPLE.__args__) if isinstance(space, k)), "opaque")
    description: dict[str, Any] = {"type": kind}
    if isinstance(space, spaces.Dict):
        description["spaces"] = [[key, describe_space(part)] for key, part in space.items()]
    elif isinstance(space, spaces.Tuple):
        description["spaces"] = list(map(describe_space, space))
    elif isinstance(space, Discrete | MultiDiscrete):
        description["n"] = (space.n if isinstance(space, Discrete) else space.nvec).tolist()
        description["start"] = space.start.tolist()
    elif isinstance(space, MultiBinary):
        description["n"] = np.asarray(space.n).tolist()
    elif isinstance(space, Box):
        description |= {"shape": list(space.shape), "dtype": str(space.dtype)}
        for name, bound in (("low", space.low), ("high", space.high)):
            description[name] = bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()
    return description


def rebuild_space(description: dict[str, Any]) -> Any:
    match description["type"]:
        case "Dict":
            return spaces.Dict([(key, rebuild_space(part)) for key, part in description["spaces"]])
        case "Tuple":
            return spaces.Tuple(map(rebuild_space, description["spaces"]))
        case "Discrete":
            return Discrete(description["n"], start=description["start"])
        case "MultiDiscrete":
            return MultiDiscrete(description["n"], start=description["start"])
        case "MultiBinary":
            return MultiBinary(description["n"])
        case "Box":
            shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"])
            low, high = (np.full(shape, description[bound], dtype) for bound in ("low", "high"))
            return Box(low, high, shape, dtype.type)
    return None
