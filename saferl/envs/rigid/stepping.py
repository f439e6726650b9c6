"""Integrating a mechanism, and reading its sensors."""

import math

import numpy as np

from saferl.envs.rigid import tables
from saferl.envs.rigid.constraints import find_constraints, sweep
from saferl.envs.rigid.dynamics import find_mass_and_forces, place_links, quaternion_at
from saferl.envs.rigid.solver import accelerate, contact_force, solve
from saferl.envs.rigid.spatial import angular, at_point, compose, cross, dot, rotate, rotate_back, turn_by, unit
from saferl.functional.jit import jit
from saferl.functional.lanes import Table, Vector, as_tables, inlined, join, kernel, part, where

_DIVERGED = 1e10
_STAGE_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_STAGE_SHARES = (0.5, 0.5, 1.0, 1.0)  # of the timestep, at which the next stage starts


@kernel()
def _move(robot: Table, duration: float) -> None:
    """Set the coordinates to their `start`, moved for a `duration` at the velocities in the dofs' `solution`."""
    setup, coordinates, dofs = robot.setup[0], robot.coordinates, robot.dofs
    for index in range(setup.links):
        link = robot.links[index]
        at, first = link.coordinate, link.dof
        if index == 0 or link.dofs == 1:
            for offset in range(link.dofs):
                coordinates[at + offset].value = (
                    coordinates[at + offset].start + duration * dofs[first + offset].solution
                )
            continue
        turn = duration * join(dofs[first].solution, dofs[first + 1].solution, dofs[first + 2].solution)
        setup.is_refused += dot(turn, turn) > math.pi**2
        start = join(
            coordinates[at].start, coordinates[at + 1].start, coordinates[at + 2].start, coordinates[at + 3].start
        )
        turned = unit(compose(start, turn_by(turn)))
        for offset in range(4):
            coordinates[at + offset].value = turned[offset]


@kernel()
def _euler_step(robot: Table) -> None:
    """Semi-implicit, with the joints' damping taken implicitly."""
    setup, dofs, entries = robot.setup[0], robot.dofs, robot.entries
    for row in range(setup.dofs):
        dofs[row].solution = -setup.timestep * dofs[row].damping * dofs[row].acceleration
        for at in range(row * setup.dofs, row * setup.dofs + row + 1):
            entries[at].factor = entries[at].mass
        entries[row * setup.dofs + row].factor += setup.timestep * dofs[row].damping
    if setup.is_damped:
        solve(robot)
    for row in range(setup.dofs):
        dof = dofs[row]
        dof.solution = dof.velocity = dof.velocity + setup.timestep * (dof.acceleration + dof.solution)
    _move(robot, setup.timestep)


@kernel()
def _runge_kutta_stage(robot: Table, stage: int) -> None:
    """The classical scheme, as in the MuJoCo that the official tasks run on."""
    setup, weight = robot.setup[0], _STAGE_WEIGHTS[stage]
    duration, is_last = setup.timestep * _STAGE_SHARES[stage], stage == len(_STAGE_WEIGHTS) - 1
    for index in range(setup.dofs):
        dof = robot.dofs[index]
        if stage == 0:
            dof.start, dof.mean_velocity, dof.mean_acceleration = dof.velocity, join(0.0), join(0.0)
        dof.mean_velocity += weight * dof.velocity
        dof.mean_acceleration += weight * dof.acceleration
        dof.solution = dof.mean_velocity if is_last else dof.velocity
        dof.velocity = dof.start + duration * (dof.mean_acceleration if is_last else dof.acceleration)
    _move(robot, duration)


@inlined
def _pressure(robot: Table, sensor: Table, place: Vector) -> Vector:
    """The normal forces on a body, at the contacts whose outward rays meet the sensor's sphere."""
    pressure = join(0.0)
    for index in range(robot.setup[0].constraints):
        contact = robot.constraints[index]
        if contact.is_on and sensor.at in (contact.body, contact.other_body):
            apart = place - contact.point
            ahead = dot(apart, part(contact.frame, 0, 3)) * (-1.0 if sensor.at == contact.body else 1.0)
            is_hit = dot(apart, apart) - where(ahead > 0.0, ahead * ahead, 0.0) < sensor.radius**2
            pressure += is_hit * contact_force(contact)[0]
    return pressure


