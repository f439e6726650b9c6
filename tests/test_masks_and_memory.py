import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import saferl
from saferl.data import Collector
from saferl.envs.oracle import PROBLEMS
from saferl.networks import Policy
from saferl.networks.heads import CategoricalHead
from tests.helpers import ON_POLICY, quick
from tests.user_envs import HiddenCue, Masked, Uneven


@pytest.mark.parametrize(
    "algorithm", [*ON_POLICY, "dqn", "dqn-lag", "sarsa", "sarsa-lag", "q-learning", "q-learning-lag"]
)
def test_no_discrete_learner_takes_a_masked_action(algorithm):
    run = quick(algorithm, Masked, test_episodes=2)  # the environment fails on one
    assert np.isfinite(run.history[["return", "cost", "failed_steps"]]).all(axis=None)
    assert not run.history["failed_steps"].all()
    assert run.policy.predict(0, action_masks=[0, 0, 0, 1, 0])[0] == 5
    with pytest.raises(saferl.SettingsError, match="trained with action masks"):
        run.policy.predict(0)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": Masked("obs")},
        {"env": Masked("method")},
        {"env": lambda: Masked("method"), "workers": 1},
        {"env": lambda: SyncVectorEnv([lambda: Masked("method")] * 2)},
        {"env": lambda: SyncVectorEnv([Masked] * 2)},
        {"env": Masked("hidden"), "mask_fn": lambda env: env.mask},
    ],
    ids=["observation", "method", "method in a worker", "method in a vector", "info in a vector", "mask_fn"],
)
def test_every_source_of_masks(settings):
    assert quick(**settings).policy.needs_masks


@pytest.mark.parametrize(
    ("fault", "message"),
    [("shape", r"has shape \(4,\).*needs \(5,\)"), ("empty", "allows nothing.* at step 2"), ("truncated", "at step 4")],
)
def test_a_wrong_mask_is_refused_by_name(fault, message):
    with pytest.raises(saferl.EnvError, match=message):
        quick(env=Masked(fault=fault))


def test_no_masked_action_in_a_million_steps_even_if_the_network_favours_it():
    env = saferl.make_batched("OracleMaskedRoad-v0", num_envs=10_000)
    policy = Policy(env.observation_space, env.action_space)
    policy.network.core.layers[-1][1].data[:] = torch.tensor([0, -20, 80.0])
    batch = Collector(env).collect(policy, 100_000)
    assert len(batch) == 1_000_000
    assert PROBLEMS["OracleMaskedRoad-v0"].masks[batch.obs[:, :6].argmax(1), batch.act[:, 0]].all()
    assert not batch.mask.all()


def test_a_masked_distribution_is_the_one_over_the_allowed_actions():
    head, (logits, others) = CategoricalHead(spaces.Discrete(4)), torch.randn(2, 1, 4, requires_grad=True)
    masks = torch.tensor([[False, True, True, False]])
    ours, theirs = head(logits, masks), head(others, masks)
    plain, other = (torch.distributions.Categorical(logits=each[:, 1:3]) for each in (logits, others))
    assert torch.allclose(ours.log_prob(torch.tensor([[2]])), plain.log_prob(torch.tensor([1])))
    assert torch.allclose(ours.entropy(), plain.entropy())
    assert torch.allclose(ours.kl(theirs), torch.distributions.kl_divergence(plain, other), atol=1e-6)
    assert torch.autograd.grad(ours.entropy() + ours.kl(theirs), logits)[0].isfinite().all()
    assert [ours.sample(torch.tensor([[noise]])).item() for noise in (-np.inf, -9.0, 9.0, np.inf)] == [1, 1, 2, 2]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("env", [HiddenCue, Uneven])
def test_learning_sees_the_distribution_that_acted(kind, env):
    """Whole episodes through the memory give what stepping gave, so the ratio is 1 before the first update."""
    trainer = saferl.Trainer("ppo-lag", env, cost_limit=1, recurrent=kind, num_envs=3, quiet=True)
    policy = trainer.policy
    policy.network.core.layers[-1][0].data.normal_()
    batch, state, stepwise = trainer.collector.collect(policy, 9), None, []
    for row in range(len(batch)):
        state = np.zeros((1, policy.state_size)) if batch.step[row] == 0 else state
        distribution, state = policy.advance(batch.obs[row : row + 1], batch[row : row + 1].get("mask"), state)
        stepwise.append(distribution.log_prob(torch.as_tensor(batch.act[row : row + 1])))
        state = state.detach().numpy()
    whole = policy(policy.encoder(batch.obs, batch.step, batch.get("mask"))).log_prob(torch.as_tensor(batch.act))
    assert (whole - torch.cat(stepwise)).exp().detach().numpy() == pytest.approx(1, abs=1e-4)

    ratios, loss = [], trainer.learner.objective.loss
    trainer.learner.objective.loss = lambda minibatch: ratios.append(minibatch.ratio.detach()) or loss(minibatch)
    trainer.learner.learn(batch, 1)
    assert ratios[0].numpy() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "kind"), [("ppo-lag", "lstm"), ("focops", "gru"), ("cpo", "lstm"), ("trpo", "gru")]
)
def test_memory_trains_on_one_episode_at_a_time_and_predict_carries_it(algorithm, kind):
    run = quick(algorithm, Uneven, recurrent=kind, memory_size=8, episodes_per_collect=1, steps=60, deliver="last")
    assert (run.history["episodes"] == 1).all()
    assert run.history["kl"].max() > 0
    obs = np.ones((2, 2))
    first, state = run.policy.predict(obs, deterministic=True)
    second, _ = run.policy.predict(obs, state, episode_start=[True, False], deterministic=True)
    assert second[0] == first[0]
    assert second[1] != first[1]
