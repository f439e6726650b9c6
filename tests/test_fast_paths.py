"""Each compiled path against the plain one."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

import saferl
from saferl.constraints import GradientRule
from saferl.data import Collector
from saferl.functional.products import add_product
from saferl.learners import Clipped, CPOStep, Lagrangian, PPOLearner, TrustRegionLearner, compiled
from saferl.networks import BasePolicy, Policy
from saferl.networks.mlp import MLP
from saferl.networks.sampling import CompiledSampler
from saferl.settings import NetworkSettings, PPOSettings, TrustRegionSettings
from tests.helpers import weights

ACTIVATIONS = ["relu", "tanh", "silu"]


@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 16), (7, 60, 64), (64, 5, 208), (3, 0, 32)])
def test_the_small_product_is_numpys(height, depth, width):
    rng = np.random.default_rng(0)
    result, right = (rng.standard_normal((rows, width), np.float32) for rows in (height, depth))
    larger = rng.standard_normal((height + 2, depth + 3), np.float32)
    for left in (larger, np.asfortranarray(larger)):
        expected = result + left[:height, :depth] @ right
        add_product(result, left, right)
        assert result == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="do not fit"):
        add_product(result, larger[: height - 1], right)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sizes", [(5, 1), (17, 70, 9, 18)])
def test_the_compiled_outputs_are_torchs(activation, sizes):
    torch.manual_seed(0)
    mlp, features = MLP(sizes, activation, 1.0), torch.randn(301, sizes[0]) * torch.logspace(-3, 1.5, 301)[:, None]
    with torch.no_grad():
        ours = mlp(features)
    assert torch.allclose(ours, mlp(features), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("deterministic", [False, True])
def test_the_compiled_sampler_matches_the_plain_one(activation, deterministic):
    actions = spaces.Box(np.float32([0, -5, -np.inf]), np.float32([0.1, 9, np.inf]))
    policy = Policy(spaces.Box(-9, 9, (2, 3)), actions, NetworkSettings(activation=activation, hidden_sizes=(7, 9)))
    obs, ids = np.random.default_rng(0).normal(3, 2, (70, 2, 3)), np.arange(70)
    for parameter in policy.parameters():
        parameter.data.normal_(0, 0.4)
    policy.encoder.observe(obs[:2])
    fast, plain = policy.sampler(deterministic), BasePolicy.sampler(policy, deterministic)
    assert isinstance(fast, CompiledSampler)
    for ours, expected in zip(fast(obs, ids, ids, None, ids), plain(obs, ids, ids, None, ids), strict=True):
        assert ours.dtype == expected.dtype
        assert ours == pytest.approx(expected, abs=1e-4)


def ppo_lag(policy):
    # Plain descent passes a gradient's size on, and at this rate many ratios are clipped.
    settings = PPOSettings(optimizer="sgd", lr=0.15, critic_lr=0.05, max_grad_norm=None, target_kl=None, passes=2)
    return PPOLearner(policy, Lagrangian(GradientRule(multiplier=0.5), clip_range=0.05), 1, settings)


def cpo(policy):
    return TrustRegionLearner(
        policy, CPOStep(), 1, TrustRegionSettings(optimizer="sgd", fisher_steps=400, cg_iterations=4)
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("make_learner", [ppo_lag, cpo])
def test_a_compiled_update_matches_the_plain_one(make_learner, activation, monkeypatch):
    torch.manual_seed(0)
    env = saferl.make_batched("SafetyHopperVelocity-v1", cost_limit=25, threads=1)
    start = Policy(
        env.observation_space, env.action_space, NetworkSettings(activation=activation, hidden_sizes=(64, 20))
    )
    batch = Collector(env).collect(start, 50)
    batch.cost[:] = batch.act[:, :1] > 0

    def update():
        torch.manual_seed(1)
        learner = make_learner(copy.deepcopy(start))
        stats = learner.learn(batch, cost_limit=9.5)
        return weights(learner.policy) - weights(start), weights(learner.critic), stats

    calls, kernel = [], compiled.clipped_loss
    monkeypatch.setattr(compiled, "clipped_loss", lambda *arguments: calls.append(1) or kernel(*arguments))
    (moved, critic, stats), count = update(), len(calls)
    monkeypatch.setattr(MLP, "compiled", lambda self: None)
    plain_moved, plain_critic, plain_stats = update()
    assert len(calls) == count > 0
    assert stats["kl"] > 1e-3
    assert moved == pytest.approx(plain_moved, abs=2e-5)
    assert critic == pytest.approx(plain_critic, abs=2e-5)
    for name in ("policy_loss", "value_loss", "kl"):
        assert stats[name] == pytest.approx(plain_stats[name], rel=1e-3)


def test_an_objective_with_its_own_loss_is_not_compiled_away():
    class Still(Clipped):
        def loss(self, minibatch):
            return 0 * super().loss(minibatch)

    env = saferl.make_batched("SafetyHopperVelocity-v1", threads=1)
    policy = Policy(env.observation_space, env.action_space, NetworkSettings(normalize_obs=False))
    before = weights(policy)
    PPOLearner(policy, Still()).learn(Collector(env).collect(policy, 5))
    assert np.array_equal(weights(policy), before)


@pytest.mark.parametrize(
    ("task", "most_steps"),
    [
        ("SafetyPointGoal2-v0", None),
        ("SafetyPointButton1-v0", 300),
        ("SafetyPointCircle1-v0", None),
        ("SafetyCarPush1-v0", 30),
    ],
)
def test_episodes_played_in_the_kernel_are_those_of_the_plain_loop(task, most_steps):
    torch.manual_seed(0)
    env = saferl.make_batched(task, num_envs=5, threads=2)
    policy = Policy(env.observation_space, env.action_space)
    policy.network.core.layers[-1][1].data[0] = 0.3  # it drives on, and so runs into things

    class Plain:
        def sampler(self, deterministic=False):
            return policy.sampler(deterministic).__call__

    fast, plain = (Collector(env, max_episode_steps=most_steps) for _ in range(2))
    fast._run_wave = None
    ours, expected = fast.collect(policy, 11), plain.collect(Plain(), 11)
    assert all(np.array_equal(ours[name], expected[name]) for name in expected.get_keys())
    assert expected.cost.any() or "Car" in task
    ours, expected = fast.score(policy, 3, deterministic=True), plain.score(Plain(), 3, deterministic=True)
    assert all(map(np.array_equal, vars(ours).values(), vars(expected).values()))


def test_a_fault_in_the_kernel_is_named_by_the_plain_loop():
    env = saferl.make_batched("SafetyPointGoal0-v0", threads=1)
    policy = Policy(env.observation_space, env.action_space)
    policy.head.log_std.data[:] = np.nan
    with pytest.raises(saferl.EnvError, match="nan in its observation.* at step 1 of training episode 0"):  # noqa: RUF043
        Collector(env).collect(policy, 2)


def test_a_policy_of_other_sizes_is_refused_before_any_kernel_runs():
    hopper = saferl.make_batched("SafetyHopperVelocity-v1")
    policy = Policy(hopper.observation_space, hopper.action_space)
    with pytest.raises(saferl.SettingsError, match="reads 11 numbers and gives 3, which does not fit SafetyPointGoal0"):
        Collector(saferl.make_batched("SafetyPointGoal0-v0")).collect(policy, 1)
