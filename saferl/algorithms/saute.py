"""Sauté RL (Sootla et al., 2022) on PPO: the budget left is part of the state, and overspending it ends all reward.

It aims at keeping the limit in every episode, and so suits `limit_kind="quantile"` best.
"""

import numpy as np

from saferl.algorithms.base import Algorithm, register
from saferl.algorithms.ppo import SAFETY_GYM
from saferl.data.episodes import Episodes, steps_after
from saferl.errors import SettingsError
from saferl.learners import Clipped, PPOLearner
from saferl.learners.protocol import Collected, Stats
from saferl.networks import Policy
from saferl.settings import PPOSettings, setting
from saferl.settings.base import Number


class SauteSettings(PPOSettings):
    """Sauté"""

    unsafe_reward: Number | None = setting(
        None,
        "The reward of every step once a budget is overspent. By default such steps earn no more than those of the "
        "worst episode so far, and the first of them also pays back the best episode's lead over the worst.",
    )


def sauteed_rewards(
    rewards: np.ndarray, left_before: np.ndarray, left_after: np.ndarray, unsafe_rewards: np.ndarray, fine: float
) -> np.ndarray:
    """`rewards` [N] while every budget [N, K] is kept, and then `unsafe_rewards`. The step between pays the `fine`."""
    was_kept, is_kept = ((left >= 0).all(axis=1) for left in (left_before, left_after))
    return np.where(is_kept, rewards, unsafe_rewards - fine * was_kept)


class SauteLearner(PPOLearner):
    settings: SauteSettings

    def __init__(self, policy: Policy, costs: int, settings: SauteSettings) -> None:
        if not policy.stages.budget or getattr(settings, "at_least", None):
            raise SettingsError("saute keeps upper limits by watching its budget, so it needs watch_budget.")
        super().__init__(policy, Clipped(settings.clip_range), 0, settings)
        self.return_range = [np.inf, -np.inf]

    def update(self, collected: Collected, aim: np.ndarray, progress: float) -> Stats:
        assert collected.batch is not None
        batch, episodes, (worst, best) = collected.batch, Episodes.of(collected.batch), self.return_range
        worst, best = self.return_range = [min(worst, episodes.returns.min()), max(best, episodes.returns.max())]
        unsafe, fine = self.settings.unsafe_reward, 0.0
        if unsafe is None:
            # Just enough that overspending never pays. Much more, and a new policy learns only to keep still.
            unsafe, fine = min(worst, 0) / episodes.lengths.mean(), best - worst
        before, after = (self.policy.packer.leaves[-1].column(obs)[:, :-1] for obs in (batch.obs, batch.obs_next))
        batch.rew = sauteed_rewards(batch.rew, before, after, unsafe * (steps_after(batch) - batch.step), fine)
        return self.learn(batch, (), progress)


SAUTE = register(
    Algorithm(
        "saute",
        "PPO that sees its budget, and is paid nothing more once that is overspent",
        SauteLearner,
        (SauteSettings,),
        defaults={"watch_budget": True},
        published=SAFETY_GYM,
    )
)
