"""Optimiser steps and Polyak updates, on a module's weights as one vector."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from saferl.errors import SettingsError
from saferl.functional.jit import jit
from saferl.networks.compiled import kernel
from saferl.networks.symmetry import Ties
from saferl.networks.tape import Tape
from saferl.networks.weights import Weights
from saferl.settings.code import name_of, resolve_code
from saferl.settings.networks import GradientSettings

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-6
_NAMED: dict[str, tuple[Callable[..., torch.optim.Optimizer], dict[str, float]]] = {
    "adam": (torch.optim.Adam, {"eps": _EPSILON}),
    "adamw": (torch.optim.AdamW, {"eps": _EPSILON}),
    "rmsprop": (torch.optim.RMSprop, {"eps": _EPSILON}),
    "sgd": (torch.optim.SGD, {}),
}
# torch's names for the moments, in Adam and in RMSprop.
_MOMENTS = {"exp_avg": "mean", "exp_avg_sq": "mean_square", "square_avg": "mean_square"}

Network = TypeVar("Network", bound=nn.Module)


@jit(fastmath={"reassoc"})
def _norm(vector: np.ndarray) -> float:
    total = np.float32(0)
    for index in range(len(vector)):
        total += vector[index] * vector[index]
    return math.sqrt(total)


@kernel
def _adam(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: int,
    rate: float,
    scale: float,
) -> None:
    """torch's Adam on `scale` × `gradient`, without the dispatching that is most of its time on a small network."""
    size, correction = np.float32(rate / (1 - _BETA1**steps)), np.float32(1 / (1 - _BETA2**steps))
    zero, tiny = np.float32(0), np.float32(1e-30)
    for index in range(len(weights)):
        part = np.float32(scale) * gradient[index]
        first = mean[index] + np.float32(1 - _BETA1) * (part - mean[index])
        second = square[index] + np.float32(1 - _BETA2) * (part * part - square[index])
        # A dead unit's moments would decay into subnormal numbers, on which processors are slow.
        mean[index], square[index] = zero if abs(first) < tiny else first, zero if second < tiny else second
        weights[index] -= size * first / (np.sqrt(second * correction) + np.float32(_EPSILON))


class Optimizer:
    """Takes steps on all of a module's weights, with gradient clipping, and refuses a step that is not finite.

    Args:
        module: whose weights learn. Frozen parameters stay as they are.
        settings: give `optimizer`, `optimizer_kwargs` and `max_grad_norm`.
    """

    def __init__(self, module: nn.Module, settings: GradientSettings) -> None:
        self.weights, self.settings, self.steps = Weights(module), settings, 0
        self._ties = Ties(module, self.weights)
        self._moments = {name: np.zeros(len(self.weights.vector), np.float32) for name in ("mean", "mean_square")}
        self._torch: torch.optim.Optimizer | None = None
        if not self._is_compiled(self.weights.vector):
            self._try_out()

    def tape(self) -> Tape:
        """A tape for the gradient in these weights."""
        return Tape(self.weights)

    def step(self, gradient: Tensor, rate: float) -> bool:
        """Descend along `gradient` at the learning `rate`. Return False, changing nothing, if it is not finite."""
        vector, largest, gradient = self.weights.vector, self.settings.max_grad_norm, self._ties.average(gradient)
        array = gradient.numpy() if self._torch is None and self._is_compiled(vector) else None
        norm = gradient.norm().item() if array is None else _norm(array)
        if not math.isfinite(norm):
            return False
        scale = largest / norm if largest and norm > largest else 1.0
        if array is None:
            _step(self._torch_optimizer(), self.weights.parameters, self.weights.split(scale * gradient), rate)
        elif array.shape == vector.shape:
            mean, mean_square = self._moments.values()
            _adam(vector.numpy(), array, mean, mean_square, self.steps + 1, float(rate), scale)
        else:
            raise ValueError(f"The gradient has shape {array.shape}, for {len(vector)} weights.")
        self.steps += 1
        return True

    def state_dict(self) -> dict[str, object]:
        if self._torch is None:
            return {"steps": self.steps} | {name: torch.from_numpy(each) for name, each in self._moments.items()}
        return {"steps": self.steps, "torch": self._torch.state_dict()}

    def load_state_dict(self, state: Mapping) -> None:
        self._torch, self.steps = None, int(state["steps"])
        if "torch" in state:
            self._torch_optimizer().load_state_dict(copy.deepcopy(state["torch"]))
            return
        for name, moment in self._moments.items():
            # Format 1 has moments only for the weights that learn.
            stored, frozen = state[name].numpy(force=True), self.weights.frozen()
            moment[slice(None) if frozen is None or len(stored) == len(moment) else ~frozen.numpy(force=True)] = stored

    def _is_compiled(self, vector: Tensor) -> bool:
        is_adam = self.settings.optimizer == "adam" and not self.settings.optimizer_kwargs
        return is_adam and vector.is_cpu and vector.dtype == torch.float32 and self.weights.frozen() is None

    def _build(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        given = self.settings.optimizer
        kind, defaults = _NAMED[given] if isinstance(given, str) and given in _NAMED else (resolve_code(given), {})
        return kind(parameters, **{"lr": 1e-3} | defaults | self.settings.optimizer_kwargs)

    def _try_out(self) -> None:
        """One step on a copy, so that a wrong class or argument is named before training starts."""
        copies = [parameter.detach().clone().requires_grad_() for parameter in self.weights.parameters]
        try:
            _step(self._build(copies), copies, list(map(torch.ones_like, copies)), 1e-3)
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise SettingsError(
                f"optimizer: {name_of(self.settings.optimizer)} cannot take a step on this network with "
                f"optimizer_kwargs={self.settings.optimizer_kwargs}: {error}"
            ) from error

    def _torch_optimizer(self) -> torch.optim.Optimizer:
        """torch's own, on the parameters as they are now, with the state so far."""
        parameters, old = self.weights.parameters, self._torch
        if old is not None and list(map(id, old.param_groups[0]["params"])) == list(map(id, parameters)):
            return old
        self._torch = self._build(parameters)
        state = (old or self._torch).state_dict()
        if old is None and self.steps and self._moments["mean_square"].any():
            parts = {key: self.weights.split(torch.tensor(self._moments[name])) for key, name in _MOMENTS.items()}
            state["state"] = {
                index: {"step": float(self.steps)} | {key: each[index] for key, each in parts.items()}
                for index in range(len(parameters))
            }
        self._torch.load_state_dict(state)
        return self._torch


def _step(optimizer: torch.optim.Optimizer, parameters: list[Tensor], gradients: list[Tensor], rate: float) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient if parameter.requires_grad else None
    for group in optimizer.param_groups:
        group["lr"] = rate
        if "max_iter" in group:  # L-BFGS would ask for the gradient again, and a step has only the one
            group["max_iter"] = 1
    optimizer.step(lambda: 0.0)
    for parameter in parameters:
        parameter.grad = None


class Target(nn.Module, Generic[Network]):
    """A target network: `network` is a copy of `online`, which `update` moves towards it."""

    def __init__(self, online: Network) -> None:
        super().__init__()
        self.network: Network = copy.deepcopy(online)
        self._weights, self._online = Weights(self.network), Weights(online)

    def update(self, tau: float) -> None:
        """The Polyak update: target ← target + τ·(online − target). At τ = 1 it is a copy."""
        self._weights.vector.lerp_(self._online.vector, tau)
