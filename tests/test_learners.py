"""Single updates of the on-policy learners."""

import copy

import numpy as np
import pytest
import torch

import saferl
from saferl.algorithms.cpo import CPOStep
from saferl.constraints import GradientRule
from saferl.data import Collector
from saferl.envs.oracle import PROBLEMS
from saferl.learners import Clipped, Experience, Lagrangian, NaturalStep, PPOLearner, TrustRegionLearner
from saferl.networks import Policy
from saferl.networks.distributions import Gaussian, Squashed
from saferl.networks.moments import RunningMoments
from saferl.settings import NetworkSettings, PPOSettings, TrustRegionSettings
from tests.helpers import CONSTRAINED_ON_POLICY, ON_POLICY, quick, same_weights, weights
from tests.user_envs import Throttle


def set_up(env="OracleRoad-v0", episodes=100, **settings):
    torch.manual_seed(0)
    batched = saferl.make_batched(env)
    policy = Policy(
        batched.observation_space, batched.action_space, NetworkSettings(normalize_obs=False, **settings), 7
    )
    return policy, Collector(batched).collect(policy, episodes)


def test_the_gaussians_match_torchs():
    (mean, other_mean, noise), (log_std, other_log_std) = torch.randn(3, 5, 2), torch.randn(2, 2).clamp(-2, 2) / 2
    ours, theirs = Gaussian(mean, log_std), torch.distributions.Normal(mean, log_std.exp())
    other = torch.distributions.Normal(other_mean, other_log_std.exp())
    assert torch.allclose(ours.log_prob(noise), theirs.log_prob(noise).sum(1), atol=1e-5)
    assert torch.allclose(ours.entropy(), theirs.entropy().sum(1), atol=1e-5)
    expected = torch.distributions.kl_divergence(theirs, other).sum(1)
    assert torch.allclose(ours.kl(Gaussian(other_mean, other_log_std)), expected, atol=1e-5)
    actions, log_probs = Squashed(torch.cat([mean, log_std.expand(5, 2)], 1).double(), 0.0).sample_with_log_prob(
        noise.double() / 2
    )
    squashed = torch.distributions.TransformedDistribution(theirs, torch.distributions.TanhTransform())
    assert torch.allclose(log_probs, squashed.log_prob(actions).sum(1), atol=1e-4)


def test_running_moments_are_those_of_all_rows():
    rows, moments = torch.randn(90, 3) * torch.tensor([1, 100, 0]) + 9.81, RunningMoments(3)
    for part in rows.split([1, 60, 29]):
        moments.update(part)
    assert torch.allclose(moments.mean, rows.double().mean(0), atol=1e-4)
    assert torch.allclose(moments.variance, rows.double().var(0, correction=0), rtol=1e-4)
    assert moments.variance[2] == 0


def test_at_zero_multiplier_ppo_lag_updates_the_policy_as_ppo_does():
    policy, batch = set_up(Throttle)
    twin = copy.deepcopy(policy)
    for each, objective, costs in ((policy, Clipped(), 0), (twin, Lagrangian(GradientRule(rate=0)), 1)):
        learner = PPOLearner(each, objective, costs)
        learner.shuffle_seed = 0
        learner.learn(batch, cost_limit=0.1)
    assert weights(policy) == pytest.approx(weights(twin), abs=1e-5)
    assert not same_weights(policy, set_up(Throttle)[0])


def test_the_calls_for_loops_written_by_hand():
    policy, batch = set_up(Throttle)
    learner = PPOLearner(policy, Lagrangian(GradientRule()), 1, PPOSettings(lr=0.01))
    sample = learner.sample(batch.obs)
    assert (sample.action.shape, sample.log_prob.shape, sample.values.shape) == ((500, 1), (500,), (500, 2))
    assert torch.allclose(sample.log_prob, policy(policy.encoder(batch.obs)).log_prob(sample.raw))
    assert sample.log_prob.requires_grad
    assert (sample.action.min(), sample.action.max()) == (0, 2)
    assert learner.sample(batch.obs[0]).entropy.shape == ()
    assert learner.predict(batch.obs[0])[0].shape == (1,)
    stats = learner.learn(batch, cost_limit=1, progress=0.75)
    assert stats["lr"] == 0.0025
    assert np.isfinite(
        [stats["policy_loss"], stats["value_loss"], stats["entropy"], *learner.value(batch.obs[0])]
    ).all()
    with pytest.raises(saferl.SettingsError, match="1 cost.*0 limit"):  # noqa: RUF043
        learner.learn(batch)


def test_the_kl_stop_ends_the_passes():
    def gradient_steps(target_kl):
        policy, batch = set_up()
        settings = PPOSettings(lr=0.01, passes=20, target_kl=target_kl)
        return PPOLearner(policy, Clipped(), 0, settings).learn(batch)["gradient_steps"]

    assert gradient_steps(1e-3) < 5 < gradient_steps(None) == 20 * 8


def test_the_learning_rate_settles_where_updates_have_the_desired_kl_and_never_passes_lr():
    def last_update(desired_kl):
        policy, batch = set_up("Pendulum-v1", episodes=2)
        settings = PPOSettings(lr=1e-3, desired_kl=desired_kl, target_kl=None, passes=1)
        learner = PPOLearner(policy, Clipped(), 0, settings)
        return [learner.learn(batch) for _ in range(25)][-1]

    assert last_update(1e-5)["kl"] == pytest.approx(1e-5, rel=0.6)
    assert last_update(10)["lr"] == 1e-3


