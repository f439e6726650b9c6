"""Each compiled path against the plain one."""

import copy
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces

import saferl
from saferl.algorithms.cpo import CPOStep
from saferl.algorithms.focops import FOCOPSObjective
from saferl.constraints import GradientRule
from saferl.data import Collector
from saferl.functional.products import add_dots, multiply
from saferl.learners import Clipped, PPOLearner, TrustRegionLearner
from saferl.networks import Policy, backend, compiled, memory, recurrence
from saferl.networks.encoder import Inputs
from saferl.networks.mlp import MLP
from saferl.networks.network import Ensemble, Network
from saferl.networks.sampling import CompiledSampler, CompiledStep
from saferl.networks.tape import Tape
from saferl.networks.threads import kernel_threads
from saferl.networks.weights import Weights
from saferl.settings import NetworkSettings, PPOSettings, TrustRegionSettings
from tests.helpers import weights
from tests.user_envs import Masked, Throttle

ACTIVATIONS = ["relu", "tanh", "silu"]
BOX = spaces.Box(np.float32([0, -5, -np.inf]), np.float32([0.1, 9, np.inf]))
BOUNDED = spaces.Box(np.float32([0, -5]), np.float32([0.1, 9]))
MIXED = spaces.Dict(
    a=spaces.Box(-3, 9, (2,), np.int16),
    b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.Box(0, 2, ())]),
    c=spaces.MultiDiscrete([2, 4], start=[5, 0]),
)


@pytest.fixture
def kernel_calls(monkeypatch):
    """Counts the calls of each kernel, by name."""
    calls = Counter()
    for module, name in [(compiled, n) for n in ("forward", "backward", "tangent")] + [(recurrence, "unroll_backward")]:
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, n=name, k=kernel: calls.update([n]) or k(*args))
    return calls


def use_torch(monkeypatch):
    monkeypatch.setattr(MLP, "net", lambda self: None)
    monkeypatch.setattr(CompiledStep, "arrays", lambda self: None)
    monkeypatch.setattr(memory, "may_compile", lambda has_gradient: False)


def shaken(module):
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.3)
    return module


@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 16), (7, 61, 64), (67, 5, 208), (12, 0, 32)])
def test_the_small_products_are_numpys(height, depth, width):
    rng = np.random.default_rng(0)
    shapes = [(height, width), (height,), (height, depth), (depth, width)]
    result, start, left, right = (rng.standard_normal(shape, np.float32) for shape in shapes)
    multiply(result.ravel(), start, left.ravel(), depth, 1, right.ravel(), height, depth, width)
    assert result == pytest.approx(start[:, None] + left @ right, abs=1e-4)
    multiply(result.ravel(), start[:0], left.T.flatten(), 1, height, right.ravel(), height, depth, width)
    assert result == pytest.approx(left @ right, abs=1e-4)
    expected = left + result @ right.T
    add_dots(left.ravel(), result.ravel(), right.ravel(), height, depth, width)
    assert left == pytest.approx(expected, rel=1e-4, abs=1e-3)


@pytest.mark.slow
def test_the_products_follow_numbas_target_and_not_the_host(tmp_path):
    script = (
        "import pytest, saferl.functional.products as products; assert not products.HAS_AVX512; "
        f"raise SystemExit(pytest.main([{__file__!r}, '-k', 'small_products', '-p', 'no:cacheprovider']))"
    )
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | target, check=True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("sizes", "rows"), [((5, 1), 3), ((17, 70, 9, 18), 1101), ((6, 300, 2), 7100)])
def test_the_compiled_outputs_and_gradients_are_torchs(activation, sizes, rows, kernel_calls):
    torch.manual_seed(0)
    mlp, scales = shaken(MLP(sizes, activation, 1.0)), torch.logspace(-3, 1, rows)[:, None]
    features, by_outputs = torch.randn(rows, sizes[0]) * scales, torch.randn(rows, sizes[-1]) / rows
    expected = mlp(features)
    parts = torch.autograd.grad((expected * by_outputs).sum(), list(mlp.parameters()))
    gradients = []
    for threads in (1, 2, 5):
        with kernel_threads(threads), Tape(Weights(mlp)) as tape:
            outputs = backend.run([mlp], features)
            gradients.append(tape.gradient((outputs * by_outputs).sum()))
    assert kernel_calls["forward"] == kernel_calls["backward"] >= 3
    assert torch.allclose(outputs, expected, rtol=1e-4, atol=1e-4)
    assert torch.allclose(gradients[0], torch.cat([part.ravel() for part in parts]), atol=1e-5)
    assert all(torch.equal(gradients[0], other) for other in gradients)


