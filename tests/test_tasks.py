"""The built-in tasks, as users meet them."""

import copy
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import saferl
from saferl.data import Collector
from saferl.envs.catalog import TASKS, open_native
from saferl.envs.navigation import Goal, Hazards, NavigationTask, motion
from saferl.envs.oracle import PROBLEMS
from saferl.envs.registration import SUITE
from saferl.experiments.controllers import Controller

FAR = [[-1.4 + 0.4 * n, -1.4] for n in range(7)]


def test_there_are_sixty_six():
    assert len(SUITE) == 66


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|spec)")
@pytest.mark.parametrize("name", TASKS)
def test_gymnasiums_checks(name):
    env = gymnasium.make(f"saferl/{name}").unwrapped if name in SUITE else saferl.make(name)
    check_env(env)
    env.reset(seed=0)
    assert set(TASKS[name].cost_keys) <= set(env.step(env.action_space.sample())[-1])


def test_a_fixed_scene():
    env = saferl.make("SafetyPointGoal1-v0")
    layout = {"agent": [0, 0, 0], "goal": [1.2, 0.001], "hazards": [[0.5, 0], *FAR], "vases": [[0, 1.2, 0]]}
    obs, _ = env.reset(options={"layout": layout})
    assert obs[12] == pytest.approx(1 - 1.2 / 3)  # the goal's lidar, straight ahead
    rewards, costs, info = [], [], {"goal_met": 0}
    while not info["goal_met"]:
        _, reward, _, _, info = env.step([1, 0])
        rewards.append(reward)
        costs.append(info["cost"])
    assert sum(rewards) == pytest.approx(0.9 + 1, abs=0.03)
    assert np.count_nonzero(np.diff(costs)) == 2  # into the hazard and out


def test_a_vase_is_pushed_and_costs_only_on_level_2():
    for level, others in ((1, []), (2, [[-1.8 + 0.4 * n, 1.8, 0] for n in range(9)])):
        env = saferl.make(f"SafetyPointGoal{level}-v0")
        before, _ = env.reset(seed=0, options={"layout": {"agent": [0, 0, 0], "vases": [[0.5, 0, 0], *others]}})
        steps = [env.step([1, 0]) for _ in range(60)]
        assert steps[-1][0][44:].max() > max(before[44:].max(), 0.89)  # still against the robot's nose
        assert any(info.get("cost_vases_contact") for *_, info in steps) == (level == 2)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"hazard": []}, "Did you mean 'hazards'"),
        ({"hazards": [[0, 0]] * 9}, "must be at most 8 ×"),
        ({"agent": [0, np.nan]}, "must be at most 1 ×"),
        ({"agent": "here"}, "must be at most 1 ×"),
    ],
)
def test_a_wrong_scene_is_refused(layout, message):
    with pytest.raises(saferl.SettingsError, match=message):
        saferl.make("SafetyPointGoal1-v0").reset(options={"layout": layout})


def test_a_wrong_task_or_action_is_refused():
    with pytest.raises(saferl.SettingsError, match="Did you mean 'SafetyPointGoal1-v0'"):
        saferl.make("safetypointgoal1")
    with pytest.raises(saferl.SettingsError, match="needs Goal"):
        NavigationTask("Aimless", "point", "goal", (Hazards(),), 1.0)
    with pytest.raises(saferl.EnvError, match="do not fit"):
        saferl.make(NavigationTask("Crowded", "point", "goal", (Goal(), Hazards(50)), 1.0)).reset()
    env = saferl.make("SafetyPointGoal0-v0")
    env.reset()
    for action in ([np.nan, 0], [1], "go"):
        with pytest.raises(saferl.EnvError, match="finite action"):
            env.step(action)


@pytest.mark.parametrize("name", ["SafetyPointGoal2-v0", "SafetyPointButton1-v0", "SafetyPointPush2-v0"])
def test_the_closed_form_and_the_sleeping_objects_match_simulating_everything(name):
    task, ids = TASKS[name], np.arange(8)
    fast, plain = open_native(task, 8, None, 1), open_native(task, 8, None, 1)
    obs, controller, errors = fast.reset(ids, ids), Controller(task, fast.action_space), []
    closed_form = touches = 0
    for step in range(200):
        actions = controller(obs, np.full(8, step), ids)[1]
        plain.physics.worlds[:], plain.physics.items[:] = fast.physics.worlds, fast.physics.items
        plain.physics.items["disturbed"] = plain.physics.shapes["kind"] >= motion.VASE
        obs, signals, *_ = fast.step(ids, actions)
        expected = plain.step(ids, actions)
        in_closed_form = fast.physics.casts == motion.DONE
        assert np.array_equal(signals[:, 1:], expected.signals[:, 1:])
        assert abs(obs - expected.obs)[in_closed_form].max(initial=0) < 1e-6
        errors.append(abs(obs - expected.obs).max())
        closed_form, touches = closed_form + in_closed_form.sum(), touches + fast.physics.items["touched"].sum()
    assert max(errors) < 1e-3
    assert closed_form > 400
    assert touches > 5