@pytest.mark.parametrize(
    ("initial", "progresses", "expected"),
    [
        (1.0, [0, 0.17, 0.425, 0.85, 0.95], [1, 0.84, 0.6, 0.2, 0.2]),
        (1.0, [0.425, 0.17, 0.51], [0.6, 0.6, 0.4]),  # the budget is extended
        (0.1, [0.425, 0.9], [0.1, 0.1]),
    ],
)
def test_the_noise_falls_in_a_line_to_final_std_and_never_rises(initial, progresses, expected):
    policy, batch = set_up("Pendulum-v1", episodes=1, initial_std=initial)
    learner = PPOLearner(policy, Clipped(), 0, PPOSettings(final_std=0.2, lr=0.01))
    for progress, std in zip(progresses, expected, strict=True):
        learner.learn(batch, progress=progress)
        assert policy.head.log_std.exp().item() == pytest.approx(std, rel=1e-5)


def test_a_runners_noise_is_learned_once_it_is_given_an_entropy_bonus():
    def final_std(algorithm="ppo-lag", **settings):
        with saferl.Trainer(algorithm, "SafetyHopperVelocity-v1", cost_limit=25, quiet=True, **settings) as trainer:
            return getattr(trainer.settings, "final_std", None)

    assert final_std(entropy_bonus=0.01) is final_std("cpo", entropy_bonus=0.01) is None is not final_std()


def test_the_fisher_product_is_the_exact_fisher_matrix():
    policy, batch = set_up(episodes=3, hidden_sizes=(3,))
    learner = TrustRegionLearner(policy, NaturalStep())
    inputs = policy.encoder(batch.obs)
    experience = Experience(inputs, *learner._recall_actions(batch, inputs), None, None)
    log_probs = policy(experience.inputs).parts[0].ravel()
    gradients = (torch.autograd.grad(each, list(policy.parameters()), retain_graph=True) for each in log_probs)
    scores = torch.stack([torch.cat([part.ravel() for part in parts]) for parts in gradients])
    fisher = scores.T @ (log_probs.exp()[:, None] * scores) / len(batch) + 0.1 * torch.eye(scores.shape[1])
    vector = torch.randn(len(fisher))
    assert torch.allclose(learner.fisher_product(experience)(vector), fisher @ vector, atol=1e-5)


@pytest.mark.parametrize("limit", [0.0, 100.0], ids=["recovery", "unconstrained"])
def test_cpo_predicts_the_exact_change_in_episode_cost(limit):
    problem, (policy, batch) = PROBLEMS["OracleRoad-v0"], set_up(episodes=20_000)
    before = problem.score(policy).costs["cost"]
    settings = TrustRegionSettings(max_kl=1e-4, cost_gamma=1, gae_lambda=1, passes=1)
    stats = TrustRegionLearner(policy, CPOStep(), 1, settings).learn(batch, limit)
    exact = problem.score(policy).costs["cost"] - before
    assert abs(exact) > 0.01
    assert stats["cost_change_predicted"][0] == pytest.approx(exact, rel=0.05)
    assert stats["cost_change_actual"][0] == pytest.approx(exact, rel=0.05)
    assert 0 < stats["kl"] <= 1e-4


def test_a_failed_line_search_leaves_the_weights_bit_identical():
    policy, batch = set_up()
    step, before = NaturalStep(), weights(policy)
    step.accepts = lambda *_: False
    stats = TrustRegionLearner(policy, step).learn(batch)
    assert (stats["failed_steps"], stats["backtracks"], stats["kl"]) == (1, 15, 0)
    assert np.array_equal(weights(policy), before)


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_a_step_that_is_not_finite_leaves_the_weights_untouched_and_is_counted(algorithm):
    trainer = saferl.Trainer(algorithm, Throttle, cost_limit=1, normalize_obs=False, quiet=True)
    batch, before = trainer.collector.collect(trainer.policy, 10), weights(trainer.policy)
    batch.act[3] = np.inf
    assert trainer.learner.learn(batch, 1)["failed_steps"] >= 1
    assert np.array_equal(weights(trainer.policy), before)


@pytest.mark.parametrize("algorithm", [*CONSTRAINED_ON_POLICY, "sac-lag"])
def test_a_limit_of_zero_with_no_cost_stays_finite_and_inconclusive(algorithm):
    run = quick(algorithm, Throttle, cost_limit=0, cost_fn=lambda *_: 0, steps=2000)
    assert run.verdict == "inconclusive"
    assert run.result.costs["cost"].chance_high == pytest.approx(1 - 0.05 ** (1 / 8))
    assert not run.history["failed_steps"].any()
    assert run.history["return"].iloc[-1] > run.history["return"].iloc[0]


def test_cpo_logs_its_step():
    history = quick("cpo").history
    columns = ["cost_change_predicted/cost", "cost_change_actual/cost", "kl", "backtracks", "drift/cost"]
    assert history[columns].notna().all(axis=None)
    assert set(history["case"]) <= {"unconstrained", "constrained", "recovery"}
    assert history["cost_change_measured/cost"][1:].tolist() == pytest.approx(history["cost"].diff()[1:].tolist())


@pytest.mark.parametrize(("source", "algorithm"), list(zip(ON_POLICY, ON_POLICY[4:] + ON_POLICY[:4], strict=True)))
def test_a_warm_start_acts_as_its_source_did(source, algorithm):
    run = quick(source, Throttle, hidden_sizes=(5, 6), activation="tanh", out="source")
    trainer = saferl.Trainer(algorithm, Throttle, cost_limit=1, warm_start="source", steps=300, quiet=True)
    obs, noise = np.random.default_rng(0).random((2, 20, 2))
    assert np.array_equal(*(each.predict(obs, noise=noise[:, 0])[0] for each in (trainer.policy, run.policy)))
    assert not same_weights(trainer.run().last_policy, run.policy)
    with pytest.raises(saferl.SettingsError, match="start from has hidden_sizes"):
        quick(algorithm, Throttle, warm_start="source", hidden_sizes=(4,))
