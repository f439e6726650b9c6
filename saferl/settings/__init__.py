"""Each setting once, with its type, range and help. Flags, YAML keys and the reference derive from these."""

from saferl.settings.base import Count, Fraction, NonNegative, Positive, Settings, setting
from saferl.settings.learners import CTRPOSettings, FOCOPSSettings, FirstOrderSettings, NetworkSettings, OnPolicySettings, P3OSettings, PPOSettings, RuleSettings, TrustRegionSettings
from saferl.settings.run import EnvSettings, RunSettings

__all__ = ['CTRPOSettings', 'FOCOPSSettings', 'FirstOrderSettings', 'NetworkSettings', 'OnPolicySettings', 'P3OSettings', 'PPOSettings', 'RuleSettings', 'TrustRegionSettings', 'Count', 'Fraction', 'NonNegative', 'Positive', 'Settings', 'setting', 'EnvSettings', 'RunSettings']
