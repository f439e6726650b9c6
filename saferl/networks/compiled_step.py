"""A built-in policy's step as one compiled call, where torch would spend most of its time dispatching.

It is `Encoder.encode`, `Network.step` and the head, on the policy's own memory: it needs no refreshing as they learn.
"""

import math
from typing import NamedTuple

import numpy as np

from saferl.functional.products import multiply
from saferl.networks.compiled import BLOCK, Net, aligned, forward_block, kernel, padded, read_rows, write_rows
from saferl.networks.fused import LOG_STD_RANGE
from saferl.networks.recurrence import cell

STOCHASTIC, SQUASHED, DETERMINISTIC, VALUES = range(4)


class EncoderArrays(NamedTuple):
    sources: np.ndarray  # for each feature but the time left, the column of the observation that it comes from
    options: np.ndarray  # for each of them, the choice that it stands for in a one-hot code, or nan
    powers: np.ndarray  # for each of the first features, which are numbers
    shift: np.ndarray  # for those, if they are standardised
    gain: np.ndarray
    limit: float
    horizon: int  # 0 if the time left is not shown


class MemoryArrays(NamedTuple):
    parameters: np.ndarray  # in torch's order
    gates: int
    size: int  # 0 for no memory


class HeadArrays(NamedTuple):
    kind: int
    counts: np.ndarray
    start: np.ndarray
    box: np.ndarray
    learned: np.ndarray  # a Gaussian's log standard deviations, or the preference among values
    setting: float  # a squashed Gaussian's initial log standard deviation, or the temperature of values
    dueling: bool


# The fields of the three above and of a `Net`, and for `sample_rows` whether it is deterministic. They are plain
# tuples, since numba takes several times longer to read named tuples inside one another.
PolicyArrays = tuple[tuple, tuple, tuple, tuple, bool]


@kernel
def _encode(encoder: EncoderArrays, obs: np.ndarray, steps: np.ndarray, block: np.ndarray, width: int) -> None:
    limit, count, step = np.float32(encoder.limit), np.uintp(len(obs)), np.uintp(width)
    for feature in range(np.uintp(len(encoder.sources))):
        source, option, at = np.uintp(encoder.sources[feature]), encoder.options[feature], feature * step
        power = encoder.powers[feature] if feature < len(encoder.powers) else 1
        for row in range(count):
            value = obs[row, source] if math.isnan(option) else np.float64(obs[row, source] == option)
            block[at + row] = value**power if power > 1 else value
        if feature < len(encoder.shift):
            shift, gain = encoder.shift[feature], encoder.gain[feature]
            for row in range(count):
                block[at + row] = min(max((block[at + row] - shift) * gain, -limit), limit)
    for row in range(len(obs) if encoder.horizon else 0):
        block[len(encoder.sources) * width + row] = 1 - 2 * steps[row] / encoder.horizon


@kernel
def _recall(memory: MemoryArrays, state: np.ndarray, block: np.ndarray, inputs: int, width: int) -> None:
    """Advance `state` in place, and put the hidden units after the `inputs` features of `block`."""
    terms, size, parameters = memory.gates * memory.size, memory.size, memory.parameters
    x, h = aligned(terms * width), aligned(terms * width)
    before, after = aligned(state.shape[1] * width), aligned(state.shape[1] * width)
    read_rows(before, width, state)
    biases = parameters[terms * (inputs + size) :]
    multiply(x, biases, parameters, inputs, 1, block, terms, inputs, width)
    multiply(h, biases[terms:], parameters[terms * inputs :], size, 1, before, terms, size, width)
    cell(memory.gates, size * width, x, h, before, after)
    write_rows(after, width, state)
    for at in range(size * width):
        block[inputs * width + at] = after[at]


