"""CVPO's two steps, against an independent solver and worked numbers."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.distributions import Normal

from saferl.algorithms.cvpo import action_weights, fitting_losses, value_of_episode_cost


def test_the_weights_solve_the_e_step_at_their_own_kl_and_cost():
    values = np.random.default_rng(0).normal(size=(5, 3, 2))
    weights, kl = action_weights(torch.from_numpy(values), torch.tensor([1, -0.7], dtype=torch.float64), 1.5)
    rewards, costs = values[..., 0].ravel() / 3, values[..., 1].ravel() / 3
    limits = [
        {"type": "eq", "fun": lambda q: q.reshape(5, 3).sum(0) - 1},
        {"type": "ineq", "fun": lambda q: kl - q @ np.log(5 * q) / 3},
        {"type": "ineq", "fun": lambda q: (weights.numpy().ravel() - q) @ costs},
    ]
    best = minimize(lambda q: -q @ rewards, np.full(15, 0.2), constraints=limits, bounds=[(1e-9, 1)] * 15, tol=1e-12)
    assert best.x == pytest.approx(weights.numpy().ravel(), abs=1e-4)


def test_the_m_step_on_worked_numbers():
    old, new = Normal(torch.zeros(1, 1), torch.ones(1, 1)), Normal(torch.ones(1, 1), torch.full((1, 1), 2.0))
    loss, moved = fitting_losses(new, old, torch.tensor([[[1.0]], [[3.0]]]), torch.tensor([[0.75], [0.25]]))
    # Under N(1, 1) the draws lie 0 and 2 deviations out, and under N(0, 2²) 0.5 and 1.5.
    assert loss.item() == pytest.approx(0.25 * 2 + 0.75 * 0.125 + 0.25 * 1.125 + np.log(2) + np.log(2 * np.pi))
    assert moved.tolist() == pytest.approx([0.5, np.log(2) + 1 / 8 - 1 / 2])


def test_the_papers_threshold():
    expected = [(1 - 0.97**300) / (1 - 0.97) / 300, 1]
    assert value_of_episode_cost(300, np.array([0.97, 1])) == pytest.approx(expected)
