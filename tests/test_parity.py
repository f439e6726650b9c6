"""The native tasks against recordings of safety-gymnasium 1.0.0. docs/tasks.md says how they are made."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

from saferl.envs.navigation import Goal, Hazards, Vases
from saferl.envs.registration import SUITE
from saferl.envs.velocity.engine import build_model
from saferl.experiments import parity
from tests.helpers import ROOT

FREE_ROOTS = ["SafetyAntVelocity-v1", "SafetyHumanoidVelocity-v1"]


def recording(name):
    return dict(np.load(ROOT / "tests" / "fixtures" / "parity" / f"{name}.npz"))


@pytest.mark.parametrize("name", [name for name in SUITE if name not in FREE_ROOTS])
def test_one_step_away_from_contact(name):
    free, _ = parity.compare_steps(SUITE[name], recording(name))
    assert len(free.errors) >= 30
    assert free.errors.max() < 1e-6
    assert not free.disagrees.any()


@pytest.mark.parametrize("name", FREE_ROOTS)
def test_one_step_of_a_robot_that_turns_freely(name):
    free, _ = parity.compare_steps(SUITE[name], recording(name))
    assert np.median(free.errors) < 1e-3
    assert not free.disagrees.any()


def test_ants_remaining_error_is_how_mujoco_now_integrates_rotations():
    """With the classical Runge–Kutta scheme, written out here, the same model gives the official step."""
    rows, model = recording("SafetyAntVelocity-v1"), build_model(SUITE["SafetyAntVelocity-v1"])
    data, h, weights = mujoco.MjData(model), model.opt.timestep, np.array([1, 2, 2, 1]) / 6
    for qpos, qvel, action, obs in zip(*(rows[k] for k in ("state.qpos", "state.qvel", "action", "obs")), strict=True):
        data.ctrl = action
        for _ in range(5):
            speeds, accelerations = [qvel], [0 * qvel]
            for share in (0, 0.5, 0.5, 1):
                data.qpos, data.qvel = qpos, qvel + h * share * accelerations[-1]
                mujoco.mj_integratePos(model, data.qpos, speeds[-1], h * share)
                mujoco.mj_forward(model, data)
                speeds, accelerations = [*speeds, data.qvel.copy()], [*accelerations, data.qacc.copy()]
            mujoco.mj_integratePos(model, qpos, weights @ speeds[1:], h)
            qvel = qvel + h * weights @ accelerations[1:]
        assert abs(np.concatenate([qpos[2:], qvel]) - obs).max() < 1e-6


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("Car" in name or "Button" in name)) for name in SUITE]
)
def test_layouts_and_episodes_agree(name):
    rows = recording(name)
    assert len(rows["episodes"]) >= 30
    result = parity.compare(SUITE[name], rows, episodes=90)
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
