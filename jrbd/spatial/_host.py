"""Rotations and 4 × 4 poses on the host, in float64 whatever JAX's mode. Quaternions are xyzw."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation


def pose(position: ArrayLike = (0, 0, 0), rotation: ArrayLike | None = None) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = position
    if rotation is not None:
        matrix[:3, :3] = rotation
    return matrix


def unit(vector: ArrayLike) -> np.ndarray:
    """A non-zero vector at length one, however short or long it was."""
    scaled: np.ndarray = np.asarray(vector, float) / np.abs(vector).max()
    return scaled / np.linalg.norm(scaled)


def nearest_rotation(R: np.ndarray) -> np.ndarray:
    """For a matrix that was typed to a few digits, or computed in float32. An exact rotation stays as it is."""
    if abs(R @ R.T - np.eye(3)).max() <= 1e-14:
        return R
    left, _, right = np.linalg.svd(R)
    return left @ right


def rpy_rotation(rpy: np.ndarray) -> np.ndarray:
    """Roll, pitch and yaw about the fixed x, y and z axes, in that order."""
    return Rotation.from_euler("xyz", np.array(rpy, float)).as_matrix()


def quaternion_rotation(xyzw: ArrayLike) -> np.ndarray:
    return Rotation.from_quat(unit(xyzw)).as_matrix()


def vector_rotation(vector: np.ndarray) -> np.ndarray:
    """The rotation about a vector, by its length."""
    return Rotation.from_rotvec(vector).as_matrix()


def rotation_quaternion(rotation: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(np.array(rotation)).as_quat(canonical=True)
