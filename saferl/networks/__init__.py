"""Encoders, action distributions, the policy and the critics."""

from saferl.networks.critic import Critic
from saferl.networks.policy import Policy

__all__ = ["Critic", "Policy"]
