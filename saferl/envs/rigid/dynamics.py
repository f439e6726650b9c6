"""Where the links are, the mass matrix, and every force but those of constraints."""

from saferl.envs.rigid.spatial import (
    compose,
    cross,
    cross_force,
    cross_motion,
    dot,
    momentum,
    outer,
    rotate,
    rotation_of,
    turn_about,
)
from saferl.functional.lanes import Table, Vector, inlined, join, kernel, maximum, minimum, part


@inlined
def quaternion_at(coordinates: Table, at: int) -> Vector:
    return join(coordinates[at].value, coordinates[at + 1].value, coordinates[at + 2].value, coordinates[at + 3].value)


@kernel()
def place_links(robot: Table) -> None:
    """Poses and velocities; and the accelerations that the velocities alone cause, with gravity as one upwards."""
    setup, links, dofs = robot.setup[0], robot.links, robot.dofs
    setup.place, links[0].velocity = links[0].offset, join(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for at in range(links[0].dofs):
        setup.place += dofs[at].axis * robot.coordinates[at].value
        links[0].velocity += dofs[at].motion * dofs[at].velocity
    links[0].acceleration = join(0.0, 0.0, 0.0, 0.0 - setup.gravity)
    for index in range(1, setup.links):
        link = links[index]
        parent, first = links[link.parent], link.dof
        if link.dofs == 1:
            turn = turn_about(dofs[first].axis, robot.coordinates[link.coordinate].value - link.reference)
        else:
            own = quaternion_at(robot.coordinates, link.coordinate)
            axes = join(dofs[first].axis, dofs[first + 1].axis, dofs[first + 2].axis)
            turn = join(own[0], rotate(axes, part(own, 1, 4)))
        link.quaternion = compose(parent.quaternion, turn)
        link.rotation = rotation_of(link.quaternion)
        link.origin = parent.origin + rotate(parent.rotation, link.offset)
        relative = join(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for at in range(first, first + link.dofs):
            axis = rotate(link.rotation, dofs[at].axis)
            dofs[at].motion = join(axis, cross(link.origin, axis))
            relative += dofs[at].motion * dofs[at].velocity
        link.velocity = parent.velocity + relative
        link.acceleration = parent.acceleration + cross_motion(parent.velocity, relative)


@inlined
def inertia_of(solid: Table, origin: Vector, rotation: Vector) -> Vector:
    """Of a link or a body whose link has that `origin` and `rotation`."""
    centre = origin + rotate(rotation, solid.centre_of_mass)
    tensor = outer(rotate(rotation, part(solid.long_axes, 0, 3))) - solid.mass * outer(centre)
    tensor += outer(rotate(rotation, part(solid.long_axes, 3, 6)))
    diagonal = part(tensor, 0, 3) + (solid.least_moment + solid.mass * dot(centre, centre))
    return join(diagonal, part(tensor, 3, 6), solid.mass * centre, solid.mass)


@kernel()
def find_mass_and_forces(robot: Table) -> None:
    """By the composite-rigid-body and the recursive Newton–Euler algorithms."""
    setup, links, dofs = robot.setup[0], robot.links, robot.dofs
    for index in range(1, setup.links):
        link = links[index]
        link.inertia = inertia_of(link, link.origin, link.rotation)
        link.force = momentum(link.inertia, link.acceleration)
        link.force += cross_force(link.velocity, momentum(link.inertia, link.velocity))
    for index in range(setup.links - 1, 1, -1):
        link = links[index]
        links[link.parent].inertia += link.inertia
        links[link.parent].force += link.force

    for index in range(setup.dofs):
        dof = dofs[index]
        carried = links[max(dof.link, 1)]
        stretch = robot.coordinates[dof.coordinate].value - dof.rest
        dof.force = 0.0 - dot(dof.motion, carried.force) - dof.damping * dof.velocity - dof.stiffness * stretch
        impulse, ancestor = momentum(carried.inertia, dof.motion), index
        while ancestor >= 0:
            robot.entries[index * setup.dofs + ancestor].mass = dot(dofs[ancestor].motion, impulse)
            ancestor = dofs[ancestor].parent
        robot.entries[index * setup.dofs + index].mass += dof.armature

    for index in range(setup.actuators):
        actuator = robot.actuators[index]
        dof = dofs[actuator.dof]
        state = join(1.0, actuator.gear * join(robot.coordinates[dof.coordinate].value, dof.velocity))
        force = actuator.gain * actuator.control + dot(actuator.bias, state)
        actuator.force = minimum(maximum(force, actuator.least), actuator.most)
        dof.force += actuator.gear * actuator.force
