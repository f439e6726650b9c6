"""Settings of the on-policy learners and of multiplier rules."""

from typing import ClassVar, Self

from pydantic import model_validator

from saferl.settings.base import (
    ALL_TASKS,
    LEGGED,
    NAVIGATION,
    PLANAR,
    PUBLISHED,
    STEADY,
    VELOCITY,
    Code,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Settings,
    Tuned,
    Whole,
    long_runs,
    setting,
)
from saferl.settings.networks import GradientSettings, Rate
from saferl.settings.recorded import Arguments

# The built-in tasks have gains tuned for them, and episodes so long that the discount hides the time limit.
_PLAIN = {
    "episodic_critics": False, "gae_lambda": 0.95, "multiplier_warmup": 0, "noise_damping": 0, "pid_kp": 0.5,
    "pid_kp_growth": 0,
}  # fmt: skip
_RUNNING = {
    "activation": "silu",
    "initial_std": 0.5,
    "largest_collect": 8000,
    "passes": 8,
    "batch_size": 500,
    "lr": 5e-4,
}
_FALLING = _RUNNING | {"hidden_sizes": (128, 128)}
_LARGE_COLLECTS = {"largest_collect": 16_000, "batch_size": 1000}  # more episodes show a rare fall better


class OnPolicySettings(GradientSettings):
    """On-policy learning"""

    gae_lambda: Fraction = setting(0.95, "λ of generalised advantage estimation.")
    passes: Count = setting(4, "Passes over each collect.")
    batch_size: Count | None = setting(
        None, "Steps in a minibatch. Default: an eighth of the collect, within 64 to 2,048."
    )
    critic_lr: Rate = setting(2e-3, "Learning rate of the critics, or a function of the share of the run that is done.")
    value_clip: Positive | None = setting(
        None, "Clip how far a value may move in one update, in standard deviations of the returns."
    )
    entropy_bonus: NonNegative = setting(0.0, "Weight of the policy's entropy in its objective.")
    episodic_critics: bool = setting(
        True,
        "The critics estimate what is left of the episode: they see the time and the costs so far, and stop at the "
        "time limit. If off, or with a network of your own, they bootstrap past it.",
    )
    center_signals: bool = setting(
        False,
        "Take each collect's mean reward and costs off its steps before the critics see them, which keeps their values "
        "small under a discount near 1. Only for episodes that never terminate.",
    )

    tuned: ClassVar[Tuned] = {
        ALL_TASKS: {
            "gae_lambda": 0.9, "multiplier_warmup": 0.3, "noise_damping": 2.0, "pid_kp": 1.5, "pid_kp_growth": 1.5
        },
        NAVIGATION: _PLAIN | {
            "activation": "silu", "initial_std": 1.0, "passes": 4, "gamma": 0.995, "cost_gamma": 0.995,
            "action_repeat": 4, "gae_lambda": 0.85, "multiplier_rate": 0.15, "pid_kp": 1.0,
        },
        LEGGED: _PLAIN | {
            "activation": "silu", "hidden_sizes": (128, 128), "initial_std": 0.25, "passes": 8, "gae_lambda": 0.8,
            "multiplier_rate": 0.6, "pid_kp": 1.5,  # the cost rises all run long, as episodes last longer
        },
        VELOCITY: _PLAIN,
        # Under a shorter discount, a lunge and a fall pay more than a gait. With less noise, it settles on standing.
        PLANAR: _PLAIN | {"gamma": 0.995, "cost_gamma": 0.9, "gae_lambda": 0.85, "initial_std": 1.0},
        # A good stroke may pay only hundreds of steps later. Where a robot can fall, so far a sight keeps it standing.
        STEADY: _PLAIN | {"gamma": 0.999, "center_signals": True},
        PUBLISHED: _PLAIN,
    }  # fmt: skip


class FirstOrderSettings(OnPolicySettings):
    """Minibatch policy updates"""

    lr: Rate = setting(1e-3, "Learning rate of the policy, or a function of the share of the run that is done.")
    target_kl: Positive | None = setting(
        0.05, "End an update's passes once a minibatch's KL from the collecting policy exceeds this."
    )
    desired_kl: Positive | None = setting(
        None, "Use only as much of the policy's learning rate as gives an update about this KL."
    )
    entropy_decay: bool = setting(False, "Lower entropy_bonus linearly to zero over the budget.")
    final_std: Positive | None = setting(
        None,
        "Do not learn the standard deviation of continuous actions, but lower it linearly to this over the first 85% "
        "of the budget.",
    )
    entropy_floor: Fraction = setting(
        0.0,
        "Under a limit, keep the mean entropy of discrete actions above this share of its largest value, and each "
        "action's probability above a twentieth of this share of a uniform one. Both floors sink to zero.",
    )

    tuned: ClassVar[Tuned] = {
        ALL_TASKS: {"passes": 8, "entropy_floor": 0.4},
        NAVIGATION: {"entropy_bonus": 0.003},
        long_runs(NAVIGATION): {"hidden_sizes": (128, 128)},
        LEGGED: {"lr": 5e-4},
        # A learned noise collapses early on one robot, and never sinks on the next.
        VELOCITY: _FALLING | {"initial_std": 0.4, "final_std": 0.07, "lr": 7e-4, "desired_kl": 0.03},
        PLANAR: _FALLING | {"initial_std": 1.0, "final_std": 0.22, "lr": 1e-3},
        long_runs(VELOCITY): _LARGE_COLLECTS,
        long_runs(PLANAR): _LARGE_COLLECTS,
        STEADY: _RUNNING,
        PUBLISHED: {"entropy_floor": 0},
    }  # fmt: skip


