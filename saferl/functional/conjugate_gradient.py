"""Solving H·x = b, given only products with H."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, iterations: int) -> Tensor:
    """An approximation to H⁻¹·target [P], for a positive definite H."""
    solution, residual, direction = torch.zeros_like(target), target, target
    squared = residual @ residual
    small_enough = squared * torch.finfo(target.dtype).eps ** 1.5
    for _ in range(iterations):
        if not squared > small_enough:
            break
        bent = product(direction)
        length = squared / (direction @ bent)
        solution, residual = solution + length * direction, residual - length * bent
        squared, previous = residual @ residual, squared
        direction = residual + squared / previous * direction
    return solution


def natural_basis(product: Callable[[Tensor], Tensor], gradients: Tensor, iterations: int) -> Tensor:
    """Rows V [M, P] that span H⁻¹·gradients [G, P], with V·H·Vᵀ = I and M ≤ G.

    Every trust-region step lies in that span. As x = Vᵀ·y, its ½·xᵀ·H·x is ½·|y|², exactly, however rough the
    solves were. Gradients that vanish or are parallel give fewer rows.
    """
    present = [gradient / gradient.norm() for gradient in gradients if gradient.norm() > 0]
    if not present:
        return gradients[:0]
    directions = torch.stack([conjugate_gradient(product, gradient, iterations) for gradient in present])
    curvature = directions.double() @ torch.stack([product(direction) for direction in directions]).double().T
    lengths = curvature.diagonal().sqrt()
    spectrum, axes = torch.linalg.eigh((curvature + curvature.T) / 2 / torch.outer(lengths, lengths))
    distinct = spectrum > 100 * torch.finfo(gradients.dtype).eps
    return ((axes[:, distinct] / spectrum[distinct].sqrt()).T / lengths @ directions.double()).to(gradients.dtype)
