"""Runs on a GPU. These are skipped where there is none."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import saferl
from saferl.algorithms import ALGORITHMS
from saferl.envs.oracle import PROBLEMS
from saferl.settings import NetworkSettings
from tests.helpers import quick, same_weights
from tests.test_learning import assert_near_the_optimum
from tests.test_starts import ROADS, careful, speeds
from tests.user_envs import RICH, HiddenCue, Masked, Spaces, Throttle

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def with_images():
    return Spaces(RICH, spaces.MultiDiscrete([2, 3]))


def navigation():
    return saferl.make("SafetyPointGoal1-v0")


CASES = {
    name: (name, Masked if "dqn" in name else Throttle, {"max_episode_steps": 5})
    for name, algorithm in ALGORITHMS.items()
    if issubclass(algorithm.settings_class, NetworkSettings)
} | {
    "LSTM": ("ppo-lag", HiddenCue, {"recurrent": "lstm"}),
    "GRU in a trust region": ("cpo", Throttle, {"recurrent": "gru"}),
    "images": ("ppo-lag", with_images, {}),
    "images in a trust region": ("cpo", with_images, {}),
    "mirror": ("ppo-lag", navigation, {"max_episode_steps": 100, "mirror": True, "lidar_power": 8}),
    "mirror, off-policy": ("sac-lag", navigation, {"max_episode_steps": 100, "mirror": True}),
    "prioritised replay": ("td3-lag", Throttle, {"prioritized": True}),
    "controller": ("ppo-lag", Throttle, {"warm_start": careful}),
    "controller, off-policy": ("sac-lag", Throttle, {"warm_start": careful}),
}


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("case", CASES)
def test_a_run_moves_between_devices(case, first, second):
    algorithm, env, settings = CASES[case]
    run = quick(algorithm, env, device=first, out="run", **settings)
    moved, (obs, info) = saferl.load("run", device=second), env().reset(seed=0)
    assert (run.policy.device.type, moved.device.type) == (first, second)
    assert same_weights(moved, run.policy)
    given = {"noise": moved.draw_noise(1)[0], "action_masks": info.get("action_mask")}
    assert np.allclose(*(policy.predict(obs, **given)[0] for policy in (moved, run.policy)), atol=1e-3)

    code = {name: value for name, value in settings.items() if callable(value)}
    resumed = saferl.resume("run", env=env, device=second, steps=2000, **code)
    assert resumed.last_policy.device.type == second
    assert not same_weights(resumed.last_policy, run.last_policy)


@pytest.mark.parametrize("algorithm", ["sac-lag", "td3"])
def test_a_controller_is_cloned_as_closely_as_on_a_cpu(algorithm):
    seen = []

    def look(trainer, batch):
        seen.append(speeds(trainer.policy))

    quick(algorithm, Throttle, warm_start=careful, steps=1500, before_update=look, device="cuda")
    assert seen[0] == pytest.approx(0.35 / ROADS[:, 0], abs=0.1)


def test_a_policy_on_the_gpu_is_exported_and_stays_there():
    import onnxruntime

    policy, obs = quick("ppo-lag", Throttle, device="cuda").policy, Throttle().reset(seed=0)[0]
    saferl.export(policy, "policy.onnx")
    noise = policy.draw_noise(1)
    action = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"obs": obs[None], "noise": noise})
    assert next(policy.parameters()).is_cuda
    assert action[0][0] == pytest.approx(policy.predict(obs, noise=noise[0])[0], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo-lag", "cpo", "dqn-lag"])
def test_a_learner_reaches_the_optimum(algorithm):
    assert_near_the_optimum(algorithm, PROBLEMS["OracleRoad-v0"], device="cuda")
