"""Counter-based random numbers (SplitMix64): a draw depends on a seed and an index alone.

So an episode is the same whichever copy of an environment runs it, and whatever runs beside it.
"""

import math

import numpy as np

from saferl.functional.jit import jit


@jit(inline="always")
def bits(seed: int, index: int) -> np.uint64:
    z = np.uint64(seed) + (np.uint64(index) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit()
def uniform(seed: int, index: int) -> float:
    """A draw from (0, 1), never either end."""
    return (float(bits(seed, index) >> np.uint64(12)) + 0.5) * 2.0**-52


@jit()
def normal(seed: int, index: int) -> float:
    radius = math.sqrt(-2.0 * math.log(uniform(seed, 2 * index)))
    return radius * math.cos(2.0 * math.pi * uniform(seed, 2 * index + 1))


@jit()
def normal_rows(seeds: np.ndarray, steps: np.ndarray, width: int) -> np.ndarray:
    """Standard normal noise [n, width] for step `steps[i]` of the episode with `seeds[i]`."""
    noise = np.empty((len(seeds), width), np.float32)
    for row in range(len(seeds)):
        for column in range(width):
            noise[row, column] = normal(seeds[row], steps[row] * width + column)
    return noise


@jit()
def uniform_rows(seeds: np.ndarray, steps: np.ndarray, width: int) -> np.ndarray:
    """As `normal_rows`, in (0, 1)."""
    draws = np.empty((len(seeds), width))
    for row in range(len(seeds)):
        for column in range(width):
            draws[row, column] = uniform(seeds[row], steps[row] * width + column)
    return draws


@jit()
def derive_seeds(parent: int, first: int, count: int) -> np.ndarray:
    """The 63-bit seeds of children `first` to `first + count - 1` of `parent`."""
    seeds = np.empty(count, np.int64)
    for child in range(count):
        seeds[child] = bits(parent, first + child) >> np.uint64(1)
    return seeds
