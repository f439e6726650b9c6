"""A task's left–right symmetry, by which each step shows a second one."""

from typing import NamedTuple, Self

import numpy as np


class Reflection(NamedTuple):
    """Column i of the image is `signs[i]` times column `sources[i]`."""

    sources: np.ndarray
    signs: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.multiply(rows.take(self.sources, axis=-1), self.signs, dtype=rows.dtype)

    @classmethod
    def none(cls, size: int) -> Self:
        """Of columns that stay as they are."""
        return cls(np.arange(size), np.ones(size))

    @classmethod
    def joined(cls, *parts: "Reflection") -> Self:
        """Of the `parts`' columns, side by side."""
        starts = np.cumsum([0, *(len(part.sources) for part in parts[:-1])])
        sources = np.concatenate([start + part.sources for start, part in zip(starts, parts, strict=True)])
        return cls(sources, np.concatenate([part.signs for part in parts], dtype=np.float32))

    def unsigned(self) -> "Reflection":
        """Of the columns' sizes."""
        return self._replace(signs=abs(self.signs))


class Mirror(NamedTuple):
    """Mirrored actions, from mirrored observations, earn the same rewards and costs."""

    observations: Reflection
    actions: Reflection  # about the middle of their ranges, so it serves a policy's raw actions too
