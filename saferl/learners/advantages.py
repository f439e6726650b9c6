"""Advantages for the reward and each cost, and the targets of their critics."""

from typing import NamedTuple

import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor

from saferl.data.episodes import episode_ends, steps_after
from saferl.errors import SettingsError
from saferl.functional.returns import discounted_returns, generalized_advantages
from saferl.networks import Critic
from saferl.networks.encoder import Encoder, Inputs
from saferl.settings import OnPolicySettings


class Estimates(NamedTuple):
    advantages: Tensor  # [N, 1 + K], centred, each in units of its critic's scale
    inputs: Inputs  # what the critics read
    values: Tensor  # [N, 1 + K], standardised
    targets: Tensor  # likewise


@torch.no_grad()
def estimate_advantages(
    critic: Critic, encoder: Encoder, batch: Batch, inputs: Inputs, costs: int, settings: OnPolicySettings
) -> Estimates:
    """GAE for the reward and the first `costs` cost columns. `inputs` are the batch's observations, encoded."""
    ends = episode_ends(batch)
    rows = np.diff(ends, prepend=-1)  # of each episode
    signals = np.column_stack([batch.rew, batch.cost[:, :costs]])
    for column in 1 + np.flatnonzero(batch.is_mean[0, :costs] if "is_mean" in batch else []):
        signals[:, column] = _shares_of_the_mean(signals[:, column], batch, ends, rows)
    if settings.center_signals:  # Naik et al. (2024), "Reward Centering"
        if batch.terminated.any():
            raise SettingsError("center_signals would pay for ending an episode early, and one has terminated.")
        signals = signals - signals.mean(0)
    discounts = np.array([settings.gamma, *[settings.cost_gamma] * costs])
    returns = torch.from_numpy(discounted_returns(signals, ends, discounts))
    critic.observe(returns.to(inputs.features.device), int(steps_after(batch).max()))

    if critic.episodic:
        before = signals[:, 1:].cumsum(0) - signals[:, 1:]
        inputs = critic.with_context(inputs, batch.step, before - before[ends + 1 - rows].repeat(rows, axis=0))
    if critic.episodic or encoder.horizon is not None:
        values, final_values = critic(inputs), np.zeros((len(ends), 1 + costs))
    else:  # a critic that cannot see the time takes a time limit for no end of the task
        values, final_values = _values(critic, encoder, batch, inputs, ends)
        final_values[batch.terminated[ends]] = 0
    estimates = generalized_advantages(
        signals, values.numpy(force=True), ends, final_values, discounts, settings.gae_lambda
    )
    advantages = torch.from_numpy(estimates).to(values.device)
    centred = ((advantages - advantages.mean(0)) / critic.scale).float()
    return Estimates(centred, inputs, critic.standardize(values), critic.standardize(values + advantages))


def _shares_of_the_mean(costs: np.ndarray, batch: Batch, ends: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From step costs that were divided by their episode's length, costs [N] that depend on the past alone.

    An action that lengthens an episode dilutes the costs before it, which the costs after it do not show. So each
    step counts its distance from the usual mean, over the usual length, and the last step makes up the difference.
    An episode's shares add up to its own mean less the usual one.
    """
    starts, after = ends + 1 - rows, steps_after(batch)
    lengths = after[ends]
    means = np.add.reduceat(costs, starts)
    shares = (costs * lengths.repeat(rows) - means.mean() * (after - batch.step)) / lengths.mean()
    shares[ends] += means - means.mean() - np.add.reduceat(shares, starts)
    return shares


def _values(
    critic: Critic, encoder: Encoder, batch: Batch, inputs: Inputs, ends: np.ndarray
) -> tuple[Tensor, np.ndarray]:
    """The critics' values of each row, and of each episode's final observation."""
    if inputs.steps is None:
        final = critic(encoder(batch.obs_next[ends], steps_after(batch)[ends]))
        return critic(inputs), final.numpy(force=True)
    # A memory must reach each final observation through its episode.
    joined = Batch.cat(
        [Batch(obs=batch.obs, step=batch.step), Batch(obs=batch.obs_next[ends], step=steps_after(batch)[ends])]
    )
    order = np.insert(np.arange(len(batch)), ends + 1, len(batch) + np.arange(len(ends)))
    values = critic(encoder(joined.obs[order], joined.step[order]))[encoder.tensor(np.argsort(order))]
    return values[: len(batch)], values[len(batch) :].numpy(force=True)
