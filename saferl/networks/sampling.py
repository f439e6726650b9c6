"""The built-in policy's sampling as one compiled call, where torch would spend most of its time dispatching."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from saferl.envs.batched import BatchedEnv
from saferl.errors import SettingsError
from saferl.functional.random import normal
from saferl.networks.compiled import BLOCK, Layers, forward, kernel
from saferl.networks.encoder import FEATURE_LIMIT

# From observations, steps taken, noise seeds, masks and the copies' ids to raw actions and the environment's.
Sampler = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray], tuple[np.ndarray, np.ndarray]]


class GaussianArrays(NamedTuple):
    layers: Layers  # as a tuple, which Python can pass to a kernel
    activation: int
    scaling: np.ndarray  # [2, F]: the shift and the gain of each observed number
    box: np.ndarray  # [5, A]: the noise's spread, and the actions' centre, half range, low and high


@kernel
def sample_rows(
    policy: GaussianArrays, obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    layers, activation, scaling, box = policy
    width, limit = box.shape[1], np.float32(FEATURE_LIMIT)
    raw, actions = np.empty((len(obs), width), np.float32), np.empty((len(obs), width))
    for first in range(0, len(obs), BLOCK):
        features = np.empty((min(BLOCK, len(obs) - first), obs.shape[1]), np.float32)
        for row in range(len(features)):
            for column in range(features.shape[1]):
                feature = (np.float32(obs[first + row, column]) - scaling[0, column]) * scaling[1, column]
                features[row, column] = min(max(feature, -limit), limit)
        means = forward(layers, activation, features)[0]
        for row in range(first, first + len(means)):
            for column in range(width):
                noise = normal(seeds[row], steps[row] * width + column)
                raw[row, column] = means[row - first, column] + box[0, column] * noise
                action = box[1, column] + box[2, column] * raw[row, column]
                actions[row, column] = min(max(action, box[3, column]), box[4, column])
    return raw, actions


class CompiledSampler:
    def __init__(self, arrays: GaussianArrays, space: Box) -> None:
        self.arrays, self._dtype, self._shape = arrays, space.dtype, (-1, *space.shape)

    def check_fit(self, env: BatchedEnv) -> None:
        """The kernels check no index."""
        own = self.arrays.scaling.shape[1], self.arrays.box.shape[1]
        if own != tuple(math.prod(space.shape or ()) for space in (env.observation_space, env.action_space)):
            raise SettingsError(f"The policy reads {own[0]} numbers and gives {own[1]}, which does not fit {env.name}.")

    def __call__(
        self, obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, masks: np.ndarray | None, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        raw, actions = sample_rows(self.arrays, np.asarray(obs, float).reshape(len(obs), -1), steps, seeds)
        return raw, actions.astype(self._dtype, copy=False).reshape(self._shape)
