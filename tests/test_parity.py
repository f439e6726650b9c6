"""The native tasks against recordings of safety-gymnasium 1.0.0. docs/tasks.md says how they are made."""

import json
import subprocess
from dataclasses import replace

import mujoco
import numpy as np
import pytest

from saferl.envs.catalog import open_native
from saferl.envs.navigation import TASKS, Goal, Hazards, Vases
from saferl.envs.navigation.anatomy import anatomy_of
from saferl.envs.official.install import official_python
from saferl.envs.registration import SUITE
from saferl.experiments import parity
from tests.helpers import ROOT

HUMANOID = "SafetyHumanoidVelocity-v1"
RUNGE_KUTTA = [name for name in TASKS if "Ant" in name or "Racecar" in name]

TIGHTER = """
import json, sys, mujoco, numpy, safety_gymnasium
rows, env = numpy.load(sys.argv[1]), safety_gymnasium.make("SafetyAntGoal0-v0")
env.reset(seed=0)
model, data, ends = env.unwrapped.task.model, env.unwrapped.task.data, []
for model.opt.tolerance in (model.opt.tolerance, 1e-20):
    for data.qpos, data.qvel, data.ctrl in zip(rows["qpos"], rows["qvel"], rows["action"]):
        mujoco.mj_step(model, data, 10)
        ends.append(data.qvel.tolist())
print(json.dumps(ends))
"""


def is_dear(name):
    return not any(part in name for part in ("PointGoal", "PointCircle", "CarGoal0", "AntGoal", "Hopper", "Walker"))


def recording(name):
    return dict(np.load(ROOT / "tests" / "fixtures" / "parity" / f"{name}.npz"))


@pytest.mark.parametrize("name", [name for name in SUITE if name not in (HUMANOID, *RUNGE_KUTTA)])
def test_one_step_away_from_contact(name):
    free, _ = parity.compare_steps(SUITE[name], recording(name))
    assert len(free.errors) >= 15
    assert free.errors.max() < 1e-6
    assert not free.disagrees.any()


def free_steps(name):
    rows = recording(name)
    return {
        key.removeprefix("state."): rows[key][~rows["contact"]] for key in ("state.qpos", "state.qvel", "action", "obs")
    }


def alone(name, rows):
    """The robot's own observations and velocities after each step, with no object near to call for MuJoCo."""
    ids = np.arange(len(rows["action"]))
    env = open_native(replace(SUITE["SafetyPointCircle0-v0"], robot=SUITE[name].robot), len(ids), [])
    env.reset(ids, ids)
    for part in ("qpos", "qvel"):
        env.physics.worlds[part][:, : rows[part].shape[1]] = rows[part]
    return env.step(ids, rows["action"]).obs[:, :-16], env.physics.worlds["qvel"][:, : rows["qvel"].shape[1]]


@pytest.mark.parametrize("name", RUNGE_KUTTA)
def test_one_step_of_a_robot_whose_integrator_mujoco_has_changed(name):
    """Only steps near objects go to MuJoCo. What is left of the Ant's error is the official solver's tolerance."""
    free, _ = parity.compare_steps(SUITE[name], recording(name))
    assert np.median(free.errors) < 1e-6
    assert not free.disagrees.any()
    rows = free_steps(name)
    own = alone(name, rows)[0]
    assert abs(own - rows["obs"][:, : own.shape[1]]).max() < (1e-4 if "Ant" in name else 1e-6)


@pytest.mark.official
def test_the_ants_rare_errors_go_once_the_official_solver_converges():
    rows = [free_steps(name) for name in RUNGE_KUTTA if "Ant" in name]
    rows = {key: np.concatenate([each[key] for each in rows]) for key in ("qpos", "qvel", "action")}
    np.savez("rows.npz", **rows)
    printed = subprocess.run([official_python(), "-c", TIGHTER, "rows.npz"], capture_output=True, check=True).stdout
    usual, tight = abs(np.reshape(json.loads(printed), (2, -1, 14)) - alone("SafetyAntGoal0-v0", rows)[1]).max((1, 2))
    assert tight < 1e-8 < usual


