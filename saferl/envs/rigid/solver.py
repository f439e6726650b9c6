"""The accelerations under the constraints, by Newton's method on MuJoCo's convex problem.

It minimises ½·aᵀ·M·a − fᵀ·a + ½·Σ stiffness·min(edge·(J·a − reference), 0)². That is quadratic once it is known which
edges are active. So a solution for a guess of them, which bears out the guess, is exact. Otherwise
it gives the next guess. Very rarely the guesses go round in a circle, and the step is refused.
"""

from saferl.envs.rigid.spatial import dot
from saferl.functional.lanes import Table, Vector, any_lane, inlined, join, kernel, minimum, part, total, where

_MOST_ITERATIONS = 20
_TOLERANCE = 1e-10  # of an edge's residual, which is an acceleration


@inlined
def edges(vector: Vector) -> Vector:
    """[10] from a constraint's six coordinates."""
    return join(vector[0] + part(vector, 1, 6), vector[0] - part(vector, 1, 6))


@inlined
def contact_force(contact: Table) -> Vector:
    """[6] The force and then the torque of a solved contact, in its frame."""
    pushes = 0.0 - contact.stiffness * contact.has_edge * minimum(edges(contact.residual), 0.0)
    return join(total(pushes), part(pushes, 0, 5) - part(pushes, 5, 10)) * contact.friction


@kernel()
def solve(robot: Table) -> None:
    """Replace the dofs' `solution` by its product with the inverse of the matrix in `factor`, which is used up.

    The matrix is factored as Lᵀ·D·L from the last dof to the first, which keeps the zeros between a tree's branches.
    """
    size, entries, dofs = robot.setup[0].dofs, robot.entries, robot.dofs
    for row in range(size - 1, -1, -1):
        inverse, right = 1.0 / entries[row * size + row].factor, dofs[row].solution
        for other in range(row - 1, -1, -1):
            entry = entries[row * size + other]
            if any_lane(entry.factor):
                share = entry.factor * inverse
                for column in range(other + 1):
                    entries[other * size + column].factor -= share * entries[row * size + column].factor
                dofs[other].solution -= share * right
                entry.factor = share
        dofs[row].solution = right * inverse
    for row in range(size):
        value = dofs[row].solution
        for column in range(row):
            value -= entries[row * size + column].factor * dofs[column].solution
        dofs[row].solution = value


@inlined
def _weigh(even: Vector, odd: Vector, vector: Vector) -> Vector:
    """Σ weight·edge·edgeᵀ·vector, from the sums and the differences of opposite edges' weights."""
    friction = part(vector, 1, 6)
    return join(total(even) * vector[0] + dot(odd, friction), odd * vector[0] + even * friction)


@kernel()
def _update_hessian(robot: Table, constraint: Table) -> None:
    """Add the edges that have become active to the quadratic, and take out those that no longer are."""
    size, change = robot.setup[0].dofs, (constraint.active - constraint.in_hessian) * constraint.stiffness
    if not any_lane(dot(change, change)):
        return
    constraint.in_hessian = constraint.active
    even, odd = part(change, 0, 5) + part(change, 5, 10), part(change, 0, 5) - part(change, 5, 10)
    for index in range(constraint.column, constraint.column + constraint.columns):
        column = robot.columns[index]
        weighed, row = _weigh(even, odd, column.jacobian), column.dof * size
        robot.dofs[column.dof].force += dot(weighed, constraint.reference)
        for at in range(constraint.column, index + 1):
            robot.entries[row + robot.columns[at].dof].hessian += dot(weighed, robot.columns[at].jacobian)


@kernel()
def _check_guess(robot: Table) -> Vector:
    """Find the residuals at the `solution`. Return 1 where those make other edges active than were assumed."""
    wrong = join(0.0)
    for index in range(robot.setup[0].constraints):
        constraint = robot.constraints[index]
        if constraint.is_on:
            residual = 0.0 - constraint.reference
            for at in range(constraint.column, constraint.column + constraint.columns):
                residual += robot.columns[at].jacobian * robot.dofs[robot.columns[at].dof].solution
            constraint.residual = residual
            contradiction = edges(residual) * (constraint.active - 0.5 * constraint.has_edge)
            wrong += constraint.stiffness * total(contradiction > _TOLERANCE)
    return wrong > 0.0


@kernel()
def accelerate(robot: Table) -> None:
    """Set the dofs' `acceleration`, and each constraint's `residual` there."""
    setup, entries, dofs = robot.setup[0], robot.entries, robot.dofs
    for row in range(setup.dofs):
        for at in range(row * setup.dofs, row * setup.dofs + row + 1):
            entries[at].hessian = entries[at].mass
    for iteration in range(_MOST_ITERATIONS):
        for index in range(setup.constraints):
            constraint = robot.constraints[index]
            if constraint.is_on:
                if iteration == 0:
                    constraint.in_hessian = 0.0 * constraint.active
                _update_hessian(robot, constraint)
        for row in range(setup.dofs):
            dofs[row].solution = dofs[row].force
            for at in range(row * setup.dofs, row * setup.dofs + row + 1):
                entries[at].factor = entries[at].hessian
        solve(robot)

        is_wrong = _check_guess(robot)
        if not any_lane(is_wrong):
            break
        for index in range(setup.constraints):
            each = robot.constraints[index]
            if each.is_on:
                each.active = where(
                    is_wrong * each.stiffness, each.has_edge * (edges(each.residual) < 0.0), each.active
                )
    setup.is_refused += is_wrong
    for row in range(setup.dofs):
        dofs[row].acceleration = dofs[row].solution
