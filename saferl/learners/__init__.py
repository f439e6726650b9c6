"""One update of a policy from collected steps."""

from saferl.learners.objectives import FOCOPS, P3O
from saferl.learners.on_policy import Experience, OnPolicyLearner
from saferl.learners.ppo import Clipped, Lagrangian, Minibatch, Objective, PPOLearner
from saferl.learners.steps import BarrierStep, CPOStep, LagrangianStep, NaturalStep, PCPOStep
from saferl.learners.trust_region import LocalModel, Step, Trial, TrustRegionLearner

__all__ = [
    "FOCOPS",
    "P3O",
    "BarrierStep",
    "CPOStep",
    "Clipped",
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
    "Step",
    "Trial",
    "TrustRegionLearner",
]