def test_a_gradient_passes_through_other_networks_to_the_one_that_learns(kernel_calls, monkeypatch):
    """As from an actor's loss, through its critics."""
    torch.manual_seed(0)
    policy = shaken(Policy(spaces.Box(-1, 1, (5,)), BOUNDED, head={"kind": "deterministic"}))
    critics = shaken(Ensemble(Network(policy.encoder, 3, policy.settings, 1.0, extra=2) for _ in range(2)))
    inputs = Inputs(torch.randn(50, 5))

    def gradient(module):
        with Tape(Weights(module)) as tape:
            loss = critics(inputs, policy(inputs).mode()).amin(0).square().mean()
            loss = loss + policy.network.core.weights[0].square().sum()
        return tape.gradient(loss)

    ours = gradient(policy), gradient(critics)
    assert kernel_calls["backward"] == 3 + 2
    use_torch(monkeypatch)
    assert all(torch.allclose(*pair, atol=1e-4) for pair in zip(ours, map(gradient, (policy, critics)), strict=True))


def test_outside_a_tape_a_network_is_plain_autograd(kernel_calls):
    policy = Policy(BOX, BOX)
    policy(Inputs(torch.randn(4, 3))).log_prob(torch.ones(4, 3)).sum().backward()
    assert all(parameter.grad.any() for parameter in policy.parameters())
    assert not kernel_calls


SAMPLERS = {
    **{activation: (spaces.Box(-9, 9, (2, 3)), BOX, {"activation": activation}, {}) for activation in ACTIVATIONS},
    "raw observations": (BOUNDED, BOX, {"normalize_obs": False}, {}),
    "choices, time left": (spaces.Discrete(5, start=2), spaces.MultiDiscrete([3, 4]), {"finite_horizon": True}, {}),
    "nested": (MIXED, MIXED, {}, {}),
    "switches": (spaces.MultiBinary(3), spaces.MultiBinary((2, 2)), {}, {}),
    "GRU": (BOUNDED, BOX, {"recurrent": "gru", "memory_size": 5, "finite_horizon": True}, {}),
    "LSTM": (MIXED, spaces.Discrete(3), {"recurrent": "lstm", "memory_size": 19}, {}),
    "squashed": (BOX, BOUNDED, {}, {"kind": "squashed"}),
    "deterministic": (BOX, BOUNDED, {}, {"kind": "deterministic"}),
    "greedy": (BOX, spaces.Discrete(4), {}, {"kind": "values", "signals": 2, "temperature": 0, "dueling": True}),
    "soft values": (BOX, spaces.Discrete(4, start=3), {}, {"kind": "values", "signals": 3, "temperature": 0.5}),
}


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("deterministic", [False, True])
def test_the_compiled_sampler_matches_the_plain_one(kind, deterministic, monkeypatch):
    torch.manual_seed(0)
    seen, actions, settings, head = SAMPLERS[kind]
    policy = Policy(seen, actions, NetworkSettings(hidden_sizes=(7, 9), **settings), 10, head)
    fast, ids = policy.sampler(deterministic), np.arange(150)
    assert isinstance(fast, CompiledSampler)
    seen.seed(0)
    obs, choices = policy.packer.stack([seen.sample() for _ in ids]), np.cumsum(policy.head.counts)
    masks = np.random.default_rng(0).random((len(ids), choices[-1])) < 0.6 if len(choices) else None
    if len(choices):
        masks[:, choices - 1] = True
    # The sampler that is already made follows all that learning changes.
    shaken(policy).encoder.observe(obs[:3])
    if "signals" in head:
        policy.head.preference.normal_()
    ours = [fast(obs, ids * 0 + step, ids, masks, ids) for step in range(3)]
    use_torch(monkeypatch)
    plain = policy.sampler(deterministic)
    assert not isinstance(plain, CompiledSampler)
    for step, (raw, actions) in enumerate(ours):
        plain_raw, plain_actions = plain(obs, ids * 0 + step, ids, masks, ids)
        assert (raw.dtype, actions.dtype) == (plain_raw.dtype, plain_actions.dtype)
        assert raw == pytest.approx(plain_raw, abs=1e-4)
        for leaf in policy.head.packer.leaves:
            assert leaf.column(actions) == pytest.approx(leaf.column(plain_actions), abs=1e-4)


