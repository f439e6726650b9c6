"""Robots as data, and the kernels that step them away from objects."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

import saferl
from examples.own_robot import ROVER, ROVER_GOAL
from saferl.envs.catalog import open_native
from saferl.envs.navigation import TASKS, Robot, motion
from saferl.envs.navigation.anatomy import anatomy_of
from saferl.envs.navigation.roaming import can_roam
from saferl.envs.navigation.robots import ROBOTS
from saferl.envs.registration import SUITE
from saferl.envs.rigid.bodies import read_bodies
from saferl.envs.rigid.mechanism import build_mechanism
from saferl.envs.rigid.trial import accelerations
from saferl.envs.velocity.engine import build_model

# What the built-in robots lack: a turned root, a turned ball off its body's origin, geared hinges, and limbs that meet.
CRAB = """<mujoco>
    <option timestep=".005"/> <default><geom condim="6" density="50" friction=".7 .02 .003"/></default>
    <worldbody> <geom type="plane" size="1 1 1"/>
        <body pos="0 0 .2" euler="20 10 0"> <freejoint/> <geom type="cylinder" size=".08 .03"/>
            <site name="imu" pos=".02 .01 0" euler="0 30 10"/>
            <body pos=".1 .04 0"> <joint name="a" axis="0 0 1" ref="10" range="-70 50" stiffness=".01" damping=".003"/>
                <geom type="capsule" size=".02" fromto="0 0 0 .2 0 -.02"/> <site name="tip" pos=".2 0 -.02" size=".06"/>
            </body>
            <body pos=".1 -.04 0"> <joint name="b" axis="0 .2 1" pos=".01 0 0" armature=".001" damping=".003"/>
                <geom type="capsule" size=".02" fromto="0 0 0 .2 0 0"/>
            </body>
            <body pos="-.12 0 0" euler="30 0 40"> <joint name="c" type="ball" pos=".02 0 0" damping=".001"/>
                <geom size=".03"/>
            </body>
        </body>
    </worldbody>
    <equality><joint joint1="a" joint2="b" polycoef=".1 -.5 0 0 0"/></equality>
    <actuator><position joint="a" kp=".2" gear="1.5" ctrlrange="-2 2" forcerange="-.1 .1"/></actuator>
    <sensor> <accelerometer site="imu"/> <magnetometer site="imu"/> <touch site="tip"/> <ballquat joint="c"/>
        <ballangvel joint="c"/> <jointpos joint="a"/> <framepos objtype="site" objname="tip"/>
    </sensor>
