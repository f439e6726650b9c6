"""The tables that the kernels work on. Each row holds what the model fixes, and then what a step computes.

Everything is seen along the world's axes from the origin of the robot's root. A *link* is what one joint carries
rigidly; at the model's reference pose its axes are the root's. A *constraint* has six coordinates, as a contact has:
the normal and the five kinds of friction. Its friction pyramid has two *edges* for each kind that applies, and it
pushes along those that it violates.
"""

from typing import NamedTuple

import numpy as np

from saferl.functional.lanes import record

# Link 0 is the root's translation, by a free joint or by slides, and link 1 its rotation.
LINK = record(
    {
        "offset": 3, "centre_of_mass": 3, "long_axes": 6,  # the inertia tensor is least_moment·1 + a·aᵀ + b·bᵀ
        "quaternion": 4, "rotation": 9, "origin": 3, "velocity": 6, "acceleration": 6, "force": 6, "inertia": 10,
    },
    parent="i8", dof="i8", dofs="i8", coordinate="i8", mass="f8", least_moment="f8", reference="f8",
)  # fmt: skip

# One of MuJoCo's bodies. Its last three vectors are `cinert`, `cvel` and `cfrc_ext`, about the robot's centre of mass.
BODY = record(
    {"centre_of_mass": 3, "long_axes": 6, "inertia": 10, "velocity": 6, "contact_force": 6},
    link="i8", mass="f8", least_moment="f8",
)  # fmt: skip

COORDINATE = record({"value": 1, "start": 1})

DOF = record(
    {
        "axis": 3,
        "motion": 6, "velocity": 1, "acceleration": 1, "force": 1, "solution": 1,
        "start": 1, "mean_velocity": 1, "mean_acceleration": 1,  # of the Runge–Kutta stages
    },
    link="i8", parent="i8", coordinate="i8", armature="f8", damping="f8", stiffness="f8", rest="f8",
)  # fmt: skip

ENTRY = record({"mass": 1, "hessian": 1, "factor": 1})  # of three matrices' lower triangles, in rows of `dofs`

ACTUATOR = record({"bias": 3, "control": 1, "force": 1}, dof="i8", gear="f8", gain="f8", least="f8", most="f8")

# A round geom is a sphere or a capsule. Any other than a cylinder counts as the box that holds it.
ROUND, CYLINDER, BOX = range(3)
GEOM = record(
    {
        "offset": 3, "direction": 3, "half_edges": 9,  # it lies in this box, grown by `padding`
        "centre": 3, "axis": 3, "least": 2, "most": 2,  # what it has swept, along and across the first heading
    },
    link="i8", kind="i8", radius="f8", half_length="f8", padding="f8", constraint="i8", is_solid="?",
)  # fmt: skip

PAIR = record({}, first="i8", second="i8", margin="f8", constraint="i8")  # with no constraint, they must not touch

# Holds factor·q[first] + other_factor·q[second] + constant at 0, or if it is a limit, above 0.
RULE = record({}, first="i8", second="i8", factor="f8", other_factor="f8", constant="f8", constraint="i8", is_limit="?")

CONSTRAINT = record(
    {
        "friction": 6, "has_edge": 10,
        "point": 3, "frame": 9, "stiffness": 1, "reference": 6, "residual": 6, "active": 10,
        "in_hessian": 10,
    },
    least_impedance="f8", most_impedance="f8", inverse_width="f8", spring="f8", damper="f8", margin="f8",
    column="i8", columns="i8", softness="f8", body="i8", other_body="i8", is_on="?", was_on="?",
)  # fmt: skip

COLUMN = record({"jacobian": 6}, dof="i8", sign="f8")

ACCELEROMETER, VELOCIMETER, GYRO, MAGNETOMETER, PLACE, SPIN, TOUCH, JOINT_POSITION, JOINT_VELOCITY = range(9)
SENSOR = record({"offset": 3, "frame": 9, "reading": 4}, kind="i8", link="i8", at="i8", size="i8", radius="f8")

# `place` is the root's, in the world.
SETUP = record(
    {"gravity": 3, "magnetic_field": 3, "place": 3, "centre_of_mass": 3, "heading": 2, "is_refused": 1},
    links="i8", coordinates="i8", dofs="i8", actuators="i8", geoms="i8", pairs="i8", rules="i8", constraints="i8",
    sensors="i8", bodies="i8", timestep="f8", is_runge_kutta="?", is_damped="?", ends_forward="?",
)  # fmt: skip


class Mechanism(NamedTuple):
    """One robot, in every lane. It serves one thread."""

    setup: np.ndarray  # one row
    links: np.ndarray
    coordinates: np.ndarray
    dofs: np.ndarray
    entries: np.ndarray
    actuators: np.ndarray
    geoms: np.ndarray
    pairs: np.ndarray
    rules: np.ndarray
    constraints: np.ndarray
    columns: np.ndarray
    sensors: np.ndarray
    bodies: np.ndarray
