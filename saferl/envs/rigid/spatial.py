"""Rotations, and Featherstone's spatial vectors: a motion or a force is its angular part and then its linear one."""

import math

from saferl.functional.lanes import Vector, inlined, join, maximum, part, rounded, sqrt, total

TINY = 1e-15
_SERIES_TERMS = 11  # exact to rounding for angles up to a quarter turn
_SERIES = tuple(
    tuple((-1) ** term / math.factorial(2 * term + is_sinc) for is_sinc in (0, 1))
    for term in reversed(range(_SERIES_TERMS))
)


@inlined
def dot(left: Vector, right: Vector) -> Vector:
    return total(left * right)


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return join(a[1], a[2], a[0]) * join(b[2], b[0], b[1]) - join(a[2], a[0], a[1]) * join(b[1], b[2], b[0])


@inlined
def unit(vector: Vector) -> Vector:
    return vector * (1.0 / maximum(sqrt(dot(vector, vector)), TINY))


@inlined
def angular(spatial: Vector) -> Vector:
    return part(spatial, 0, 3)


@inlined
def linear(spatial: Vector) -> Vector:
    return part(spatial, 3, 6)


@inlined
def at_point(motion: Vector, point: Vector) -> Vector:
    """The linear part of a `motion`, at a `point` other than the origin."""
    return linear(motion) + cross(angular(motion), point)


@inlined
def rotate(rotation: Vector, vector: Vector) -> Vector:
    """A `rotation` is a matrix, column by column."""
    return part(rotation, 0, 3) * vector[0] + part(rotation, 3, 6) * vector[1] + part(rotation, 6, 9) * vector[2]


@inlined
def rotate_back(rotation: Vector, vector: Vector) -> Vector:
    x, y, z = part(rotation, 0, 3), part(rotation, 3, 6), part(rotation, 6, 9)
    return join(dot(x, vector), dot(y, vector), dot(z, vector))


@inlined
def rotation_of(quaternion: Vector) -> Vector:
    w, v = quaternion[0], part(quaternion, 1, 4)
    x, y, z = 2.0 * v[0], 2.0 * v[1], 2.0 * v[2]
    square, wx, wy, wz = 2.0 * w * w - 1.0, w * x, w * y, w * z
    return join(v * x, v * y, v * z) + join(square, wz, 0.0 - wy, 0.0 - wz, square, wx, wy, 0.0 - wx, square)


@inlined
def compose(first: Vector, second: Vector) -> Vector:
    """The product of two quaternions."""
    u, v = part(first, 1, 4), part(second, 1, 4)
    return join(first[0] * second[0] - dot(u, v), first[0] * v + second[0] * u + cross(u, v))


@inlined
def _cosine_and_sinc(square: Vector) -> Vector:
    """cos(x) and sin(x) / x, from x²."""
    result = join(0.0, 0.0)
    for for_cosine, for_sinc in _SERIES:
        result = result * square + join(for_cosine, for_sinc)
    return result


@inlined
def turn_about(axis: Vector, angle: Vector) -> Vector:
    """The quaternion of any `angle` about a unit `axis`."""
    half = 0.5 * angle - math.pi * rounded(angle * (0.5 / math.pi))
    series = _cosine_and_sinc(half * half)
    return join(series[0], series[1] * half * axis)


@inlined
def turn_by(rotation_vector: Vector) -> Vector:
    """The quaternion of a rotation by up to half a turn."""
    half = 0.5 * rotation_vector
    series = _cosine_and_sinc(dot(half, half))
    return join(series[0], series[1] * half)


@inlined
def outer(vector: Vector) -> Vector:
    """v·vᵀ, as its diagonal and then its entries xy, xz and yz."""
    return join(vector * vector, vector[0] * vector[1], vector[0] * vector[2], vector[1] * vector[2])


@inlined
def momentum(inertia: Vector, motion: Vector) -> Vector:
    """An `inertia` is the tensor about the origin, laid out as by `outer`; the mass times its centre; and the mass."""
    spin, speed, moment = angular(motion), linear(motion), part(inertia, 6, 9)
    turning = part(inertia, 0, 3) * spin + join(inertia[3], inertia[3], inertia[4]) * join(spin[1], spin[0], spin[0])
    turning += join(inertia[4], inertia[5], inertia[5]) * join(spin[2], spin[2], spin[1])
    return join(turning + cross(moment, speed), inertia[9] * speed - cross(moment, spin))


@inlined
def cross_motion(velocity: Vector, motion: Vector) -> Vector:
    spin = angular(velocity)
    return join(cross(spin, angular(motion)), cross(spin, linear(motion)) + cross(linear(velocity), angular(motion)))


@inlined
def cross_force(velocity: Vector, force: Vector) -> Vector:
    spin = angular(velocity)
    return join(cross(spin, angular(force)) + cross(linear(velocity), linear(force)), cross(spin, linear(force)))