def test_one_step_of_the_humanoid():
    """The official solver sometimes stops short of the solution."""
    free, _ = parity.compare_steps(SUITE[HUMANOID], recording(HUMANOID))
    assert np.median(free.errors) < 1e-6
    assert free.errors.max() < 1e-2
    assert not free.disagrees.any()


def classical_steps(model, qpos, qvel, action, count):
    """The classical Runge–Kutta scheme, written out."""
    data, h, weights = mujoco.MjData(model), model.opt.timestep, np.array([1, 2, 2, 1]) / 6
    data.ctrl, qpos = action, qpos.copy()
    for _ in range(count):
        speeds, accelerations = [qvel], [0 * qvel]
        for share in (0, 0.5, 0.5, 1):
            data.qpos, data.qvel = qpos, qvel + h * share * accelerations[-1]
            mujoco.mj_integratePos(model, data.qpos, speeds[-1], h * share)
            mujoco.mj_forward(model, data)
            speeds, accelerations = [*speeds, data.qvel.copy()], [*accelerations, data.qacc.copy()]
        mujoco.mj_integratePos(model, qpos, weights @ speeds[1:], h)
        qvel = qvel + h * weights @ accelerations[1:]
    return qpos, qvel


@pytest.mark.parametrize("name", ["SafetyAntGoal0-v0", "SafetyRacecarGoal0-v0"])
def test_near_objects_the_error_is_how_mujoco_now_integrates_rotations(name):
    rows, model = free_steps(name), anatomy_of(SUITE[name].described_robot).model
    model.opt.tolerance, data, errors = 0, mujoco.MjData(model), []
    for qpos, qvel, action, ours in zip(rows["qpos"], rows["qvel"], rows["action"], alone(name, rows)[1], strict=True):
        data.qpos, data.qvel, data.ctrl = qpos, qvel, action
        mujoco.mj_step(model, data, 10)
        errors.append(
            [abs(each - ours).max() for each in (classical_steps(model, qpos, qvel, action, 10)[1], data.qvel)]
        )
    classical, mujocos = np.max(errors, axis=0)
    assert classical < 1e-9 < 1e-7 < mujocos


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * is_dear(name)) for name in SUITE])
def test_layouts_and_episodes_agree(name):
    rows = recording(name)
    assert len(rows["episodes"]) >= 30
    result = parity.compare(SUITE[name], rows, episodes=30 if "Racecar" in name or "Doggo" in name else 90)
    assert result.episodes_agree, parity.table_row(result)


@pytest.mark.parametrize(
    "change",
    [
        {"extent": 1.6},
        {"objects": (Goal(keepout=0.305), Hazards(8, keepout=0.2), Vases(1, costly=False))},
        {"objects": (Goal(keepout=0.305), Hazards(8, size=0.26, keepout=0.18), Vases(1, costly=False))},
    ],
    ids=["extent", "keepout", "hazard size"],
)
def test_a_slightly_wrong_task_does_not_agree(change):
    wrong = replace(SUITE["SafetyPointGoal1-v0"], **change)
    assert not parity.compare(wrong, recording("SafetyPointGoal1-v0"), episodes=200).episodes_agree


def test_a_slightly_larger_goal_hardly_changes_episodes_but_shows_in_single_steps():
    wrong = replace(
        SUITE["SafetyPointGoal1-v0"], objects=(Goal(size=0.4, keepout=0.305), *SUITE["SafetyPointGoal1-v0"].objects[1:])
    )
    free, _ = parity.compare_steps(wrong, recording("SafetyPointGoal1-v0"))
    assert free.errors.max() > 0.5


def test_rounding_decides_how_a_gremlin_takes_off():
    """It starts at a distance of exactly 0 from the floor, so that an episode's first step can differ by this much."""
    env, ids = open_native(SUITE["SafetyDoggoButton1-v0"], 2, []), np.arange(2)
    env.reset(ids, np.zeros(2, int))
    env.physics.items["pose"][:, -4:, 2] += np.array([[1e-12], [-1e-12]])
    above, below = env.step(ids, np.zeros((2, 12))).obs[:, -16:]
    assert 1e-4 < abs(above - below).max() < 1e-2
