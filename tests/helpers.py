from pathlib import Path

import numpy as np
import torch

import saferl
from saferl.algorithms import ALGORITHMS
from saferl.settings import OnPolicySettings

ROOT = Path(__file__).parent.parent
# Sauté keeps another kind of limit, with a policy that carries a state, and so has tests of its own.
ON_POLICY = [
    name for name, each in ALGORITHMS.items() if issubclass(each.settings_class, OnPolicySettings) and name != "saute"
]
CONSTRAINED_ON_POLICY = [name for name in ON_POLICY if ALGORITHMS[name].constrained]
CLOCK_COLUMNS = ["seconds"]


def quick(algorithm="ppo-lag", env="OracleRoad-v0", **settings):
    """A run that is too short to learn much."""
    defaults = {"cost_limit": 2, "steps": 800, "verdict_episodes": 8, "quiet": True, "threads": 1}
    if "learning_starts" in ALGORITHMS.get(algorithm, ALGORITHMS["ppo"]).settings_class.model_fields:
        defaults |= {"learning_starts": 100, "hidden_sizes": (16,), "batch_size": 16, "updates_per_step": 0.1}
    return saferl.train(algorithm, env, **defaults | settings)


def weights(policy):
    return torch.cat([tensor.double().ravel() for tensor in policy.state_dict().values()]).numpy(force=True)


def same_weights(first, second):
    return np.array_equal(weights(first), weights(second))


def assert_same_run(first, second):
    assert same_weights(first.policy, second.policy)
    assert same_weights(first.last_policy, second.last_policy)
    assert first.history.drop(columns=CLOCK_COLUMNS).equals(second.history.drop(columns=CLOCK_COLUMNS))
    assert first.to_dict() == second.to_dict()