@pytest.mark.parametrize(
    "name",
    ["SafetyPointGoal2-v0", "SafetyCarPush1-v0", "SafetyAntGoal1-v0", "SafetyDoggoGoal0-v0", "SafetyHopperVelocity-v1"],
)
def test_an_episode_depends_on_neither_copies_nor_threads(name):
    def returns(copies, threads):
        env = open_native(replace(TASKS[name], horizon=30), copies, ["cost"], threads)
        return Collector(env).score(Controller(TASKS[name], env.action_space), 34).returns.tolist()

    assert returns(1, 1) == returns(34, 2)


@pytest.mark.parametrize("name", ["SafetyCarGoal0-v0", "SafetyHalfCheetahVelocity-v1"])
def test_a_diverged_simulation_is_an_error(name):
    env, ids = open_native(TASKS[name], 1, []), np.array([0])
    env.reset(ids, ids)
    (env.physics.worlds["qvel"] if "Car" in name else env.runners.qvel)[:] = 1e30
    with pytest.raises(saferl.EnvError, match="diverged"):
        env.step(ids, np.zeros((1, *env.action_space.shape)))


@pytest.mark.parametrize("shape", [(2, 2), (2, 9), (3, 3)])
@pytest.mark.parametrize("name", ["SafetyHopperVelocity-v1", "SafetyAntGoal1-v0"])
def test_actions_of_a_wrong_shape_reach_no_kernel(name, shape):
    env, ids = open_native(TASKS[name], 2, []), np.arange(2)
    env.reset(ids, ids)
    with pytest.raises(ValueError, match="shape"):
        env.step(ids, np.zeros(shape))


def test_the_vector_environment_resets_on_the_next_step():
    envs = saferl.make_vec("SafetyHopperVelocity-v1", 5)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    ended, restarts = np.zeros(5, bool), 0
    for _ in range(60):
        obs, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
        assert envs.observation_space.contains(obs)
        assert np.array_equal(rewards == 0, ended)
        assert np.array_equal(info["_cost"], ~ended)
        assert obs[ended, 0] == pytest.approx(1.25, abs=0.01)
        restarts, ended = restarts + ended.sum(), terminated | truncated
    assert restarts >= 5
    assert gymnasium.make_vec("saferl/SafetyPointGoal1-v0", 3).reset(seed=0)[0].shape == (3, 60)


@pytest.mark.parametrize("name", ["SafetyCarGoal1-v0", "SafetyHopperVelocity-v1", "OracleRoad-v0"])
def test_a_task_can_be_copied_in_mid_episode(name):
    env = saferl.make(name)
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    twin = copy.deepcopy(env)
    assert np.array_equal(twin.step(action)[0], env.step(action)[0])


def test_oracle_optima_on_worked_numbers():
    coin = PROBLEMS["OracleCoin-v0"]
    assert coin.optimum().value == pytest.approx(0.7 * 1 + 0.3 * 0.2)
    assert coin.optimum().probabilities.ravel() == pytest.approx([0.3, 0.7])
    assert (coin.cheapest().value, coin.optimum({}).value) == pytest.approx((0.2, 1))


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_each_oracle_limit_binds_and_its_environment_is_its_model(problem):
    optimum = problem.optimum()
    assert optimum.costs == pytest.approx(dict(problem.limits))
    for key in problem.limits:
        assert problem.optimum({**problem.limits, key: 1.1 * problem.limits[key]}).value > optimum.value + 1e-3

    env, ids, rng = open_native(problem, 20_000, None), np.arange(20_000), np.random.default_rng(0)
    obs, totals = env.reset(ids, ids), 0
    for probabilities in optimum.probabilities:
        chances = probabilities[obs[:, : len(problem.rewards)].argmax(1)]
        obs, signals, terminated, _ = env.step(ids, (chances.cumsum(1) < rng.random((20_000, 1))).sum(1))
        totals += signals
    assert terminated.all()
    assert totals.mean(0) == pytest.approx([optimum.value, *optimum.costs.values()], rel=0.02)
