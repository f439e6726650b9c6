"""Each algorithm's loss or target on worked numbers; the register, the tuned defaults and the published presets."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import tensor

import saferl
from examples.switching_objective import CRPO
from saferl import algorithms
from saferl.algorithms import ALGORITHMS, crpo, cup, ddpg, dqn, focops, ipo, p3o, rcpo, sac, td3
from saferl.settings import OnPolicySettings
from saferl.storage.folder import RunFolder
from tests.helpers import quick
from tests.user_envs import Uneven

SIGNALS, DISCOUNTS = tensor([[1.0, 2], [3, 4]]), tensor([[0.5, 0.25], [0, 0]])  # the second row terminates
TWO_CRITICS = tensor([[[10.0, 4], [1, 1]], [[6.0, 12], [5, 3]]])


def close(values, expected):
    return np.allclose(values.detach(), expected, atol=1e-6)


def test_dqns_target():
    next_values = tensor([[[2.0, 8], [6, 0]], [[9, 9], [9, 9]]])
    assert close(dqn.dqn_target(SIGNALS, DISCOUNTS, next_values, tensor([[0.0, 1], [1, 0]])), [[4, 2], [3, 4]])
    assert close(dqn.dqn_target(SIGNALS, DISCOUNTS, next_values, tensor([[0.5, 0.5], [1, 0]]))[0], [3, 3])


def test_ddpgs_target_and_loss():
    assert close(ddpg.ddpg_target(SIGNALS, DISCOUNTS, TWO_CRITICS[0]), [[6, 3], [3, 4]])
    # With λ = 3, the rows are worth (10 − 12) / 4 and (1 − 3) / 4.
    assert close(ddpg.ddpg_policy_loss(TWO_CRITICS[0], tensor([0.25, -0.75])), 0.5)
    assert close(ddpg.saturation(tensor([1.0, -4.5])), 2)


def test_td3s_target_takes_the_lower_reward_and_the_mean_cost():
    assert close(td3.td3_target(SIGNALS, DISCOUNTS, TWO_CRITICS), [[1 + 6 / 2, 2 + 8 / 4], [3, 4]])
    assert close(td3.smoothed_actions(tensor([0.0, 0, 0.9]), tensor([1.0, -9, 1]), 0.2), [0.2, -0.5, 1])


def test_sacs_target_counts_the_entropy_as_a_reward_only():
    targets = sac.sac_target(SIGNALS, DISCOUNTS, TWO_CRITICS, log_probs=tensor([-4.0, 1]), alpha=0.5)
    assert close(targets, [[1 + (6 + 2) / 2, 2 + 8 / 4], [3, 4]])


def test_sacs_policy_loss_and_entropy_weight():
    values = TWO_CRITICS.clone().requires_grad_()
    loss = sac.sac_policy_loss(values, tensor([-4.0, 2]), 0.5, preference=tensor([0.5, -0.5]))
    assert close(loss, ((-2 - 6 + 8) + (1 - 1 + 2)) / 2 / 2)
    assert close(torch.autograd.grad(loss, values)[0] * 8, [[[0, 1], [-2, 1]], [[-2, 1], [0, 1]]])
    assert [sac.next_log_alpha(0, entropy, -1, 0.1) for entropy in (-1.5, 4)] == pytest.approx([0.05, -0.1])


def test_focops_drops_the_states_that_have_moved_too_far():
    loss = focops.focops_loss(tensor([1.2, 0.5, 2]), tensor([0.01, 0.02, 0.05]), tensor([1.0, -2, 9]), 2, 0.04)
    assert close(loss, ((0.01 - 0.6) + (0.02 + 0.5)) / 3)


@pytest.mark.parametrize(("excess", "penalized"), [(0.1, 0.25), (-0.1, 0.05), (-0.4, 0)])
def test_p3o_penalises_only_a_predicted_excess(excess, penalized):
    # The reward's gains are clipped to 1.2 and −0.8. The cost changes by 0.5 and, being clipped, by −0.2.
    ratio, advantages = tensor([1.5, 0.5]), tensor([[1.0, 1], [-1, 1]])
    assert close(p3o.p3o_loss(ratio, advantages, tensor([excess]), 10, 0.2), 10 * penalized - 0.2)


def test_ipos_barrier_acts_as_a_capped_multiplier():
    slack = tensor([1, 0.5, 0.01, -0.09], requires_grad=True)
    barrier = ipo.log_barrier(slack, t=10, largest_weight=5)
    at_the_cap = math.log(50) / 10
    assert close(barrier, [0, math.log(2) / 10, at_the_cap + 0.05, at_the_cap + 0.55])
    assert close(torch.autograd.grad(barrier.sum(), slack)[0], [-0.1, -0.2, -5, -5])


def test_cups_projection():
    assert cup.cost_weight(0.99, 0.95) == pytest.approx(5.95)
    assert math.isfinite(cup.cost_weight(1, 0.95))
    assert close(cup.projection_loss(tensor([1.5, 0.5]), tensor([0.1, 0.3]), tensor([2.0, -1])), (3.1 - 0.2) / 2)


def test_rcpos_reward():
    assert rcpo.penalized_reward(np.array([[1.0, 2, 0], [0, 1, 1]]), np.array([0.5, 3])).tolist() == [0, -3.5]


@pytest.mark.parametrize(("excess", "expected"), [((0.1, -1), 1), ((0.3, 0.2), -2), ((0.3, 0.4), -3)])
def test_crpo_lowers_the_cost_that_is_furthest_over(excess, expected):
    assert crpo.rectified_advantage(tensor([[1.0, 2, 3]]), np.array(excess), tolerance=0.1).item() == expected


NEW_FILE = """
from dataclasses import replace
from saferl.algorithms.base import register
from saferl.algorithms.ppo import PPO_LAG
register(replace(PPO_LAG, name="newcomer"))
"""


def test_a_new_file_is_all_that_a_new_algorithm_takes(tmp_path, monkeypatch):
    (tmp_path / "newcomer.py").write_text(NEW_FILE)
    monkeypatch.setattr(algorithms, "__path__", [*algorithms.__path__, str(tmp_path)])
    try:
        exec(Path(algorithms.__file__).read_text(), dict(vars(algorithms)))
        assert "lambda/cost" in quick("newcomer").history
    finally:
        ALGORITHMS.pop("newcomer", None)
        sys.modules.pop("saferl.algorithms.newcomer", None)


def resolved(algorithm, family=None, **given):
    algorithm = algorithms.find_algorithm(algorithm)
    return algorithm.with_defaults(algorithm.read_settings({"cost_limit": 1} | given), family, {})


@pytest.mark.parametrize(
    "family", [None, "navigation", "legged navigation", "velocity", "planar velocity", "steady velocity"]
)
def test_a_users_algorithm_gets_the_defaults_of_ours(family):
    own, ours = resolved(CRPO, family).model_dump(), resolved("ppo-lag", family).model_dump()
    assert {name: ours[name] for name in own.keys() - {"tolerance"}} | {"tolerance": 0} == own
    assert (own != resolved(CRPO).model_dump()) == bool(family)


def test_what_is_given_beats_the_preset_which_beats_the_tuned_defaults():
    settings = resolved("ppo-lag", "navigation", preset="published", lr=0.5, episodes_per_collect=3)
    assert (settings.lr, settings.steps_per_collect, settings.hidden_sizes) == (0.5, None, (256, 256))
    assert (settings.gamma, settings.rule) == (0.99, "gradient")
    assert resolved("ppo-lag", preset="published", rule="pid", pid_kp=2).pid_kp == 2


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_published_preset_runs_without_our_additions(name):
    settings = resolved(name, "navigation", preset="published")
    assert settings == resolved(name, preset="published")
    assert (settings.margin, settings.deliver, getattr(settings, "rule", "gradient")) == (0, "last", "gradient")
    assert not any(getattr(settings, each, 0) for each in ("drift_rate", "entropy_floor", "saturation_penalty"))
    small = {"hidden_sizes": (8,), "passes": 1} if isinstance(settings, OnPolicySettings) else {}
    run = quick(
        name, "OracleRoad-v0" if hasattr(settings, "epsilon") else Uneven, preset="published", steps=200, **small
    )
    assert run.delivered.source == "last"


def test_tuned_and_published_values_name_real_settings():
    classes = {base for each in ALGORITHMS.values() for base in each.settings_class.__mro__ if "tuned" in vars(base)}
    tables = [*(each.published for each in ALGORITHMS.values()), *(t for each in classes for t in each.tuned.values())]
    known = {name for each in ALGORITHMS.values() for name in each.settings_class.model_fields}
    assert {name for table in tables for name in table} <= known


def test_a_users_algorithm_may_share_a_built_in_name():
    assert "cost_updates" in quick(CRPO, out="own").history
    assert "rectifying" in quick("crpo", out="ours").history
    assert [RunFolder(each).read_config()["algorithm"] == "crpo" for each in ("own", "ours")] == [False, True]


def test_an_algorithm_made_with_the_first_releases_arguments():
    """By position, with defaults of its own and a `head`."""
    mine = saferl.Algorithm("mine", "Mine", CRPO.build, CRPO.groups, True, {"lr": 0.03}, lambda costs, settings: {})
    assert quick(mine).history["lr"][0] == 0.03
