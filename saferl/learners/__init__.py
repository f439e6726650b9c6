"""One update of a policy from collected steps."""

from saferl.learners.on_policy import OnPolicyLearner
from saferl.learners.ppo import Clipped, Lagrangian, Minibatch, Objective, PPOLearner

__all__ = ["Clipped", "Lagrangian", "Minibatch", "Objective", "OnPolicyLearner", "PPOLearner"]
