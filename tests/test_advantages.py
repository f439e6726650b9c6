from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import saferl
from saferl.constraints.kinds import Kinds
from saferl.data import Collector, Episodes
from saferl.envs.registration import SUITE
from saferl.learners import Clipped, PPOLearner
from saferl.learners.advantages import estimate_advantages
from saferl.networks import Policy
from saferl.settings import PPOSettings
from tests.test_learners import set_up
from tests.user_envs import Uneven


@pytest.mark.parametrize("recurrent", [None, "gru"])
@pytest.mark.parametrize("finite_horizon", [False, True])
def test_plain_critics_bootstrap_at_a_time_limit_and_not_at_termination(finite_horizon, recurrent):
    policy, batch = set_up(Uneven, 12, finite_horizon=finite_horizon, recurrent=recurrent)
    settings = PPOSettings(gamma=0.5, cost_gamma=0.9, gae_lambda=0, episodic_critics=False)
    learner = PPOLearner(policy, Clipped(), 1, settings)
    learner.critic.network.core.layers[-1][0].data.normal_()
    inputs = policy.encoder(batch.obs, batch.step)
    targets = estimate_advantages(learner.critic, policy.encoder, batch, inputs, 1, learner.settings).targets
    targets = (learner.critic.returns.mean + learner.critic.scale * targets).numpy()
    assert batch.truncated.any()
    for end in np.flatnonzero(batch.terminated | batch.truncated):
        obs = np.vstack([batch.obs[end - batch.step[end] : end + 1], batch.obs_next[end]])
        final = learner.value(obs, np.arange(len(obs)))[-1] * (batch.truncated[end] and not finite_horizon)
        assert targets[end] == pytest.approx([batch.rew[end], batch.cost[end, 0]] + final * [0.5, 0.9], abs=1e-4)


def test_centred_signals_give_the_same_estimates_whatever_their_level():
    def targets(env, level):
        policy, batch = set_up(env, 3)
        batch.rew, batch.cost = batch.rew + level, batch.cost + level
        learner = PPOLearner(policy, Clipped(), 1, PPOSettings(center_signals=True, episodic_critics=False))
        return estimate_advantages(
            learner.critic, policy.encoder, batch, policy.encoder(batch.obs), 1, learner.settings
        ).targets

    task = replace(SUITE["SafetySwimmerVelocity-v1"], horizon=20)
    assert torch.allclose(targets(task, 0), targets(task, 50), atol=1e-4)
    with pytest.raises(saferl.SettingsError, match="one has terminated"):
        targets(Uneven, 0)


class Diluting(gymnasium.Env):
    """The first step costs 1. Action 0 at the second ends the episode, which otherwise lasts ten steps."""

    observation_space, action_space = gymnasium.spaces.Discrete(11), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        ended = (self.steps == 2 and action == 0) or self.steps == 10
        return self.steps, 0.0, ended, False, {"cost": float(self.steps == 1)}


class Steady(Diluting):
    """The same, with a cost of 1 at every step."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": 1.0}


class Blind(Diluting):
    """Shows nothing. Each of its ten steps pays 1, and costs 1 with probability 0.2."""

    def step(self, action):
        self.steps += 1
        return 0, 1.0, False, self.steps == 10, {"cost": float(self.np_random.random() < 0.2)}

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return super().reset()


def learner_and_collector(env, kind, **settings):
    torch.manual_seed(0)
    batched = saferl.make_batched(env)
    policy = Policy(batched.observation_space, batched.action_space)
    return PPOLearner(policy, Clipped(), 1, PPOSettings(**settings)), Collector(batched, kinds=Kinds((kind,)))


@pytest.mark.parametrize(("env", "cost_gamma", "gap"), [(Diluting, 1, 0.5 - 0.1), (Steady, 1, 0), (Steady, 0.5, 0)])
def test_under_a_limit_on_the_mean_the_advantage_is_that_of_the_episodes_mean(env, cost_gamma, gap):
    learner, collector = learner_and_collector(env, "mean", cost_gamma=cost_gamma, gae_lambda=1)
    batch, encoder = collector.collect(learner.policy, 100), learner.policy.encoder
    estimates = estimate_advantages(learner.critic, encoder, batch, encoder(batch.obs), 1, learner.settings)
    advantages = (estimates.advantages[:, 1] * learner.critic.scale[1]).numpy()
    ending, going_on = (advantages[(batch.step == 1) & (batch.act[:, 0] == action)].mean() for action in (0, 1))
    assert set(Episodes.of(batch).lengths) == {2, 10}
    assert ending - going_on == pytest.approx(gap, abs=1e-6)


def test_episodic_critics_estimate_what_is_left_of_the_episode():
    learner, collector = learner_and_collector(Blind, "chance", gamma=1, cost_gamma=1, gae_lambda=0.8)
    for collect in range(15):
        learner.learn(collector.collect(learner.policy, 100), 1.0, collect / 15)
    steps = np.array([0, 5, 9])
    values = learner.value(np.zeros(3, int), steps)
    assert values[:, 0] == pytest.approx(10 - steps, abs=0.4)
    assert values[:, 1] == pytest.approx(1 - 0.8 ** (10 - steps), abs=0.12)
    after_a_cost = learner.critic.with_context(learner.policy.encoder(np.zeros(1, int)), [5], np.ones((1, 1)))
    assert learner.critic(after_a_cost)[0, 1].item() == pytest.approx(0, abs=0.05)
    assert learner.policy.state_size == 0
