"""Checkpoint state for small parts."""

import copy
from typing import Any

import numpy as np


class Stateful:
    """Puts a part's numbers, arrays and other such parts in checkpoints, with no code of its own."""

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name, value in vars(self).items():
            if hasattr(value, "state_dict"):
                state[name] = value.state_dict()
            elif isinstance(value, int | float | np.generic | np.ndarray | list):
                state[name] = copy.deepcopy(value)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if hasattr(getattr(self, name, None), "load_state_dict"):
                getattr(self, name).load_state_dict(value)
            else:
                setattr(self, name, copy.deepcopy(value))
