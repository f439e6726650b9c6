"""The gradients that take most of an on-policy run's time, by hand, for the built-in perceptron on a CPU.

The learners say in torch what each of these is, and use that for any other network, head or loss.
"""

import math
from typing import NamedTuple

import numpy as np

from saferl.networks.compiled import BLOCK, Net, backward, forward, gather, kernel, pack, tangent, unpack, zero_layers

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


class Acted(NamedTuple):
    """What a Gaussian policy saw and did in a collect."""

    features: np.ndarray  # [N, F]
    actions: np.ndarray  # [N, A]
    log_probs: np.ndarray  # [N]


@kernel
def squared_error(net: Net, features: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean over `rows` and outputs, and its gradient."""
    gradient, loss, count = np.zeros_like(net.parameters), 0.0, len(rows) * targets.shape[1]
    layers, by_layer = unpack(net.parameters, net.sizes), zero_layers(net.sizes)
    for first in range(0, len(rows), BLOCK):
        block = rows[first : first + BLOCK]
        values, trace = forward(layers, net.activation, gather(features, block))
        for at, row in enumerate(block):
            for column in range(targets.shape[1]):
                error = values[at, column] - targets[row, column]
                loss += error * error
                values[at, column] = error * (2 / count)
        backward(layers, trace, values, by_layer)
    pack(by_layer, gradient)
    return loss / count, gradient


@kernel
def clipped_loss(
    net: Net, log_std: np.ndarray, acted: Acted, advantages: np.ndarray, rows: np.ndarray, clip_range: float
) -> tuple[float, float, np.ndarray]:
    """PPO's mean loss over `rows`, the estimate mean(r − 1 − log r) of the KL, and the gradient, `log_std` first."""
    width, loss, kl = len(log_std), 0.0, 0.0
    gradient, per_std = np.zeros(width + len(net.parameters), np.float32), np.exp(-log_std)
    layers, by_layer = unpack(net.parameters, net.sizes), zero_layers(net.sizes)
    log_peak = -(log_std.sum() + width * _LOG_SQRT_TAU)
    for first in range(0, len(rows), BLOCK):
        block = rows[first : first + BLOCK]
        means, trace = forward(layers, net.activation, gather(acted.features, block))
        noise, by_means = gather(acted.actions, block), np.zeros_like(means)
        for at, row in enumerate(block):
            log_ratio = log_peak - acted.log_probs[row]
            for column in range(width):
                noise[at, column] = (noise[at, column] - means[at, column]) * per_std[column]
                log_ratio -= 0.5 * noise[at, column] ** 2
            ratio = math.exp(log_ratio)
            gain, clipped = ratio * advantages[row], min(max(ratio, 1 - clip_range), 1 + clip_range) * advantages[row]
            loss, kl = loss - min(gain, clipped), kl + ratio - 1 - log_ratio
            by_log_prob = 0.0 if clipped < gain else -gain / len(rows)
            for column in range(width):
                by_means[at, column] = by_log_prob * noise[at, column] * per_std[column]
                gradient[column] += by_log_prob * (noise[at, column] ** 2 - 1)
        backward(layers, trace, by_means, by_layer)
    pack(by_layer, gradient[width:])
    return loss / len(rows), kl / len(rows), gradient


@kernel
def fisher_product(
    net: Net, log_std: np.ndarray, features: np.ndarray, rows: np.ndarray, vector: np.ndarray
) -> np.ndarray:
    """A Gaussian policy's Fisher matrix times `vector`. That matrix is 2 for `log_std`, and Jᵀ·J / σ² for the means."""
    width = len(log_std)
    product, weights = np.zeros_like(vector), np.exp(-2 * log_std) / len(rows)
    layers, direction = unpack(net.parameters, net.sizes), unpack(vector[width:], net.sizes)
    by_layer = zero_layers(net.sizes)
    for first in range(0, len(rows), BLOCK):
        trace = forward(layers, net.activation, gather(features, rows[first : first + BLOCK]))[1]
        change = tangent(layers, trace, direction)
        for row in range(len(change)):
            for column in range(width):
                change[row, column] *= weights[column]
        backward(layers, trace, change, by_layer)
    pack(by_layer, product[width:])
    product[:width] = 2 * vector[:width]
    return product
