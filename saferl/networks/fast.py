"""The built-in policy's sampling as one compiled call, where torch would spend most of its time dispatching."""

import math
from collections.abc import Callable

import numpy as np
from numba import njit

from saferl.functional.random import normal
from saferl.networks.encoder import FEATURE_LIMIT, Encoder
from saferl.networks.heads import GaussianHead
from saferl.networks.mlp import MLP
from saferl.networks.network import Network

# From observations, steps taken, noise seeds, masks and the copies' ids to raw actions and the environment's.
Sampler = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray], tuple[np.ndarray, np.ndarray]]

_ACTIVATIONS = ("relu", "tanh", "silu")
_BLOCK = 32  # rows at a time: they stay in cache, and BLAS stays on one thread


@njit(cache=True)
def _activate(values: np.ndarray, activation: int) -> None:
    if activation == 0:
        for index in range(len(values)):
            values[index] = max(values[index], np.float32(0))
    else:
        for index in range(len(values)):
            value = values[index]
            values[index] = math.tanh(value) if activation == 1 else value / (1 + math.exp(-value))


@njit(cache=True, nogil=True)
def _sample(
    obs: np.ndarray,
    steps: np.ndarray,
    seeds: np.ndarray,
    scaling: np.ndarray,
    sizes: np.ndarray,
    parameters: np.ndarray,
    activation: int,
    box: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    width, limit = sizes[-1], np.float32(FEATURE_LIMIT)
    raw, actions = np.empty((len(obs), width), np.float32), np.empty((len(obs), width))
    for first in range(0, len(obs), _BLOCK):
        rows = min(_BLOCK, len(obs) - first)
        values = np.empty((rows, sizes[0]), np.float32)
        for row in range(rows):
            for column in range(sizes[0]):
                feature = (np.float32(obs[first + row, column]) - scaling[0, column]) * scaling[1, column]
                values[row, column] = min(max(feature, -limit), limit)

        at = 0
        for layer in range(1, len(sizes)):
            inputs, outputs = sizes[layer - 1], sizes[layer]
            values = np.dot(values, parameters[at : at + inputs * outputs].reshape(inputs, outputs))
            bias = parameters[at + inputs * outputs :]
            at += (inputs + 1) * outputs
            for row in range(rows):
                for column in range(outputs):
                    values[row, column] += bias[column]
            if layer < len(sizes) - 1:
                _activate(values.ravel(), activation)

        for row in range(first, first + rows):
            for column in range(width):
                noise = normal(seeds[row], steps[row] * width + column)
                raw[row, column] = values[row - first, column] + box[0, column] * noise
                action = box[1, column] + box[2, column] * raw[row, column]
                actions[row, column] = min(max(action, box[3, column]), box[4, column])
    return raw, actions


def compiled_sampler(encoder: Encoder, network: Network, head: object, deterministic: bool) -> Sampler | None:
    """A sampler on a copy of the present weights, or None if the policy is not of the plain kind."""
    mlp = network.core
    if not (isinstance(mlp, MLP) and type(head) is GaussianHead and encoder.is_plain and network.memory is None):
        return None
    scaling = np.stack([part.numpy(force=True) for part in encoder.shift_and_gain()])
    sizes = np.array([encoder.size, *(len(bias) for _, bias in mlp.layers)])
    parameters = np.concatenate([part.t().numpy(force=True).ravel() for layer in mlp.layers for part in layer])
    std = head.log_std.exp().numpy(force=True) * (not deterministic)
    box = np.vstack([std, head.box.numpy(force=True)])
    activation, dtype, shape = _ACTIVATIONS.index(mlp.activation), head.space.dtype, (-1, *head.space.shape)

    def sample(obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, *_: object) -> tuple[np.ndarray, np.ndarray]:
        flat = np.asarray(obs, float).reshape(len(obs), -1)
        raw, actions = _sample(flat, steps, seeds, scaling, sizes, parameters, activation, box)
        return raw, actions.astype(dtype, copy=False).reshape(shape)

    return sample
