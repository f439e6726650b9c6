"""Gradient steps on a network's weights, held as one vector."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_OPTIMIZERS: dict[str, Any] = {
    "adam": partial(torch.optim.Adam, eps=1e-6, fused=True),
    "adamw": partial(torch.optim.AdamW, eps=1e-6, fused=True),
    "rmsprop": torch.optim.RMSprop,
    "sgd": torch.optim.SGD,
}


class FlatWeights:
    """Makes the parameters views of `vector`, so that one operation serves them all."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.vector = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.vector, self.parameters)

    def gradient(self, value: Tensor, **options: Any) -> Tensor:
        parts = torch.autograd.grad(value, self.parameters, materialize_grads=True, **options)
        return torch.cat([part.reshape(-1) for part in parts])


class Descent:
    """An optimiser with gradient clipping, which refuses a step that is not finite."""

    def __init__(self, parameters: Iterable[nn.Parameter], optimizer: str, max_grad_norm: float | None) -> None:
        self.weights, self._max_norm = FlatWeights(parameters), max_grad_norm or math.inf
        self._optimizer = _OPTIMIZERS[optimizer]([self.weights.vector])

    def step(self, loss: Tensor, rate: float) -> bool:
        """Lower `loss`. Return False, with the weights untouched, if its gradient is not finite."""
        gradient = self.weights.gradient(loss)
        norm = torch.linalg.vector_norm(gradient).item()
        if not math.isfinite(norm):
            return False
        self.weights.vector.grad = gradient.mul_(self._max_norm / norm) if norm > self._max_norm else gradient
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        return True

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)