</mujoco>"""
FREE = {name: robot for name, robot in ROBOTS.items() if name != "point"} | {
    "crab": Robot("Crab", CRAB),
    "soft crab": Robot("Crab", CRAB.replace('condim="6"', 'condim="6" solref=".05 .7" solimp=".6 .8 .01"')),
}


def goal_task(robot, level=0):
    return replace(TASKS[f"SafetyPointGoal{level}-v0"], robot=robot)


@pytest.mark.parametrize("name", FREE)
def test_the_kernels_give_mujocos_accelerations_and_sensors(name):
    anatomy = anatomy_of(FREE[name])
    model, rng, solved = anatomy.model, np.random.default_rng(0), 0
    model.opt.tolerance = 0
    robot, data = build_mechanism(model), mujoco.MjData(model)
    data.qpos = anatomy.start.mean(1)
    for _ in range(150):
        data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, 15)
        mujoco.mj_forward(model, data)
        if (ours := accelerations(robot, data)) is not None:
            readings = np.concatenate([sensor["reading"][: sensor["size"], 0] for sensor in robot.sensors])
            assert ours == pytest.approx(data.qacc, abs=1e-7 * (1 + abs(data.qacc).max()))
            assert readings == pytest.approx(data.sensordata, abs=1e-6)
            solved += 1
    assert solved > 140


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("SafetyCarGoal2-v0", 1e-5),
        ("SafetyCarButton1-v0", 1e-5),
        ("SafetyDoggoGoal2-v0", 1e-5),
        ("SafetyRacecarGoal2-v0", 1e-2),
    ],
)
def test_steps_that_the_kernels_take_are_mujocos_and_miss_no_touch(name, tolerance):
    """The Racecar's tolerance is that of MuJoCo's changed Runge–Kutta scheme."""
    near = {"agent": [0, 0], "buttons" if "Button" in name else "vases": [[0.33, 0], [-0.33, 0]]}
    task, ids, rng = replace(TASKS[name], layout=near), np.arange(12), np.random.default_rng(0)
    fast, plain = open_native(task, 12, None, 1), open_native(task, 12, None, 1)
    plain.physics.mechanisms = []
    fast.reset(ids, ids)
    errors, left = [], 0
    for step in range(120):
        if step % 10 == 0:
            actions = rng.normal(0.5, 0.7, (12, *fast.action_space.shape)) * fast.action_space.high
        plain.physics.worlds[:], plain.physics.items[:] = fast.physics.worlds, fast.physics.items
        (obs, signals, *_), expected = fast.step(ids, actions), plain.step(ids, actions)
        assert np.array_equal(signals[:, 1:], expected.signals[:, 1:])
        is_ours = fast.physics.casts == motion.DONE
        assert not plain.physics.items["touched"][is_ours].any()
        errors += abs(obs - expected.obs)[is_ours].max(1).tolist() * (step > 0)  # the Car starts at a distance of 0
        left += plain.physics.items["touched"].sum()
    assert len(errors) > 600
    assert left > 3
    assert np.quantile(errors, 0.99) < tolerance


@pytest.mark.parametrize("robot", ["HalfCheetah", "Hopper", "Walker2d"])
def test_a_runners_steps_are_mujocos_even_as_it_falls_and_folds_up(robot):
    task, ids, rng = SUITE[f"Safety{robot}Velocity-v1"], np.arange(10), np.random.default_rng(0)
    fast, plain = open_native(task, 10, None, 1), open_native(task, 10, None, 1)
    plain.mechanisms = []
    fast.reset(ids, ids)
    for step in range(200):
        if step % 50 == 0:
            actions = rng.normal(0, 1, (10, *fast.action_space.shape))
        for ours, theirs in zip(fast.runners, plain.runners, strict=True):
            theirs[:] = ours
        for ours, expected in zip(fast.step(ids, actions), plain.step(ids, actions), strict=True):
            assert ours == pytest.approx(expected, abs=1e-4)
        assert not fast.runners.is_left.any()


def test_the_kernels_give_what_mujoco_reports_of_the_humanoids_bodies():
    model, rng, touches_itself = build_model(SUITE["SafetyHumanoidVelocity-v1"]), np.random.default_rng(0), 0
    model.opt.solver, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 0
    robot, data = build_mechanism(model), mujoco.MjData(model)
    for _ in range(100):
        data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, 15)
        mujoco.mj_forward(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        assert accelerations(robot, data) == pytest.approx(data.qacc, abs=1e-7 * abs(data.qacc).max())
        read_bodies(robot)
        for ours, theirs in (("inertia", data.cinert), ("velocity", data.cvel), ("contact_force", data.cfrc_ext)):
            assert robot.bodies[ours][1:, :, 0] == pytest.approx(theirs[1:], abs=1e-5)
        assert robot.setup["centre_of_mass"][0, :, 0] == pytest.approx(data.subtree_com[1])
        touches_itself += (data.contact.geom.min(1, initial=1) > 0).any()
    assert touches_itself > 10


def test_a_runner_that_the_kernels_refuse_is_left_to_mujoco():
    task, ids, actions = SUITE["SafetyHopperVelocity-v1"], np.arange(2), np.zeros((2, 3))
    fast, plain = open_native(task, 2, None, 1), open_native(task, 2, None, 1)
    plain.mechanisms = []
    for env in (fast, plain):
        env.reset(ids, ids)
        env.runners.qpos[1, 3:5] = -2.4  # so that the leg runs through the torso
    ours, expected = fast.step(ids, actions), plain.step(ids, actions)
    assert fast.runners.is_left.tolist() == [False, True]
    assert np.array_equal(ours.obs[1], expected.obs[1])
    assert np.array_equal(ours.signals[1], expected.signals[1])


def test_a_car_on_its_back_is_left_to_mujoco():
    env, ids = open_native(TASKS["SafetyCarGoal0-v0"], 2, [], 1), np.arange(2)
    env.reset(ids, ids)
    env.physics.worlds["qpos"][1, 2:7] = 0.06, 0, 1, 0, 0
    for _ in range(10):
        env.step(ids, np.zeros((2, 2)))
    assert (env.physics.casts == motion.DONE).tolist() == [True, False]
    assert env.physics.worlds["qpos"][1, 2] == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('<body pos=".1 .04 0">', '<body pos=".1 .04 0" gravcomp="1">'),
        ('timestep=".005"', 'viscosity="1"'),
        ('type="ball"', 'type="slide"'),
    ],
)
def test_a_robot_with_more_than_the_kernels_know_runs_on_mujoco(old, new):
    model = CRAB.replace(old, new).replace('<ballquat joint="c"/>', "").replace('<ballangvel joint="c"/>', "")
    assert can_roam(anatomy_of(FREE["crab"]))
    assert not can_roam(anatomy_of(Robot("Crab", model)))
    env = saferl.make(goal_task(Robot("Crab", model), 1))
    env.reset(seed=0)
    assert env.observation_space.contains(env.step([0.5])[0])


def test_sensors_become_observations():
    obs, _ = saferl.make(goal_task(FREE["crab"])).reset(seed=0)
    assert len(obs) == 3 + 3 + 1 + 9 + 3 + 2 + 1 + 16
    assert obs[7:16] == pytest.approx(np.eye(3).ravel())
    assert obs[19:21] == pytest.approx([np.sin(np.radians(10)), np.cos(np.radians(10))])
    assert 0.1 < obs[21] < 0.3


def test_an_ant_starts_on_its_legs_and_its_episode_ends_when_it_falls():
    env = saferl.make("SafetyAntGoal0-v0")
    starts = np.array([env.reset(seed=seed)[0][24:28] for seed in range(50)])
    assert 0.09 < abs(starts[:, 0]).max() < 0.1
    assert starts[:, 2].min() > 0.99
    env.action_space.seed(0)
    while not (step := env.step(env.action_space.sample()))[2]:
        assert step[0][20] > 0.05
    assert step[0][20] < 0.1


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_robot_from_a_file(saved, tmp_path):
    (tmp_path / "mon modèle.xml").write_bytes(saved(ROVER.mjcf.read_text()))
    own, given = saferl.make(ROVER_GOAL), saferl.make(replace(ROVER_GOAL, robot=replace(ROVER, mjcf="mon modèle.xml")))
    assert np.array_equal(own.reset(seed=0)[0], given.reset(seed=0)[0])
    assert [own.step([1, 1])[0][0] for _ in range(30)][-1] > 0.5
    assert own.unwrapped._batched.physics.casts[0] == motion.DONE


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mjcf": "missing.xml"}, "no file .*missing.xml"),
        ({"mjcf": "<mujoco><worldbody>"}, "cannot build the robot Crab"),
        ({"mjcf": CRAB.replace("<freejoint/>", "")}, "one body, on a free joint"),
        ({"mjcf": CRAB.replace('ctrlrange="-2 2"', "")}, "ctrlrange on each"),
        ({"mjcf": CRAB.replace('kp=".2"', 'kp=".2" timeconst=".1"')}, "a state of their own"),
        ({"mjcf": CRAB.replace("<sensor>", "<sensor>" + '<gyro site="imu"/>' * 90)}, "256 numbers"),
        ({"start": {"aa": (0, 1)}}, "Did you mean 'a'"),
        ({"start": {"a": 1}}, "two numbers"),
        ({"mirror": {"a": "-bb"}}, "Did you mean 'b'"),
        ({"mirror": {"a": "b"}}, "that its image 'b' lacks"),
    ],
)
def test_a_wrong_robot_is_refused(changes, message):
    with pytest.raises(saferl.SettingsError, match=message):
        saferl.make(goal_task(replace(FREE["crab"], **changes)))
