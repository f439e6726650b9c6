"""Rules that turn measured costs and their limits into Lagrange multipliers λ."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from saferl.constraints.status import CostStatus
from saferl.errors import SettingsError
from saferl.settings import RuleSettings
from saferl.settings.code import name_of, resolve_code
from saferl.stateful import Stateful

_DEFAULTS = {name: field.default for name, field in RuleSettings.model_fields.items()}


class MultiplierRule(Stateful, ABC):
    @abstractmethod
    def update(self, cost: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Return λ ≥ 0 [K] from the mean episode costs [K] of one collect and their limits [K]."""

    def follow(self, status: CostStatus) -> np.ndarray:
        """Update on costs and aims in `status.unit`, so that one set of gains suits costs of any size."""
        multipliers = np.asarray(self.update(status.cost / status.unit, status.aim / status.unit), float)
        if multipliers.shape != status.cost.shape or not (np.isfinite(multipliers) & (multipliers >= 0)).all():
            raise SettingsError(
                f"{type(self).__name__}.update must return {len(status.cost)} finite λ ≥ 0; got {multipliers!r}."
            )
        return multipliers


@dataclass
class GradientRule(MultiplierRule):
    """The classic Lagrangian: λ ← max(0, λ + rate·(cost − limit))."""

    rate: float = _DEFAULTS["multiplier_rate"]
    multiplier: Any = _DEFAULTS["multiplier_init"]
    cap: float | None = None

    def update(self, cost: np.ndarray, limit: np.ndarray) -> np.ndarray:
        self.multiplier = np.clip(self.multiplier + self.rate * (cost - limit), 0, self.cap)
        return self.multiplier


@dataclass
class PIDRule(MultiplierRule):
    """Stooke, Achiam and Abbeel (2020). With kp = kd = 0 it is the gradient rule at rate ki."""

    kp: float = _DEFAULTS["pid_kp"]
    ki: float = _DEFAULTS["multiplier_rate"]
    kd: float = _DEFAULTS["pid_kd"]
    integral: Any = _DEFAULTS["multiplier_init"]
    cap: float | None = None
    previous_cost: Any = None

    def update(self, cost: np.ndarray, limit: np.ndarray) -> np.ndarray:
        excess = cost - limit
        rise = 0.0 if self.previous_cost is None else np.maximum(cost - self.previous_cost, 0)
        self.previous_cost = np.array(cost)
        self.integral = np.clip(self.integral + self.ki * excess, 0, self.cap)
        return np.clip(self.kp * excess + self.integral + self.kd * rise, 0, self.cap)


def make_rule(settings: RuleSettings) -> MultiplierRule:
    rate, start, cap = settings.multiplier_rate, settings.multiplier_init, settings.multiplier_max
    if settings.rule == "pid":
        return PIDRule(settings.pid_kp, rate, settings.pid_kd, start, cap)
    if settings.rule == "gradient":
        return GradientRule(rate, start, cap)
    rule = resolve_code(settings.rule)
    try:
        # An instance is copied, so that a second run does not start from the first one's state.
        rule = rule(**settings.rule_kwargs) if callable(rule) else copy.deepcopy(rule)
    except TypeError as error:
        raise SettingsError(f"Cannot build rule {name_of(settings.rule)} from rule_kwargs: {error}.") from error
    if not isinstance(rule, MultiplierRule):
        raise SettingsError(f"rule: {name_of(settings.rule)} is not a saferl.constraints.MultiplierRule.")
    return rule
