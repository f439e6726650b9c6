"""Navigation tasks as users shape them: pinned objects, lidar bins, and one level observed as another."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import saferl
from saferl.data import Collector
from saferl.envs.navigation import TASKS
from saferl.networks import Policy
from tests.helpers import quick

GOAL = "SafetyPointGoal1-v0"
PINNED = {"hazards": [[0, 0], [1, 1]], "agent": [-1, -1, 0]}


def test_pinned_things_start_every_episode_in_place_and_the_rest_keep_clear():
    env, ids = saferl.make_batched(GOAL, env_kwargs={"layout": PINNED}), np.arange(50)
    env.reset(ids, ids)
    places = env.places(ids)
    assert (places[:, [0, 2, 3]] == [[-1, -1], [0, 0], [1, 1]]).all()
    assert len(np.unique(places[:, 4], axis=0)) == 50
    assert np.linalg.norm(places[:, 4:10], axis=-1).min() >= 0.36
    env.reset(ids, ids, {"layout": {"agent": [1, -1]}})
    assert (env.places(ids)[:, [0, 2]] == [[1, -1], [0, 0]]).all()


@pytest.mark.parametrize("bins", [4, 7, 64])
@pytest.mark.parametrize("bearing", [0.3, 3.1, -3.1, -0.01])
def test_a_lidar_has_any_number_of_bins(bins, bearing):
    layout = {"agent": [0, 0, 0], "goal": [np.cos(bearing), np.sin(bearing)]}
    lidar = gymnasium.make("saferl/SafetyPointGoal0-v0", lidar_bins=bins, layout=layout).reset(seed=0)[0][12:]
    own, share = divmod(bearing % (2 * np.pi) / (2 * np.pi) * bins, 1)
    expected = np.roll([1 - share, 1, share, *[0] * (bins - 3)], int(own) - 1) * (1 - 1 / 3)
    assert lidar == pytest.approx(expected)


@pytest.mark.parametrize(("task", "own"), [("Goal", [0]), ("Push", [0, 3]), ("Button", [0, 1])])
def test_a_smaller_level_is_observed_as_a_larger_one(task, own):
    small, large = f"SafetyPoint{task}0-v0", f"SafetyPoint{task}2-v0"
    plain, padded = saferl.make(small), saferl.make(small, observed_as=large)
    assert padded.observation_space == saferl.make(large).observation_space
    expected, lidars = (env.reset(seed=3)[0][12:].reshape(-1, 16) for env in (plain, padded))
    assert np.array_equal(lidars[own], expected)
    assert not np.delete(lidars, own, axis=0).any()
    assert padded.step([1, 0])[-1]["cost_hazards"] == 0


@pytest.mark.slow
def test_a_policy_moves_from_level_0_to_level_2():
    small = {"env_kwargs": {"observed_as": "SafetyPointGoal2-v0"}, "cost_limit": 25, "out": "small"}
    first = quick(env="SafetyPointGoal0-v0", steps=300_000, deliver="last", **small)
    obs, _ = saferl.make("SafetyPointGoal2-v0").reset(seed=0)
    blind = np.append(obs[:28], np.zeros(32))
    assert np.array_equal(*(first.policy.predict(each, deterministic=True)[0] for each in (obs, blind)))
    assert saferl.evaluate(saferl.load("small"), "SafetyPointGoal2-v0", episodes=20).returns.mean > 5
    later = quick(env="SafetyPointGoal2-v0", cost_limit=200, steps=40_000, warm_start="small", deliver="last")
    assert later.history["return"].mean() > 5  # a new policy has about 0


def test_shaped_tasks_stay_on_the_compiled_path():
    shape = {"layout": {"hazards": [0, 0]}, "lidar_bins": 64, "observed_as": "SafetyPointGoal2-v0"}
    env = saferl.make_batched(GOAL, env_kwargs=shape)
    collector = Collector(env)
    collector._run_wave = None
    assert collector.collect(Policy(env.observation_space, env.action_space), 2).obs.shape == (2000, 12 + 3 * 64)


def test_a_run_keeps_its_shape(cli):
    shape = ["--env-kwargs", "lidar_bins=8", "layout={hazards: [[0, 0]]}"]
    assert (
        cli(
            "train",
            "ppo-lag",
            GOAL,
            *shape,
            "--cost-limit",
            25,
            "--steps",
            4000,
            "--verdict-episodes",
            4,
            "--out",
            "run",
        )[0]
        == 0
    )
    assert saferl.load("run").observation_space.shape == (36,)
    assert cli("resume", "run", "--steps", 6000)[0] == 0
    assert json.loads(cli("eval", "run", "--episodes", 4, "--json")[1])["episodes"] == 4
    assert cli("video", "run", "--out", "run.gif", "--max-episode-steps", 10)[0] == 0
    assert Path("run.gif").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lidar_bin": 8}, "Did you mean 'lidar_bins'"),
        ({"lidar_bins": 2}, "from 4 to 1024"),
        ({"lidar_bins": 8.5}, "whole number"),
        ({"lidar_range": "far"}, "positive numbers"),
        ({"layout": {"hazards": [[0, 0]] * 9}}, "at most 8 ×"),
        ({"layout": [0, 0]}, "maps names"),
        ({"observed_as": "SafetyPointGoal0-v0"}, "no lidar for hazards or vases"),
        ({"observed_as": "SafetyPointGoal2"}, "Did you mean 'SafetyPointGoal2-v0'"),
    ],
)
def test_a_wrong_shape_is_refused(changes, message):
    with pytest.raises(saferl.SettingsError, match=message):
        saferl.make_batched(GOAL, env_kwargs=changes)


def test_only_native_navigation_is_shaped():
    with pytest.raises(saferl.SettingsError, match="takes no env_kwargs"):
        saferl.make("SafetyHopperVelocity-v1", lidar_bins=8)
    with pytest.raises(saferl.SettingsError, match="Only the native engine"):
        saferl.make(GOAL, engine="official", lidar_bins=8)
    assert replace(TASKS[GOAL], layout={"agent": np.zeros(2)}) == TASKS[GOAL].shaped({"layout": {"agent": (0, 0)}})
