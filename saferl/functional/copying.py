"""Copying numbers inside a kernel."""

import numpy as np

from saferl.functional.jit import jit


@jit(inline="always")
def copy(source: np.ndarray, start: int, target: np.ndarray, to: int, count: int) -> None:
    """target[to : to + count] = source[start : start + count], which numba is slow both to compile and to run."""
    start_at, to_at = np.uintp(start), np.uintp(to)  # unsigned, or each index is checked for being negative
    for offset in range(np.uintp(count)):
        target[to_at + offset] = source[start_at + offset]
