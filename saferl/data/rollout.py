"""Storage for the steps of a collect."""

import numpy as np


class Rollout:
    """Named columns that are filled in the order of stepping. The memory is kept from collect to collect."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}
        self._size = self._capacity = 0

    def clear(self) -> None:
        self._size = 0

    def add(self, count: int, **rows: np.ndarray) -> None:
        start, self._size = self._size, self._size + count
        if self._size > self._capacity:
            self._capacity = 2 * self._size
            for name, values in rows.items():
                dtype = np.dtype(np.float32) if name == "obs" and values.dtype.kind == "f" else values.dtype
                grown = np.empty((self._capacity, *values.shape[1:]), dtype)
                if start:
                    grown[:start] = self._columns[name][:start]
                self._columns[name] = grown
        for name, values in rows.items():
            self._columns[name][start : self._size] = values

    def by_episode(self) -> dict[str, np.ndarray]:
        """Copies of the columns, sorted so that each episode's steps lie together and in order."""
        order = np.argsort(self._columns["episode"][: self._size], kind="stable")
        return {name: column.take(order, axis=0) for name, column in self._columns.items()}
