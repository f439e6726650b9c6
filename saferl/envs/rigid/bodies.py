"""What MuJoCo reports of each body, as the last evaluation of a step left it."""

from saferl.envs.rigid.dynamics import inertia_of
from saferl.envs.rigid.solver import contact_force
from saferl.envs.rigid.spatial import angular, at_point, cross, rotate
from saferl.envs.rigid.tables import Mechanism
from saferl.functional.jit import jit
from saferl.functional.lanes import as_tables, join, part


@jit(error_model="numpy")
def read_bodies(mechanism: Mechanism) -> None:
    """Fill in the table of bodies, and the robot's centre of mass in the world. Body 0 is the world, and stays 0."""
    robot = as_tables(mechanism)
    setup, bodies, whole = robot.setup[0], robot.bodies, robot.links[1].inertia
    centre = part(whole, 6, 9) / whole[9]
    setup.centre_of_mass = setup.place + centre
    for index in range(1, setup.bodies):
        body = bodies[index]
        link = robot.links[body.link]
        body.inertia = inertia_of(body, link.origin - centre, link.rotation)
        body.velocity = join(angular(link.velocity), at_point(link.velocity, centre))
        body.contact_force = join(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for index in range(setup.constraints):
        contact = robot.constraints[index]
        if contact.is_on and contact.body:
            in_frame = contact_force(contact)
            force, torque = rotate(contact.frame, part(in_frame, 0, 3)), rotate(contact.frame, part(in_frame, 3, 6))
            wrench = join(torque + cross(contact.point - centre, force), force)
            bodies[contact.body].contact_force += wrench
            if contact.other_body:
                bodies[contact.other_body].contact_force -= wrench
