"""The compiled parts of a velocity task's step."""

import math
from typing import NamedTuple

import numpy as np

from saferl.envs.rigid.bodies import read_bodies
from saferl.envs.rigid.stepping import advance, load, store
from saferl.envs.rigid.tables import Mechanism
from saferl.envs.velocity.tasks import VelocityTask
from saferl.functional.copying import copy
from saferl.functional.jit import jit
from saferl.functional.lanes import LANES

FIELDS = ("cost", "x_position", "x_velocity")  # what a step reports after its reward

_AS_IN_THE_TASK = {
    "speed_limit": "f8", "substeps": "i8", "control_weight": "f8", "unseen_positions": "i8", "horizon": "i8",
    "largest_seen_velocity": "f8", "forward_weight": "f8", "alive_reward": "f8", "heights": "2f8",
    "largest_tilt": "f8", "largest_state": "f8",
}  # fmt: skip
RULES = np.dtype([*_AS_IN_THE_TASK.items(), ("step_seconds", "f8"), ("tracked", "i8")], align=True)
_TRACKED = ("coordinates", "torso", "mass")
_COORDINATES, _TORSO, _MASS = range(len(_TRACKED))


class Runners(NamedTuple):
    """The copies of a task. Most arrays have a row for each, and the first four are views of MuJoCo's state."""

    qpos: np.ndarray
    qvel: np.ndarray
    warmstart: np.ndarray
    control: np.ndarray  # as given: effort is charged before clipping
    places: np.ndarray  # x and y of what the task tracks
    last_places: np.ndarray
    bodies: np.ndarray  # the end of the observation, in a task that sees them
    steps: np.ndarray
    is_left: np.ndarray  # whether the step that has begun is left to MuJoCo
    control_range: np.ndarray
    columns: np.ndarray  # of the signals that are wanted, among the reward and `FIELDS`
    rules: np.ndarray  # one record


def compile_task(task: VelocityTask, step_seconds: float) -> np.ndarray:
    given = (getattr(task, name) for name in _AS_IN_THE_TASK)
    return np.array([(*given, step_seconds, _TRACKED.index(task.tracked))], RULES)


@jit()
def _store_bodies(robot: Mechanism, lane: int, out: np.ndarray) -> None:
    """MuJoCo's `cinert`, `cvel`, `qfrc_actuator` and `cfrc_ext`, end to end."""
    count, dofs = len(robot.bodies), len(robot.dofs)
    for index, body in enumerate(robot.bodies):
        for at in range(10):
            out[10 * index + at] = body.inertia[at, lane]
        for at in range(6):
            out[10 * count + 6 * index + at] = body.velocity[at, lane]
            out[16 * count + dofs + 6 * index + at] = body.contact_force[at, lane]
    out[16 * count : 16 * count + dofs] = 0
    for actuator in robot.actuators:
        out[16 * count + actuator.dof] += actuator.gear * actuator.force[0, lane]


@jit(nogil=True)
def run_in_lanes(arrays: tuple[Runners, Mechanism], ids: np.ndarray, actions: np.ndarray) -> int:
    """Take the steps that need no MuJoCo. Return how many are left."""
    runners, robot = arrays
    rules, setup, left, clipped = runners.rules[0], robot.setup[0], 0, np.empty(actions.shape[1])
    for first in range(0, len(ids), LANES):
        for lane in range(LANES):
            row = min(first + lane, len(ids) - 1)  # spare lanes repeat the last
            for at in range(len(clipped)):
                action = runners.control[ids[row], at] = actions[row, at]
                clipped[at] = min(max(action, runners.control_range[at, 0]), runners.control_range[at, 1])
            load(robot, lane, runners.qpos[ids[row]], runners.qvel[ids[row]], clipped)
        advance(robot, rules.substeps, np.bool_(False))
        if runners.bodies.size:
            read_bodies(robot)
        for lane, own in enumerate(ids[first : first + LANES]):
            is_left = runners.is_left[own] = setup.is_refused[0, lane] > 0
            left += is_left
            if not is_left:
                store(robot, lane, runners.qpos[own], runners.qvel[own], runners.warmstart[own])
                if runners.bodies.size:
                    _store_bodies(robot, lane, runners.bodies[own])
                place = setup.centre_of_mass if rules.tracked == _MASS else setup.place
                for axis in range(2):
                    runners.places[own, axis] = (
                        runners.qpos[own, axis] if rules.tracked == _COORDINATES else place[axis, lane]
                    )
    return left


@jit()
def observe(runners: Runners, ids: np.ndarray) -> np.ndarray:
    rules = runners.rules[0]
    seen, limit = runners.qpos.shape[1] - rules.unseen_positions, rules.largest_seen_velocity
    joints, bodies = seen + runners.qvel.shape[1], runners.bodies.shape[1]
    obs = np.empty((len(ids), joints + bodies))
    for row, own in enumerate(ids):
        copy(runners.qpos[own], rules.unseen_positions, obs[row], 0, seen)
        for at, speed in enumerate(runners.qvel[own]):
            obs[row, seen + at] = min(max(speed, -limit), limit)
        copy(runners.bodies[own], 0, obs[row], joints, bodies)
    return obs


@jit()
def _has_fallen(rules: np.record, qpos: np.ndarray, qvel: np.ndarray) -> bool:
    largest = 0.0
    for at in range(2, len(qpos)):
        largest = max(largest, abs(qpos[at]))
    for speed in qvel:
        largest = max(largest, abs(speed))
    is_upright = rules.heights[0] < qpos[rules.unseen_positions] < rules.heights[1]
    return not (is_upright and abs(qpos[2]) < rules.largest_tilt and largest < rules.largest_state)


@jit()
def score(arrays: tuple, ids: np.ndarray, is_observed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """End the step of the copies `ids`, whose `Runners` are the first of the `arrays`."""
    runners = arrays[0]
    rules, signals = runners.rules[0], np.empty((len(ids), len(runners.columns)))
    terminated, truncated = np.empty(len(ids), np.bool_), np.empty(len(ids), np.bool_)
    for row, own in enumerate(ids):
        place, last = runners.places[own], runners.last_places[own]
        forward, sideways = (place[0] - last[0]) / rules.step_seconds, (place[1] - last[1]) / rules.step_seconds
        last[0], last[1] = place[0], place[1]
        runners.steps[own] += 1
        effort = 0.0
        for control in runners.control[own]:
            effort += control * control
        reward = rules.forward_weight * forward + rules.alive_reward - rules.control_weight * effort
        speed = forward if rules.tracked == _COORDINATES else math.hypot(forward, sideways)
        fields = (reward, 1.0 if speed > rules.speed_limit else 0.0, place[0], forward)
        for at, column in enumerate(runners.columns):
            signals[row, at] = fields[column]
        terminated[row] = _has_fallen(rules, runners.qpos[own], runners.qvel[own])
        truncated[row] = runners.steps[own] >= rules.horizon
    return observe(runners, ids), signals, terminated, truncated
