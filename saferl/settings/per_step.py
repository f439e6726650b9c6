"""Settings of the learners that update at every step."""

from typing import ClassVar, Self

from pydantic import model_validator

from saferl.settings.base import (
    ALL_TASKS,
    NAVIGATION,
    PUBLISHED,
    STEADY,
    Count,
    Fraction,
    Positive,
    Settings,
    Tuned,
    Whole,
    setting,
)
from saferl.settings.networks import GradientSettings, LearningSettings, Rate


class PerStepSettings(LearningSettings):
    """Learning at every step"""

    updates: Count | None = setting(None, "Budget in updates, which is kept exactly.")
    measure_share: Positive = setting(
        0.25, "Share of each collect's episodes that run without exploration. They drive λ and the shortlist.", lt=1
    )


class EpsilonSettings(Settings):
    """ε-greedy exploration"""

    epsilon: Fraction | None = setting(None, "A fixed ε, in place of the schedule.")
    epsilon_final: Fraction = setting(0.05, "ε falls linearly from 1 to this.")
    epsilon_fraction: Fraction = setting(0.3, "Share of the budget over which it falls.")

    def epsilon_at(self, progress: float) -> float:
        """ε when this share of the run is done."""
        if self.epsilon is not None:
            return self.epsilon
        fallen = min(progress / self.epsilon_fraction, 1) if self.epsilon_fraction else 1
        return 1 + fallen * (self.epsilon_final - 1)


class MixingSettings(Settings):
    """Mixing"""

    temperature: Positive = setting(
        0.1,
        "The policy is a softmax of Q_reward − λ·Q_cost at this temperature, in typical rewards of one step. DQN takes "
        "the typical gap between its best and worst action instead, where that is smaller.",
    )

    # λ changes a softmax of action values at once, where a learned policy follows it only over many updates.
    tuned: ClassVar[Tuned] = {ALL_TASKS: {"pid_kp": 0.02}}


class TabularSettings(PerStepSettings, EpsilonSettings):
    """Tables"""

    lr: Rate = setting(0.2, "Step size α, at most 1: a number, or a function of progress (0 to 1).")
    lr_visits: Count | None = setting(
        None, "After this many updates of one entry, its α falls with the square root of their count."
    )
    max_states: Count = setting(1_000_000, "Refuse to grow the table past this many states.")

    tuned: ClassVar[Tuned] = {ALL_TASKS: {"lr_visits": 100}, PUBLISHED: {"lr_visits": None}}

    @model_validator(mode="after")
    def _no_overshoot(self) -> Self:
        if isinstance(self.lr, float) and self.lr > 1:
            raise ValueError(f"lr: a table's step size is at most 1; got {self.lr:g}")
        return self


class OffPolicySettings(PerStepSettings, GradientSettings):
    """Replay"""

    lr: Rate = setting(1e-3, "Learning rate: a number, or a function of progress (0 to 1).")
    batch_size: Count = setting(128, "Transitions in an update.", le=1_000_000)
    buffer_size: Count | None = setting(None, "Transitions kept. Default: the step budget, up to 1e6.")
    learning_starts: Whole = setting(1000, "Steps before the first update. Until then, exploring actions are uniform.")
    updates_per_step: Positive = setting(0.25, "Updates for each step of the environment.")
    update_every: Count = setting(64, "Steps between rounds of updates. Fewer, longer rounds take less time.")
    n_step: Count = setting(1, "Steps of reward and cost in a target, before it bootstraps.", le=1000)
    tau: Positive = setting(0.02, "Share of the way that a Polyak update moves the target networks.", le=1)
    target_period: Count | None = setting(None, "Copy the target networks every this many updates, in place of tau.")
    normalize_rewards: bool = setting(True, "Divide the reward and each cost by its root mean square.")
    clip_targets: bool = setting(True, "Keep targets within the returns that the rewards and costs seen so far allow.")
    prioritized: bool = setting(False, "Replay transitions in proportion to their errors.")
    priority_alpha: Positive = setting(0.6, "Exponent of those errors.")
    priority_beta: Fraction = setting(0.4, "Exponent of the importance weights. It rises to 1 over the budget.")

    tuned: ClassVar[Tuned] = {
        ALL_TASKS: {
            "hidden_sizes": (128, 128), "max_grad_norm": 10.0, "n_step": 3, "multiplier_warmup": 0.3,
            "noise_damping": 2.0,
        },
        PUBLISHED: {"n_step": 1, "clip_targets": False, "multiplier_warmup": 0, "noise_damping": 0},
    }  # fmt: skip

    @model_validator(mode="after")
    def _no_memory(self) -> Self:
        if self.recurrent:
            raise ValueError("recurrent is for the on-policy algorithms: replay holds single transitions")
        return self


class ActorCriticSettings(OffPolicySettings):
    """Off-policy actor-critic"""

    critic_lr: Rate | None = setting(None, "Learning rate of the critics. Default: lr.")

    # The policy follows λ only over many updates, and a λ that runs ahead can end its progress for good.
    tuned: ClassVar[Tuned] = {
        ALL_TASKS: {"multiplier_warmup": 0.6, "pid_kp": 0.2},
        NAVIGATION: {"action_repeat": 4, "gamma": 0.995, "cost_gamma": 0.995, "multiplier_warmup": 0.2},
        STEADY: {"n_step": 1, "learning_starts": 5000},  # or it settles on the first gait that it meets
    }
