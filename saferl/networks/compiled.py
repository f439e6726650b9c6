"""The built-in perceptron's passes as compiled kernels.

On a network this small, torch spends more time dispatching and moving memory than multiplying. These kernels take a
block of rows through all layers while it is in the processor's cache. Blocks are padded with columns of zeros, to whole
vector registers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saferl.functional.copying import copy
from saferl.functional.jit import jit
from saferl.functional.products import LANES, add_product

ACTIVATIONS = ("relu", "tanh", "silu")
_RELU, _TANH = 0, 1
BLOCK = 64  # rows at a time

kernel = jit(nogil=True, error_model="numpy", fastmath={"contract"})

Layers = Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]  # weights [outputs, inputs], their transpose, and biases
Trace = list[tuple[np.ndarray, np.ndarray]]  # for each layer its inputs, and their slopes in the layer before


class Net(NamedTuple):
    parameters: np.ndarray  # all weights, then all biases
    sizes: np.ndarray
    activation: int


@kernel
def padded(rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, -(-columns // LANES) * LANES), np.float32)


@kernel
def zero_layers(sizes: np.ndarray) -> Layers:
    shapes = [(sizes[layer], sizes[layer + 1]) for layer in range(len(sizes) - 1)]
    return [(padded(outputs, inputs), padded(inputs, outputs), padded(1, outputs)[0]) for inputs, outputs in shapes]


@kernel
def unpack(vector: np.ndarray, sizes: np.ndarray) -> Layers:
    """The layers of a vector that is laid out like `Net.parameters`."""
    layers, at = zero_layers(sizes), 0
    for weights, transposed, _ in layers:
        for row in range(len(weights)):
            for column, weight in enumerate(vector[at : at + len(transposed)]):
                weights[row, column] = transposed[column, row] = weight
            at += len(transposed)
    for weights, _, biases in layers:
        copy(vector, at, biases, 0, len(weights))
        at += len(weights)
    return layers


@kernel
def pack(layers: Layers, vector: np.ndarray) -> None:
    """The reverse of `unpack`, into `vector`."""
    at = 0
    for weights, transposed, _ in layers:
        for row in weights:
            copy(row, 0, vector, at, len(transposed))
            at += len(transposed)
    for weights, _, biases in layers:
        copy(biases, 0, vector, at, len(weights))
        at += len(weights)


@kernel
def gather(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    block = padded(len(rows), features.shape[1])
    for at in range(len(rows)):
        row = np.uintp(rows[at])  # spares the check for a negative index
        for column in range(features.shape[1]):
            block[at, column] = features[row, column]
    return block


@jit(inline="always")
def _tanh(value: np.float32) -> np.float32:
    """Exact to single precision, and unlike libm's it vectorises: a Padé approximant at value / 4, doubled twice."""
    x = min(max(value, np.float32(-9)), np.float32(9)) * np.float32(0.25)
    s, one = x * x, np.float32(1)
    p = x * (one + s * (np.float32(17325 / 135135) + s * (np.float32(378 / 135135) + s * np.float32(1 / 135135))))
    q = one + s * (np.float32(62370 / 135135) + s * (np.float32(3150 / 135135) + s * np.float32(28 / 135135)))
    p, q = (p + p) * q, p * p + q * q
    return (p + p) * q / (p * p + q * q)


@kernel
def _activate(block: np.ndarray, activation: int) -> np.ndarray:
    """In place. Returns the slopes."""
    values, slopes = block.reshape(-1), np.empty(block.size, np.float32)
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    if activation == _RELU:
        for index in range(len(values)):
            is_off = values[index] <= zero
            values[index], slopes[index] = zero if is_off else values[index], zero if is_off else one
    elif activation == _TANH:
        for index in range(len(values)):
            value = _tanh(values[index])
            values[index], slopes[index] = value, one - value * value
    else:
        for index in range(len(values)):
            gate = half + half * _tanh(half * values[index])
            value = values[index] * gate
            values[index], slopes[index] = value, gate + value * (one - gate)
    return slopes.reshape(block.shape)


@kernel
def _affine(block: np.ndarray, transposed: np.ndarray, biases: np.ndarray) -> np.ndarray:
    outputs = np.empty((len(block), len(biases)), np.float32)
    for row in range(len(outputs)):
        for column in range(len(biases)):
            outputs[row, column] = biases[column]
    add_product(outputs, block, transposed)
    return outputs


@kernel
def _multiply(target: np.ndarray, other: np.ndarray) -> None:
    flat, others = target.reshape(-1), other.reshape(-1)
    for index in range(len(flat)):
        flat[index] *= others[index]


@kernel
def forward(layers: Layers, activation: int, block: np.ndarray) -> tuple[np.ndarray, Trace]:
    """The outputs, and what `backward` and `tangent` need."""
    trace = [(block, block)]
    for layer in range(len(layers)):
        block = _affine(block, layers[layer][1], layers[layer][2])
        if layer < len(layers) - 1:
            trace.append((block, _activate(block, activation)))
    return block, trace


@kernel
def backward(layers: Layers, trace: Trace, by_outputs: np.ndarray, gradient: Layers) -> None:
    """Add to `gradient` that of a loss whose slopes in the outputs are `by_outputs`. Its transposes are left out."""
    for layer in range(len(layers) - 1, -1, -1):
        (inputs, slopes), (by_weights, _, by_biases) = trace[layer], gradient[layer]
        add_product(by_weights, by_outputs.T, inputs)
        add_product(by_biases.reshape(1, -1), np.ones((1, len(inputs)), np.float32), by_outputs)
        if layer:
            by_inputs = np.zeros_like(inputs)
            add_product(by_inputs, by_outputs, layers[layer][0])
            _multiply(by_inputs, slopes)
            by_outputs = by_inputs


@kernel
def tangent(layers: Layers, trace: Trace, direction: Layers) -> np.ndarray:
    """How fast the outputs change as the parameters move in `direction`."""
    change = _affine(trace[0][0], direction[0][1], direction[0][2])
    for layer in range(1, len(layers)):
        (inputs, slopes), before = trace[layer], change
        _multiply(before, slopes)
        change = _affine(inputs, direction[layer][1], direction[layer][2])
        add_product(change, before, layers[layer][1])
    return change


@kernel
def forward_all(net: Net, features: np.ndarray) -> np.ndarray:
    layers, result = unpack(net.parameters, net.sizes), np.empty((len(features), net.sizes[-1]), np.float32)
    for first in range(0, len(features), BLOCK):
        outputs = forward(layers, net.activation, features[first : first + BLOCK])[0]
        for row in range(len(outputs)):
            for column in range(result.shape[1]):
                result[first + row, column] = outputs[row, column]
    return result
