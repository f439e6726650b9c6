"""Checkpoint state for small parts."""

import copy
from collections import deque
from typing import Any, ClassVar

import numpy as np


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple | deque | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return (
        value is None
        or isinstance(value, int | float | str | np.generic | np.ndarray)
        or hasattr(value, "requires_grad")
    )


class Stateful:
    """Puts a part's attributes in checkpoints: numbers, arrays, containers of them, and other such parts."""

    transient: ClassVar[tuple[str, ...]] = ()  # attributes that are made anew, and so not saved

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name, value in vars(self).items():
            if hasattr(value, "state_dict"):
                state[name] = value.state_dict()
            elif name not in self.transient and _is_data(value):
                state[name] = value
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if hasattr(getattr(self, name, None), "load_state_dict"):
                getattr(self, name).load_state_dict(value)
            else:
                setattr(self, name, copy.deepcopy(value))
