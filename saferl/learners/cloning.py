"""Behaviour cloning: fitting a policy of any kind to the actions that were taken."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from saferl.data.transitions import Transitions
from saferl.learners.on_policy import shuffled_parts
from saferl.networks import Policy
from saferl.networks.distributions import NEVER, Categorical, Gaussian, Joint, Squashed
from saferl.networks.encoder import Inputs
from saferl.networks.heads import GaussianHead, Head, ValueHead
from saferl.networks.mlp import MLP
from saferl.networks.optimizer import Optimizer
from saferl.settings.networks import GradientSettings

_BATCH_SIZE, _PASSES, _FEWEST_STEPS = 256, 50, 100
# The most optimiser steps of a fit, and its first learning rate: for the built-in perceptron, and for anything else.
_PERCEPTRON, _OTHER = (8000, 0.015), (2000, 0.003)
_SMOOTHING = 0.01  # the probability left to the other discrete actions, so that they are still tried
_GREEDY_TEMPERATURE = 0.1
_LARGEST_SQUASHED = 0.99  # tanh reaches 1 only at infinity


def raw_actions(head: Head, actions: np.ndarray) -> np.ndarray:
    """The raw actions [n, A] that `head` turns into the environment's packed `actions`."""
    leaves = sorted(head.packer.leaves, key=lambda leaf: isinstance(leaf.space, Box))
    numbers = np.hstack([leaf.column(actions).reshape(len(actions), -1) for leaf in leaves], dtype=float)
    choices, amounts = np.split(numbers, [len(head.counts)], axis=1)
    choices -= head.start.numpy(force=True)
    if not amounts.size:
        return choices.astype(np.int64)
    centre, half_range = head.box[:2].numpy(force=True)
    return np.hstack([choices, (amounts - centre) / np.where(half_range > 0, half_range, 1)], dtype=np.float32)


class Cloner:
    """Fits `policy` to all the steps that it has been shown.

    Args:
        policy: What it trains.
        least_std: The clone's standard deviation is the error of its fit, from this up to `initial_std`. So it is as
            random as a random teacher, and hardly strays from a deterministic one.
        seed: Decides the minibatches.
    """

    def __init__(self, policy: Policy, least_std: float, seed: int) -> None:
        self.policy, self._rng = policy, np.random.default_rng(seed)
        self._std_range = least_std, max(least_std, policy.settings.initial_std)
        self._optimizer = Optimizer(policy, GradientSettings())
        self._shown: list[Transitions] = []

    def show(self, steps: Transitions) -> None:
        """Take in `steps`, whose actions are in the environment's units. A memory needs whole episodes."""
        self._shown.append(steps)
        self.policy.encoder.observe(steps.obs)
        parts = (None if each[0] is None else np.concatenate(each) for each in zip(*self._shown, strict=True))
        self._inputs, self._targets = self._encode(Transitions._make(parts))
        self._minibatches = self._shuffled()

    def fit(self) -> None:
        """Fit the policy, and set its standard deviation by the steps that were shown last."""
        network = self.policy.network
        most, rate = _PERCEPTRON if type(network.core) is MLP and not (network.images or network.memory) else _OTHER
        count = int(np.clip(_PASSES * len(self._targets) / _BATCH_SIZE, _FEWEST_STEPS, most))
        for step in range(count):
            self.step(rate * (1 - step / count))
        if isinstance(head := self.policy.head, GaussianHead):
            with torch.no_grad():
                inputs, targets = self._encode(self._shown[-1])
                errors = self._errors(self._distribution(inputs), targets)
                head.log_std.copy_(self._std(errors).log())

    def step(self, rate: float) -> None:
        """One optimiser step."""
        rows = next(self._minibatches)
        with self._optimizer.tape() as tape:
            loss = self._loss(self._distribution(self._inputs[rows]), self._targets[rows])
        self._optimizer.step(tape.gradient(loss), rate)

    @torch.no_grad()
    def disagreement(self, steps: Transitions) -> float:
        """How far the most likely raw action is from that of `steps`, as a root mean square. A wrong choice is 1."""
        inputs, targets = self._encode(steps)
        distribution, choices = self._distribution(inputs), len(self.policy.head.counts)
        errors = [(distribution.mode()[:, :choices] != targets[:, :choices]).float()]
        errors += [] if isinstance(distribution, Categorical) else [self._errors(distribution, targets)]
        return math.sqrt(torch.cat(errors, dim=1).square().mean())

    def _encode(self, steps: Transitions) -> tuple[Inputs, Tensor]:
        encoder = self.policy.encoder
        return encoder(steps.obs, steps.steps, steps.masks), encoder.tensor(
            raw_actions(self.policy.head, steps.actions)
        )

    def _shuffled(self) -> Iterator[Tensor]:
        count = max(round(len(self._targets) / _BATCH_SIZE), 1)
        return itertools.chain.from_iterable(shuffled_parts(self._inputs, count, self._rng) for _ in itertools.count())

    def _distribution(self, inputs: Inputs) -> Gaussian | Categorical | Joint | Squashed:
        head = self.policy.head
        if not isinstance(head, ValueHead) or head.temperature:
            return self.policy(inputs)
        logits = head.values(self.policy.network(inputs)) @ head.preference / _GREEDY_TEMPERATURE
        return Categorical(((logits if inputs.masks is None else logits.where(inputs.masks, NEVER)).log_softmax(-1),))

    def _errors(self, distribution: Gaussian | Categorical | Joint | Squashed, targets: Tensor) -> Tensor:
        """Of the continuous actions [n, A]. Beyond an end of its Box, an action is as good as that end."""
        head = self.policy.head
        amounts = targets[:, len(head.counts) :]
        if isinstance(distribution, Squashed):
            return distribution.mode() - amounts.clamp(-_LARGEST_SQUASHED, _LARGEST_SQUASHED)
        errors = distribution.mode()[:, len(head.counts) :] - amounts
        centre, half_range, low, high, _ = head.box
        wanted, slack = centre + half_range * amounts, 1e-6 * half_range
        return errors * ~((wanted <= low + slack) & (errors < 0) | (wanted >= high - slack) & (errors > 0))

    def _std(self, errors: Tensor) -> Tensor:
        return errors.detach().square().mean(0).sqrt().clamp(*self._std_range)

    def _loss(self, distribution: Gaussian | Categorical | Joint | Squashed, targets: Tensor) -> Tensor:
        if isinstance(distribution, Categorical):
            return _cross_entropy(distribution, targets)
        errors = self._errors(distribution, targets)
        loss = errors.square().mean()
        if isinstance(distribution, Joint):
            return loss + _cross_entropy(distribution.choices, targets.long())
        if isinstance(distribution, Squashed) and distribution.initial_log_std is not None:
            std = self._std(errors)
            return loss + (std * (distribution.log_std - std.log())).square().mean()
        return loss


def _cross_entropy(choices: Categorical, targets: Tensor) -> Tensor:
    """With label smoothing, over the actions that the masks allow."""
    uniform = sum((part * (part > NEVER / 2)).sum(-1) / (part > NEVER / 2).sum(-1) for part in choices.parts)
    return -((1 - _SMOOTHING) * choices.log_prob(targets) + _SMOOTHING * uniform).mean()
