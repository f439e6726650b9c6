"""Gradient steps on a network's weights, held as one vector."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from saferl.stateful import Stateful

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-6, "amsgrad": False, "maximize": False, "fused": True}
_RMSPROP: dict[str, Any] = {"alpha": 0.99, "eps": 1e-6, "weight_decay": 0, "momentum": 0, "centered": False}
_ADAMW_DECAY = 0.01


class FlatWeights:
    """Makes the parameters views of `vector`, so that one operation serves them all."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.vector = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.vector, self.parameters)

    def gradient(self, value: Tensor, **options: Any) -> Tensor:
        parts = torch.autograd.grad(value, self.parameters, materialize_grads=True, **options)
        return torch.cat([part.reshape(-1) for part in parts])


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
        vector, gradient = self.weights.vector, self.weights.gradient(loss)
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
            decay: dict[str, Any] = {
                "weight_decay": _ADAMW_DECAY * (self.optimizer == "adamw"),
                "decoupled_weight_decay": True,
            }
            adam([vector], [gradient], [self.mean], [self.mean_square], [], [self.steps], lr=rate, **_ADAM | decay)
        return True

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("mean", "mean_square", "steps"):
            getattr(self, name).copy_(state[name])  # onto this run's device
