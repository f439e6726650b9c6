"""The navigation tasks' mirror images, networks that are tied to them, and the lidars' raised readings."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import saferl
from saferl.envs.catalog import open_native
from saferl.envs.navigation import TASKS
from saferl.networks import Policy
from saferl.networks.symmetry import Ties
from saferl.networks.weights import Weights
from saferl.settings import NetworkSettings
from tests.helpers import assert_same_run, quick

GOAL = "SafetyPointGoal1-v0"
SHORT = {"env": GOAL, "max_episode_steps": 100, "steps": 2000, "deliver": "last"}


@pytest.mark.parametrize(
    ("robot", "tolerance"), [("Point", 1e-6), ("Car", 1e-6), ("Racecar", 0.2), ("Ant", 1e-5), ("Doggo", 1e-5)]
)
def test_mirrored_actions_in_a_mirrored_scene_give_the_mirror_image(robot, tolerance):
    """The Racecar is symmetric but for its one steering servo. It is compared on the mean, for its wheels chatter."""
    task = TASKS[f"Safety{robot}Goal0-v0"].shaped({"observed_as": f"Safety{robot}Goal1-v0"})
    start = {name: (sum(ends) / 2,) * 2 for name, ends in task.described_robot.start.items()}
    env = open_native(replace(task, robot=replace(task.described_robot, start=start)), 2, [], 1)
    mirror, rng, facing = env.mirror, np.random.default_rng(0), task.described_robot.heading
    for copy, side in enumerate((1, -1)):
        layout = {"agent": [0.3 * side, 0.1, np.pi / 2 + 0.4 * side - facing], "goal": [-0.8 * side, 0.9]}
        env.reset(np.array([copy]), np.array([0]), {"layout": layout})
    env.physics.worlds["qpos"][:, 2] += 1e-3 * (robot == "Car")  # or rounding decides which wheels touch first
    action, errors = 0.5 * rng.uniform(env.action_space.low, env.action_space.high), []
    for _ in range(6):
        obs, signals, *_ = env.step(np.arange(2), np.stack([action, mirror.actions(action)]))
        errors.append(np.append(mirror.observations(obs[0]) - obs[1], signals[0] - signals[1]))
    assert abs(np.mean(errors, axis=0)).max() < tolerance
    assert abs(obs[0] - obs[1]).max() > 0.5


def symmetric_policy(task="SafetyCarGoal1-v0", **settings):
    env = saferl.make_batched(task)
    policy = Policy(env.observation_space, env.action_space, NetworkSettings(**settings))
    policy.network.core.layers[-1][0].data.normal_()
    policy.make_symmetric(env.mirror)
    obs = np.random.default_rng(0).random((50, *env.observation_space.shape))
    policy.encoder.observe(obs)
    return policy, env.mirror, obs


def test_an_averaged_gradient_is_that_of_the_steps_and_their_images():
    policy, mirror, obs = symmetric_policy(hidden_sizes=(9, 6), lidar_power=5)
    actions = np.random.default_rng(1).normal(size=(50, 2)).astype(np.float32)

    def gradient(obs, actions):
        loss = policy(policy.encoder(obs)).log_prob(torch.from_numpy(actions)).mean()
        return torch.cat([each.ravel() for each in torch.autograd.grad(loss, list(policy.parameters()))])

    own, image = gradient(obs, actions), gradient(mirror.observations(obs), mirror.actions(actions))
    assert not torch.allclose(own, image, atol=1e-2)
    assert torch.allclose(Ties(policy, Weights(policy)).average(own), (own + image) / 2, atol=1e-4)


@pytest.mark.parametrize("algorithm", ["ppo-lag", "cpo", "sac-lag", "td3-lag"])
def test_a_trained_policy_is_symmetric_unless_told_otherwise(algorithm):
    mirror, obs = saferl.make_batched(GOAL).mirror, np.random.default_rng(0).random((20, 60))

    def asymmetry(**settings):
        policy = quick(algorithm, **SHORT | settings).policy
        actions, images = (policy.predict(each, deterministic=True)[0] for each in (obs, mirror.observations(obs)))
        return abs(mirror.actions(actions) - images).max() / abs(actions).max()

    assert asymmetry() < 1e-3 < 0.1 < asymmetry(mirror=False)


def test_a_symmetric_run_resumes_exactly():
    whole = quick(**SHORT | {"epochs": 2})
    with saferl.Trainer(
        "ppo-lag", **SHORT, epochs=2, cost_limit=2, verdict_episodes=8, quiet=True, out="run"
    ) as trainer:
        next(iter(trainer))
    assert_same_run(whole, saferl.resume("run", quiet=True))


def test_a_policy_that_watches_its_budget_is_symmetric_and_sees_the_same_budget_in_the_mirror():
    policy, mirror = quick(**SHORT, watch_budget=True).policy, saferl.make_batched(GOAL).mirror
    obs = np.random.default_rng(0).random(60)

    def second_action(obs, cost):
        _, state = policy.predict(obs)
        return policy.predict(obs, state, cost=cost, deterministic=True)[0]

    for cost in (0, 1):
        image = second_action(mirror.observations(obs), cost)
        assert mirror.actions(second_action(obs, cost)) == pytest.approx(image, abs=1e-5)
    assert (second_action(obs, 0) != second_action(obs, 1)).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "SafetyPointCircle1-v0"},
        {"env_kwargs": {"layout": {"hazards": [1, 0]}}},
        {"cost_fn": lambda obs, action, next_obs, info: float(action[1] > 0)},
        {"safety_filter": lambda obs, action: abs(action)},
        {"recurrent": "gru"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_what_may_tell_left_from_right_is_not_mirrored(settings):
    assert not quick(**SHORT | settings | {"steps": 200}).settings.mirror
    with pytest.raises(saferl.SettingsError, match="mirror: "):
        quick(**SHORT | settings, mirror=True)


@pytest.mark.parametrize("normalize", [True, False])
def test_raised_lidars_are_the_same_in_torch_and_in_the_kernel(normalize):
    policy, _, obs = symmetric_policy(GOAL, lidar_power=7, normalize_obs=normalize)
    inputs = policy.encoder(obs)
    if not normalize:
        assert inputs.features.numpy() == pytest.approx(np.hstack([obs, obs[:, 12:] ** 7]), abs=1e-6)
    expected = policy(inputs).mode().detach().numpy().clip(-1, 1)
    assert policy.predict(obs, deterministic=True)[0] == pytest.approx(expected, abs=1e-4)


def test_lidar_power_needs_something_to_raise():
    with pytest.raises(saferl.SettingsError, match="range is 0 to 1"):
        quick(env="SafetyHopperVelocity-v1", lidar_power=8)