def focops(policy):
    # Plain descent passes a gradient's size on.
    settings = PPOSettings(
        optimizer="sgd", lr=0.15, critic_lr=0.05, max_grad_norm=None, target_kl=None, passes=2, entropy_bonus=0.01
    )
    return PPOLearner(policy, FOCOPSObjective(GradientRule(multiplier=0.5), 1.5, 0.04), 1, settings)


def cpo(policy):
    return TrustRegionLearner(
        policy, CPOStep(), 1, TrustRegionSettings(optimizer="sgd", fisher_steps=400, cg_iterations=4)
    )


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        *((Throttle, {"activation": activation}) for activation in ACTIVATIONS),
        (Masked, {"activation": "tanh"}),
        (Throttle, {"recurrent": "gru", "memory_size": 7, "activation": "silu"}),
        (Masked, {"recurrent": "lstm", "memory_size": 18, "activation": "silu"}),
    ],
)
@pytest.mark.parametrize("make_learner", [focops, cpo])
def test_a_compiled_update_matches_the_plain_one(make_learner, env, settings, kernel_calls, monkeypatch):
    torch.manual_seed(0)
    env = saferl.make_batched(env)
    start = Policy(env.observation_space, env.action_space, NetworkSettings(hidden_sizes=(64, 20), **settings))
    batch = Collector(env).collect(start, 60)
    batch.cost[:], batch.rew[:] = batch.act[:, :1] > 0, batch.act[:, 0] + np.sin(batch.episode)

    def update():
        torch.manual_seed(1)
        learner = make_learner(copy.deepcopy(start))
        stats = learner.learn(batch, cost_limit=batch.cost.sum() / 63)
        return weights(learner.policy) - weights(start), weights(learner.critic), stats

    (moved, critic, stats), calls = update(), kernel_calls.copy()
    assert calls["unroll_backward" if "recurrent" in settings else "tangent" if make_learner is cpo else "backward"]
    use_torch(monkeypatch)
    plain_moved, plain_critic, plain_stats = update()
    assert kernel_calls == calls
    assert stats["kl"] > 1e-4
    assert moved == pytest.approx(plain_moved, abs=5e-5)
    assert critic == pytest.approx(plain_critic, abs=5e-5)
    for name in ("policy_loss", "value_loss", "kl"):
        assert stats[name] == pytest.approx(plain_stats[name], rel=2e-3)


def test_the_default_run_minimises_the_loss_that_is_written(monkeypatch, kernel_calls):
    monkeypatch.setattr(Clipped, "loss", lambda self, minibatch: 0 * minibatch.ratio.mean())
    with saferl.Trainer("ppo-lag", "SafetyPointGoal1-v0", cost_limit=25, steps=2000, quiet=True) as trainer:
        next(iter(trainer))  # the first collect also clears the weights of inputs that never vary
        before = weights(trainer.policy.network)
        list(trainer)
    assert trainer.policy.backend == "compiled"
    assert kernel_calls["backward"]
    assert np.array_equal(weights(trainer.policy.network), before)


@pytest.mark.parametrize(
    ("task", "most_steps"),
    [
        ("SafetyPointGoal2-v0", None),
        ("SafetyPointButton1-v0", 300),
        ("SafetyPointCircle1-v0", None),
        ("SafetyCarPush1-v0", 30),
        ("SafetyHumanoidVelocity-v1", None),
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
    assert expected.cost.any() or "Point" not in task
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
