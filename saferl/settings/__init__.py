"""Each setting once, with its type, range and help. Flags, YAML keys and the reference page derive from these."""

from saferl.settings.base import Count, Fraction, NonNegative, Positive, Settings, setting
from saferl.settings.learners import (
    FirstOrderSettings,
    NetworkSettings,
    OnPolicySettings,
    PPOSettings,
    RuleSettings,
)
from saferl.settings.run import EnvSettings, RunSettings

__all__ = [
    "Count",
    "EnvSettings",
    "FirstOrderSettings",
    "Fraction",
    "NetworkSettings",
    "NonNegative",
    "OnPolicySettings",
    "PPOSettings",
    "Positive",
    "RuleSettings",
    "RunSettings",
    "Settings",
    "setting",
]
