"""A task's left–right symmetry, by which each step shows a second one."""

from typing import NamedTuple

import numpy as np


class Reflection(NamedTuple):
    """Column i of the image is `signs[i]` times column `sources[i]`."""

    sources: np.ndarray
    signs: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows.take(self.sources, axis=1) * self.signs.astype(rows.dtype)


class Mirror(NamedTuple):
    """Mirrored actions, from mirrored observations, earn the same rewards and costs."""

    observations: Reflection
    actions: Reflection  # about the middle of their ranges, so it serves a policy's raw actions too
