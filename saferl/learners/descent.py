"""Gradient steps on a network's weights, held as one vector."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from saferl.networks.compiled import Net, kernel
from saferl.stateful import Stateful

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-6
_ADAM: dict[str, Any] = {"beta1": _BETA1, "beta2": _BETA2, "eps": _EPSILON, "amsgrad": False, "maximize": False}
_ADAM |= {"decoupled_weight_decay": True, "fused": True}
_RMSPROP: dict[str, Any] = {"alpha": 0.99, "eps": _EPSILON, "weight_decay": 0, "momentum": 0, "centered": False}
_ADAMW_DECAY = 0.01


@kernel
def _adam(state: tuple[np.ndarray, ...], rate: float, decay: float) -> None:
    """torch's `adam`, without the dispatching that is most of its time on a small network."""
    vector, gradient, mean, square, steps = state
    steps[()] += 1
    size, correction = np.float32(rate / (1 - _BETA1 ** steps[()])), np.float32(1 / (1 - _BETA2 ** steps[()]))
    for index in range(len(vector)):
        mean[index] += np.float32(1 - _BETA1) * (gradient[index] - mean[index])
        square[index] += np.float32(1 - _BETA2) * (gradient[index] * gradient[index] - square[index])
        step = size * mean[index] / (np.sqrt(square[index] * correction) + np.float32(_EPSILON))
        vector[index] = vector[index] * np.float32(1 - rate * decay) - step


class FlatWeights:
    """Makes the parameters views of `vector`, so that one operation serves them all."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.vector = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.vector, self.parameters)

    def gradient(self, value: Tensor, **options: Any) -> Tensor:
        parts = torch.autograd.grad(value, self.parameters, materialize_grads=True, **options)
        return torch.cat([part.reshape(-1) for part in parts])

    def shared_with(self, net: Net) -> tuple[Net, np.ndarray]:
        """`net` on the end of `vector` in place of its own copy; and what comes before, a Gaussian's `log_std`."""
        before, own = np.split(self.vector.numpy(), [-len(net.parameters)])
        return net._replace(parameters=own), before


class Descent(Stateful):
    """An optimiser with gradient clipping, which refuses a step that is not finite.

    It calls torch's functional optimisers: the classes take longer over a step, and import torch's compiler.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], optimizer: str, max_grad_norm: float | None) -> None:
        self.weights, self.optimizer, self.max_norm = FlatWeights(parameters), optimizer, max_grad_norm or math.inf
        self.mean, self.mean_square = torch.zeros_like(self.weights.vector), torch.zeros_like(self.weights.vector)
        self.steps = self.weights.vector.new_zeros(())

    def step(self, loss: Tensor, rate: float) -> bool:
        """Lower `loss`. Return False, with the weights untouched, if its gradient is not finite."""
        return self.follow(self.weights.gradient(loss), rate)

    def follow(self, gradient: Tensor, rate: float) -> bool:
        """As `step`, given the gradient."""
        vector = self.weights.vector
        norm = torch.linalg.vector_norm(gradient).item()
        if not math.isfinite(norm):
            return False
        if norm > self.max_norm:
            gradient *= self.max_norm / norm
        if self.optimizer == "sgd":
            vector.sub_(gradient, alpha=rate)
        elif self.optimizer == "rmsprop":
            rmsprop([vector], [gradient], [self.mean_square], [], [], [self.steps], lr=rate, **_RMSPROP)
        else:
            decay = _ADAMW_DECAY * (self.optimizer == "adamw")
            if vector.is_cpu:
                state = (vector, gradient, self.mean, self.mean_square, self.steps)
                _adam(tuple(part.numpy() for part in state), rate, decay)
            else:
                moments = [self.mean], [self.mean_square]
                adam([vector], [gradient], *moments, [], [self.steps], lr=rate, weight_decay=decay, **_ADAM)
        return True

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("mean", "mean_square", "steps"):
            getattr(self, name).copy_(state[name])  # onto this run's device
