"""Rotations and rigid transforms. Leading axes broadcast, and derivatives are finite at zero angle."""

from jrbd._boundary import public as _public
from jrbd.spatial import _conventions, _rotations
from jrbd.spatial._conventions import Convention
from jrbd.spatial._rotations import Matrix, Quaternion

__all__ = [
    "matrix_to_quaternion",
    "matrix_to_rpy",
    "quaternion_to_matrix",
    "rpy_to_matrix",
    "se3_exp",
    "se3_log",
    "skew",
    "so3_exp",
    "so3_log",
]

skew = _public(_rotations.skew)
so3_exp = _public(_rotations.so3_exp)
so3_log = _public(_rotations.so3_log)
se3_exp = _public(_rotations.se3_exp)
se3_log = _public(_rotations.se3_log)
rpy_to_matrix = _public(_rotations.rpy_to_matrix)
matrix_to_rpy = _public(_rotations.matrix_to_rpy)


@_public
def quaternion_to_matrix(quaternion: Quaternion, *, convention: Convention = "pinocchio") -> Matrix:
    """The rotation matrix of a quaternion of any non-zero length: xyzw, or wxyz for `"mujoco"`."""
    return _rotations.quaternion_to_matrix(_conventions.to_xyzw(quaternion, convention))


@_public
def matrix_to_quaternion(rotation: Matrix, *, convention: Convention = "pinocchio") -> Quaternion:
    """The unit quaternion of a rotation, with a scalar part that is not negative: xyzw, or wxyz for `"mujoco"`."""
    return _conventions.from_xyzw(_rotations.matrix_to_quaternion(rotation), convention)
