"""Rotations and rigid motions of one state. Quaternions are xyzw; every derivative is finite at zero angle.

Those that joints need stay in NumPy for concrete values, so that the host places joints by the same formulas.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._arrays import namespace

Scalar = Float[Array, ""]
Vector = Float[Array, "3"]
Matrix = Float[Array, "3 3"]
Quaternion = Float[Array, "4"]

# Below this squared angle the closed forms cancel, in their derivatives above all, and the series are exact.
_SMALL = 0.25


def _series(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split_at(x: Scalar, threshold: float) -> tuple[Array, Scalar, Scalar]:
    """Whether `x` is small, and a harmless argument for each branch, so that neither gives a NaN gradient."""
    small = x < threshold
    return small, jnp.where(small, x, 0), jnp.where(small, 1, x)


def skew(vector: Vector) -> Matrix:
    """The matrix of the cross product with `vector`."""
    xp = namespace(vector)
    x, y, z = (vector[..., i] for i in range(3))
    zero = xp.zeros_like(x)
    return xp.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).reshape(*vector.shape, 3)


@jax.jit
def axial(matrix: Matrix) -> Vector:
    """The vector whose `skew` is `matrix - matrix.T`."""
    return jnp.stack([matrix[2, 1] - matrix[1, 2], matrix[0, 2] - matrix[2, 0], matrix[1, 0] - matrix[0, 1]])


def axis_rotation(axis: Vector, angle: Scalar) -> Matrix:
    """The rotation by `angle` about a unit `axis`, written so that a coordinate axis gives exact zeros and ones."""
    xp = namespace(axis, angle)
    along = xp.outer(axis, axis)
    return along + xp.cos(angle) * (np.eye(3, dtype=axis.dtype) - along) + xp.sin(angle) * skew(axis)


def unit(vector: Float[Array, "n"]) -> Float[Array, "n"]:
    """`vector` scaled to length one."""
    return vector * (1 / jnp.sqrt(vector @ vector))


@jax.jit
def quaternion_multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    """The quaternion of rotation `a` times rotation `b`."""
    return jnp.append(a[3] * b[:3] + b[3] * a[:3] + jnp.cross(a[:3], b[:3]), a[3] * b[3] - a[:3] @ b[:3])


def quaternion_conjugate(quaternion: Quaternion) -> Quaternion:
    """The inverse of a unit quaternion."""
    return jnp.append(-quaternion[:3], quaternion[3])


def quaternion_to_matrix(quaternion: Quaternion) -> Matrix:
    """The rotation matrix of a quaternion of any non-zero length."""
    k, scaled = skew(quaternion[:3]), skew(quaternion[:3] * (2 / (quaternion @ quaternion)))
    return quaternion[3] * scaled + np.eye(3, dtype=k.dtype) + k @ scaled


@jax.jit
def matrix_to_quaternion(rotation: Matrix) -> Quaternion:
    """The unit quaternion of a rotation matrix, with a scalar part that is not negative."""
    return unit(quaternion_of_exact(rotation))


def is_near_rotation(matrix: Matrix) -> Bool[Array, ""]:
    """False for a mirror image, and for what no rounding or small update of a rotation gives, such as zeros."""
    stretch = matrix @ matrix.T - jnp.eye(3, dtype=matrix.dtype)
    return (abs(stretch) < 0.2).all() & (jnp.cross(matrix[0], matrix[1]) @ matrix[2] > 0)


def quaternion_of_exact(rotation: Matrix) -> Quaternion:
    """The same, for a matrix that is orthonormal to rounding error."""
    trace, w = jnp.trace(rotation), axial(rotation)
    # This is 4 q qᵀ. The row with the largest diagonal entry is the best-conditioned multiple of q.
    block = rotation + rotation.T + (1 - trace) * jnp.eye(3, dtype=w.dtype)
    best, size = jnp.append(w, 1 + trace), 1 + trace
    for i in range(3):
        better = block[i, i] > size
        best, size = jnp.where(better, jnp.append(block[i], w[i]), best), jnp.where(better, block[i, i], size)
    return best * (jnp.where(best[3] < 0, -0.5, 0.5) / jnp.sqrt(size))


def _half_angle(w: Vector) -> tuple[Scalar, Scalar]:
    """sin(θ/2) / θ and cos(θ/2), for θ the length of `w`."""
    small, near, far = _split_at(w @ w, _SMALL)
    angle = jnp.sqrt(far)
    sine = _series(near, [(-0.25) ** n / (2 * math.factorial(2 * n + 1)) for n in range(7)])
    cosine = _series(near, [(-0.25) ** n / math.factorial(2 * n) for n in range(7)])
    return jnp.where(small, sine, jnp.sin(angle / 2) / angle), jnp.where(small, cosine, jnp.cos(angle / 2))


@jax.jit
def quaternion_exp(rotation_vector: Vector) -> Quaternion:
    """The unit quaternion of a rotation vector (axis times angle)."""
    sine, cosine = _half_angle(rotation_vector)
    return jnp.append(sine * rotation_vector, cosine)


@jax.jit
def quaternion_log(quaternion: Quaternion) -> Vector:
    """The shortest rotation vector of a quaternion of any non-zero length."""
    quaternion = unit(jnp.where(quaternion[3] < 0, -quaternion, quaternion))
    vector = quaternion[:3]
    small, near, far = _split_at(vector @ vector, 0.01)
    arcsine = _series(near, [math.comb(2 * n, n) / (4**n * (2 * n + 1)) for n in range(10)])
    return 2 * jnp.where(small, arcsine, jnp.arctan2(jnp.sqrt(far), quaternion[3]) / jnp.sqrt(far)) * vector


def so3_exp(rotation_vector: Vector) -> Matrix:
    """The rotation matrix of a rotation vector (axis times angle)."""
    return quaternion_to_matrix(quaternion_exp(rotation_vector))


def so3_log(rotation: Matrix) -> Vector:
    """The rotation vector of a rotation matrix, of length at most π."""
    return quaternion_log(matrix_to_quaternion(rotation))


@jax.jit
def screw_translation(linear: Vector, angular: Vector) -> Vector:
    """Where a constant twist carries the origin in unit time."""
    small, near, far = _split_at(angular @ angular, _SMALL)
    sine, cosine = _half_angle(angular)
    series = _series(near, [(-1) ** n / math.factorial(2 * n + 3) for n in range(7)])
    turned = jnp.cross(angular, linear)
    third = jnp.where(small, series, (1 - 2 * sine * cosine) / far)
    return linear + 2 * sine**2 * turned + third * jnp.cross(angular, turned)


@jax.jit
def screw_velocity(translation: Vector, angular: Vector) -> Vector:
    """The linear velocity that `screw_translation` turns into `translation`."""
    small, near, far = _split_at(angular @ angular, _SMALL)
    sine, cosine = _half_angle(angular)
    bernoulli = (1 / 6, 1 / 30, 1 / 42, 1 / 30, 5 / 66, 691 / 2730, 7 / 6, 3617 / 510)
    series = _series(near, [b / math.factorial(2 * n + 2) for n, b in enumerate(bernoulli)])
    turned = jnp.cross(angular, translation)
    third = jnp.where(small, series, (1 - cosine / (2 * sine)) / far)
    return translation - turned / 2 + third * jnp.cross(angular, turned)


@jax.jit
def right_jacobian(ad: Float[Array, "n n"], squared_angle: Scalar) -> Float[Array, "n n"]:
    """The sum of `(-ad)ⁿ / (n + 1)!`, for the bracket matrix `ad` of a rotation vector or of a twist."""
    small, near, far = _split_at(squared_angle, 1.0)
    angle = jnp.sqrt(far)
    s, c = jnp.sin(angle) / angle, jnp.cos(angle)
    closed = [
        (4 - far * s - 4 * c) / far,
        (4 - 5 * s + c) / far,
        (2 - far * s - 2 * c) / far**2,
        (2 - 3 * s + c) / far**2,
    ]
    one, total = jnp.eye(len(ad), dtype=ad.dtype), jnp.zeros_like(ad)
    for k in (4, 3, 2, 1):
        terms = [(-1) ** n * (1 + n if k > 2 else 1 - n) / math.factorial(2 * n + k + 1) for n in range(9)]
        total = -ad @ (jnp.where(small, _series(near, terms), closed[k - 1] / 2) * one + total)
    return one + total


def homogeneous(position: Vector, rotation: Matrix) -> Float[Array, "4 4"]:
    """The 4 × 4 transform with this translation and rotation."""
    return jnp.block([[rotation, position[:, None]], [jnp.eye(1, 4, 3, dtype=position.dtype)]])


def se3_exp(twist: Float[Array, "6"]) -> Float[Array, "4 4"]:
    """The transform that a constant twist `[linear; angular]`, in the moving axes, reaches in unit time."""
    return homogeneous(screw_translation(twist[:3], twist[3:]), so3_exp(twist[3:]))


def se3_log(transform: Float[Array, "4 4"]) -> Float[Array, "6"]:
    """The twist `[linear; angular]` whose `se3_exp` is `transform`."""
    angular = so3_log(transform[:3, :3])
    return jnp.concatenate([screw_velocity(transform[:3, 3], angular), angular])


def rpy_to_matrix(rpy: Vector) -> Matrix:
    """The rotation `Rz(yaw) Ry(pitch) Rx(roll)`, as in URDF."""
    x, y, z = (axis_rotation(axis, angle) for axis, angle in zip(jnp.eye(3, dtype=rpy.dtype), rpy))
    return z @ y @ x


@jax.jit
def matrix_to_rpy(rotation: Matrix) -> Vector:
    """Roll, pitch and yaw, with the pitch in [-π/2, π/2].

    At a pitch of ±π/2 only the sum or difference of roll and yaw is defined. The angles still give the rotation
    back, with a yaw of zero, but have no derivative.
    """
    R = rotation
    level = R[0, 0] ** 2 + R[1, 0] ** 2
    upright = level < (4 * jnp.finfo(R.dtype).eps) ** 2
    cosine, sine = jnp.where(upright, 1, R[0, 0]), jnp.where(upright, 0, R[1, 0])
    # The roll is read after undoing the yaw, so that the two agree however ill-conditioned the yaw is.
    roll = jnp.arctan2(sine * R[0, 2] - cosine * R[1, 2], cosine * R[1, 1] - sine * R[0, 1])
    return jnp.stack([roll, jnp.arctan2(-R[2, 0], jnp.sqrt(level)), jnp.arctan2(sine, cosine)])
