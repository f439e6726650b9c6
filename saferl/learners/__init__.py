"""One update of a policy from collected steps."""

from saferl.learners.actor_critic import DeterministicLearner, SACLearner
from saferl.learners.dqn import DQNLearner
from saferl.learners.objectives import FOCOPS, P3O
from saferl.learners.on_policy import Experience, OnPolicyLearner
from saferl.learners.per_step import PerStepLearner
from saferl.learners.ppo import Clipped, Lagrangian, Minibatch, Objective, PPOLearner
from saferl.learners.steps import BarrierStep, CPOStep, LagrangianStep, NaturalStep, PCPOStep
from saferl.learners.tabular import TabularLearner
from saferl.learners.trust_region import LocalModel, Step, Trial, TrustRegionLearner

__all__ = [
    "FOCOPS",
    "P3O",
    "BarrierStep",
    "CPOStep",
    "Clipped",
    "DQNLearner",
    "DeterministicLearner",
    "Experience",
    "Lagrangian",
    "LagrangianStep",
    "LocalModel",
    "Minibatch",
    "NaturalStep",
    "Objective",
    "OnPolicyLearner",
    "PCPOStep",
    "PPOLearner",
    "PerStepLearner",
    "SACLearner",
    "Step",
    "TabularLearner",
    "Trial",
    "TrustRegionLearner",
]