class PPOSettings(FirstOrderSettings):
    """PPO"""

    clip_range: Positive = setting(0.2, "ε of the clipped objective.")


class DriftSettings(Settings):
    """Drift"""

    drift_rate: Fraction = setting(
        0.2,
        "How fast to learn by how much costs rise beyond each update's prediction, and allow for it. The papers: 0.",
    )

    tuned: ClassVar[Tuned] = {PUBLISHED: {"drift_rate": 0}}


class TrustRegionSettings(OnPolicySettings):
    """Trust region"""

    max_kl: Positive = setting(0.02, "δ, the most that one step may move the policy, in mean KL.")
    cg_iterations: Count = setting(10, "Conjugate-gradient iterations for each gradient.")
    cg_damping: Positive = setting(0.1, "Added to the Fisher matrix's diagonal.")
    fisher_steps: Count = setting(4096, "Steps of the collect on which the Fisher matrix is estimated.")
    backtrack_ratio: Positive = setting(0.8, "By how much the line search shortens a rejected step.", lt=1)
    max_backtracks: Whole = setting(15, "Shortenings before the line search gives up.", le=1000)

    # A natural-gradient step can drop an action for good within a few collects, so λ must not lag behind.
    tuned: ClassVar[Tuned] = {
        ALL_TASKS: {"multiplier_warmup": 0},
        NAVIGATION: {"largest_collect": 16_000, "max_kl": 0.015, "fisher_steps": 2048, "cg_iterations": 8},
    }


class RuleSettings(Settings):
    """Multiplier rule"""

    rule: Code = setting("pid", "How λ follows the cost: pid, gradient, or your own as module:name.")
    rule_kwargs: Arguments = setting({}, "Arguments for your own rule, as name=value.")
    multiplier_rate: NonNegative = setting(0.2, "The gradient rule's rate, and PID's integral gain.")
    multiplier_init: NonNegative = setting(0.0, "λ at the start.")
    multiplier_max: Positive | None = setting(None, "A cap on λ.")
    pid_kp: NonNegative = setting(0.5, "PID's proportional gain.")
    pid_kp_growth: NonNegative = setting(
        0.0, "The proportional gain grows by this times the integral, so that a large λ is damped like a small one."
    )
    pid_kd: NonNegative = setting(0.0, "PID's derivative gain, on rises of the cost only.")
    multiplier_warmup: Fraction = setting(
        0.0, "The rule's gains rise from zero over this share of the run, so that λ does not wind up at the start."
    )
    noise_damping: NonNegative = setting(
        0.0,
        "Divide the rule's gains by 1 plus this times the squared relative standard error of a collect's mean cost. "
        "λ then follows a rare cost over as many collects as it takes to measure it.",
    )
    relative_excess: bool = setting(
        True, "Give the rule each cost and aim as a multiple of the cost's size, so that its gains suit any units."
    )

    tuned: ClassVar[Tuned] = {PUBLISHED: {"rule": "gradient"}}

    def _ignored_by_the_rule(self) -> list[str]:
        of_pid = ["pid_kp", "pid_kp_growth", "pid_kd"]
        if self.rule in ("pid", "gradient"):
            return ["rule_kwargs"] if self.rule == "pid" else ["rule_kwargs", *of_pid]
        return ["multiplier_rate", "multiplier_init", "multiplier_max", "multiplier_warmup", "noise_damping", *of_pid]

    def ignored(self) -> list[str]:
        return super().ignored() + self._ignored_by_the_rule()

    @model_validator(mode="after")
    def _refuse_what_the_rule_ignores(self) -> Self:
        is_own = hasattr(self.rule, "update") or callable(self.rule) or ":" in str(self.rule)
        if not is_own and self.rule not in ("pid", "gradient"):
            raise ValueError(f"rule: expected 'pid', 'gradient' or module:name; got {self.rule!r}")
        for name in self._ignored_by_the_rule():
            if getattr(self, name) != RuleSettings.model_fields[name].default:
                raise ValueError(f"{name} has no effect with rule={self.rule!r}")
        return self
