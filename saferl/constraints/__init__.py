"""What a limit is, how multipliers follow it, and whether it was kept. Nothing here needs torch."""

from saferl.constraints.multipliers import GradientRule, MultiplierRule, PIDRule
from saferl.constraints.status import CostStatus

__all__ = ["CostStatus", "GradientRule", "MultiplierRule", "PIDRule"]