@kernel()
def _read_sensor(robot: Table, sensor: Table) -> Vector:
    coordinates, dofs, link, at = robot.coordinates, robot.dofs, robot.links[sensor.link], sensor.at
    if sensor.kind == tables.JOINT_POSITION:
        return quaternion_at(coordinates, at) if sensor.size > 1 else join(coordinates[at].value, 0.0, 0.0, 0.0)
    if sensor.kind == tables.JOINT_VELOCITY:
        last = at + sensor.size - 1
        return join(dofs[at].velocity, dofs[min(at + 1, last)].velocity, dofs[last].velocity, 0.0)
    place, vector = link.origin + rotate(link.rotation, sensor.offset), angular(link.velocity)
    if sensor.kind == tables.TOUCH:
        return join(_pressure(robot, sensor, place), 0.0, 0.0, 0.0)
    if sensor.kind == tables.PLACE:
        return join(place + robot.setup[0].place, 0.0)
    if sensor.kind == tables.SPIN:
        return join(vector, 0.0)
    if sensor.kind == tables.ACCELEROMETER:
        acceleration, index = link.acceleration, link.dof + link.dofs - 1
        while index >= 0:
            acceleration += dofs[index].motion * dofs[index].acceleration
            index = dofs[index].parent
        vector = at_point(acceleration, place) + cross(vector, at_point(link.velocity, place))
    elif sensor.kind == tables.VELOCIMETER:
        vector = at_point(link.velocity, place)
    elif sensor.kind == tables.MAGNETOMETER:
        vector = robot.setup[0].magnetic_field
    return join(rotate_back(sensor.frame, rotate_back(link.rotation, vector)), 0.0)


@jit()
def load(robot: tables.Mechanism, lane: int, qpos: np.ndarray, qvel: np.ndarray, control: np.ndarray) -> None:
    """Put one copy's state, as MuJoCo lays it out, in a lane."""
    for at in range(len(robot.coordinates)):
        robot.coordinates[at].value[0, lane] = qpos[at]
    for at in range(len(robot.dofs)):
        robot.dofs[at].velocity[0, lane] = qvel[at]
    for at in range(len(robot.actuators)):
        robot.actuators[at].control[0, lane] = control[at]


@jit()
def store(robot: tables.Mechanism, lane: int, qpos: np.ndarray, qvel: np.ndarray, warmstart: np.ndarray) -> None:
    """Write a lane's state back."""
    for at in range(len(robot.coordinates)):
        qpos[at] = robot.coordinates[at].value[0, lane]
    for at in range(len(robot.dofs)):
        qvel[at], warmstart[at] = robot.dofs[at].velocity[0, lane], robot.dofs[at].acceleration[0, lane]


@jit(nogil=True, error_model="numpy")
def advance(mechanism: tables.Mechanism, substeps: int, is_watched: bool | np.bool_) -> None:
    """Take `substeps` from the coordinates, velocities and controls in the tables, and read the sensors there.

    Lanes in which that cannot be trusted have `is_refused` above 0. If it `is_watched`, the geoms note what they sweep.
    """
    robot = as_tables(mechanism)
    setup = robot.setup[0]
    stages = len(_STAGE_WEIGHTS) if setup.is_runge_kutta else 1
    setup.is_refused = join(0.0)
    for index in range(setup.constraints):
        robot.constraints[index].is_on = False
    for index in range(setup.geoms):
        robot.geoms[index].least, robot.geoms[index].most = join(math.inf, math.inf), join(-math.inf, -math.inf)

    for evaluation in range(substeps * stages + setup.ends_forward):
        place_links(robot)
        find_mass_and_forces(robot)
        find_constraints(robot)
        accelerate(robot)
        if evaluation % stages == 0:
            sweep(robot, bool(is_watched))
            for index in range(setup.coordinates):
                robot.coordinates[index].start = robot.coordinates[index].value
        if evaluation == substeps * stages:
            break
        if setup.is_runge_kutta:
            _runge_kutta_stage(robot, evaluation % stages)
        else:
            _euler_step(robot)
    for index in range(setup.dofs):  # MuJoCo is to report a divergence
        state = join(robot.dofs[index].velocity, robot.dofs[index].acceleration)
        setup.is_refused += where(dot(state, state) < _DIVERGED**2, 0.0, 1.0)
    for index in range(setup.sensors):
        robot.sensors[index].reading = _read_sensor(robot, robot.sensors[index])