@kernel
def _weigh_values(head: HeadArrays, outputs: np.ndarray) -> None:
    """Replace the first of one row's `outputs` with each action's score. A dueling state value moves all alike."""
    signals = len(head.learned)
    for action in range(head.counts[0]):
        score = np.float32(0)
        for signal in range(signals):
            score += outputs[(action + head.dueling) * signals + signal] * head.learned[signal]
        outputs[action] = score / head.setting if head.setting else score


@kernel
def _choose(logits: np.ndarray, noise: float, greedy: bool) -> int:
    """`Categorical.sample`, or its mode if `noise` is nan. A `greedy` draw is among the best. Overwrites `logits`."""
    best = 0
    for choice in range(len(logits)):
        best = choice if logits[choice] > logits[best] else best
    if math.isnan(noise):
        return best
    total, top = np.float32(0), logits[best]
    for choice in range(len(logits)):
        total += np.float32(logits[choice] == top) if greedy else np.exp(logits[choice] - top)
        logits[choice] = total
    share, chosen = min(0.5 + 0.5 * math.erf(noise * 0.5**0.5), 1 - 2.0**-22), 0
    for choice in range(len(logits) - 1):
        chosen += logits[choice] <= share * total
    return chosen


@kernel
def _draw(
    head: HeadArrays, outputs: np.ndarray, noise: np.ndarray, masks: np.ndarray, raw: np.ndarray, numbers: np.ndarray
) -> None:
    """Fill in the raw actions and the environment's. With no columns of `noise`, they are the most likely ones."""
    parts, amounts, samples, box = len(head.counts), head.box.shape[1], noise.shape[1] > 0, head.box
    for row in range(len(raw)):
        if head.kind == VALUES:
            _weigh_values(head, outputs[row])
        for choice in range(masks.shape[1]):
            outputs[row, choice] = outputs[row, choice] if masks[row, choice] else -np.inf
        at, greedy = 0, head.kind == VALUES and not head.setting
        for part in range(parts):
            chosen = _choose(outputs[row, at : at + head.counts[part]], noise[row, part] if samples else np.nan, greedy)
            raw[row, part], numbers[row, part], at = chosen, chosen + head.start[part], at + head.counts[part]
        for index in range(amounts):
            value = outputs[row, at + index]
            if samples and head.kind == STOCHASTIC:
                value += np.exp(head.learned[index]) * noise[row, parts + index]
            elif samples and head.kind == SQUASHED:
                log_std = min(max(outputs[row, amounts + index] + head.setting, LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
                value += np.float32(math.exp(log_std)) * noise[row, index]
            raw[row, parts + index] = value = value if head.kind == STOCHASTIC else np.tanh(value)
            amount = min(max(box[0, index] + box[1, index] * value, box[2, index]), box[3, index])
            numbers[row, parts + index] = np.rint(amount) if box[4, index] else amount


@kernel
def act(
    policy: PolicyArrays, obs: np.ndarray, steps: np.ndarray, noise: np.ndarray, masks: np.ndarray, state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Raw actions, and the environment's as rows of numbers. The memory's `state` is advanced in place."""
    encoder, memory, head = EncoderArrays(*policy[0]), MemoryArrays(*policy[1]), HeadArrays(*policy[2])
    net, count = Net(*policy[3]), len(obs)
    size, inputs = len(head.counts) + head.box.shape[1], net.inputs
    raw, numbers = np.empty((count, size), np.float32), np.empty((count, size))
    trace = aligned(net.units * padded(min(count, BLOCK)))
    for first in range(0, count, BLOCK):
        last = min(first + BLOCK, count)
        width, outputs = padded(last - first), np.empty((last - first, net.outputs), np.float32)
        trace[: inputs * width] = 0
        _encode(encoder, obs[first:last], steps[first:last], trace, width)
        if memory.size:
            _recall(memory, state[first:last], trace, inputs - memory.size, width)
        write_rows(forward_block(net, trace, width), width, outputs)
        _draw(head, outputs, noise[first:last], masks[first:last], raw[first:last], numbers[first:last])
    return raw, numbers
