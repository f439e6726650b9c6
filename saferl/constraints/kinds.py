"""The four kinds of limit. Each is the sum over an episode of a suitably reshaped cost, so learners need only one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from saferl.settings import EnvSettings


@dataclass(frozen=True)
class Kinds:
    """The kind of each cost column: `sum`, `discounted`, `mean` or `chance`."""

    names: tuple[str, ...]
    discount: float = 1.0

    @classmethod
    def of(cls, settings: EnvSettings, keys: Sequence[str]) -> Self:
        names = (settings.kind_of(key) if key in settings.cost_limit else "sum" for key in keys)
        return cls(tuple(names), settings.limit_discount)

    def reshape(self, costs: np.ndarray, steps: np.ndarray, so_far: np.ndarray) -> None:
        """In place: `costs` [n, K] came after `steps` [n] steps, whose reshaped costs sum to `so_far` [n, K]."""
        for column, name in enumerate(self.names):
            if name == "discounted":
                costs[:, column] *= self.discount**steps
            elif name == "chance":
                costs[:, column] = (costs[:, column] > 0) & (so_far[:, column] == 0)

    def finish(self, costs: np.ndarray, lengths: np.ndarray) -> None:
        """In place: the part of the reshaping that must wait for the `lengths` [n] of the rows' episodes."""
        for column, name in enumerate(self.names):
            if name == "mean":
                costs[:, column] /= lengths

    def largest(self, column: int, per_step: float | None, horizon: int | None) -> float | None:
        """The most that one episode can come to, if that is known."""
        name = self.names[column]
        if name == "chance":
            return 1.0
        if name == "mean" or per_step is None:
            return per_step
        if name == "discounted" and self.discount < 1:
            return per_step * (1 - self.discount ** (horizon or np.inf)) / (1 - self.discount)
        return None if horizon is None else per_step * horizon
