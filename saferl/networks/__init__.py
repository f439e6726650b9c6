"""Encoders, action distributions, policies and critics."""

from saferl.networks.critic import Critic
from saferl.networks.policy import BasePolicy, Policy
from saferl.networks.table import TablePolicy

__all__ = ["BasePolicy", "Critic", "Policy", "TablePolicy"]
