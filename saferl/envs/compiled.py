"""Environments that can be stepped from inside a compiled kernel, where a step costs less than a call from Python."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np


def begin_step(arrays: tuple, ids: np.ndarray, actions: np.ndarray) -> int:
    """Apply `actions` in the copies `ids`. Return nonzero if `CompiledCopies.continue_step` must come next."""
    raise NotImplementedError


def end_step(
    arrays: tuple, ids: np.ndarray, is_observed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of a `StepResult`. Unless `is_observed`, only an episode that ends needs its observation."""
    raise NotImplementedError


class CompiledCopies(ABC):
    """A few copies for one thread. They have a time limit, flat observations and a flat Box of actions."""

    arrays: tuple  # their whole state, as the kernels take it
    lanes = 1  # how many copies it steps in the time of one
    kernels: tuple[Callable, Callable]  # this environment's `begin_step` and `end_step`

    @abstractmethod
    def reset(self, ids: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """As `BatchedEnv.reset`."""

    @abstractmethod
    def continue_step(self, ids: np.ndarray) -> None:
        """The part of a step that needs Python."""
