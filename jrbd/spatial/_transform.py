"""The transform between a parent's frame and its child's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jrbd.spatial._algebra import (
    Force,
    Inertia,
    Motion,
    Parameters,
    pack_parameters,
    rotational_inertia,
    symmetric,
)
from jrbd.spatial._rotations import Matrix, Vector, skew

TurningAxes = tuple[int | None, ...]
"""For each of a transform's rotations, its `turning_axis`."""


def turning_axis(R: np.ndarray) -> int | None:
    """The coordinate axis that a rotation is about, unless there is none or its angle is a multiple of a right one."""
    for axis in range(3):
        if R[axis, axis] == 1 and np.count_nonzero(R) == 5 and np.delete(np.delete(R, axis, 0), axis, 1).all():
            return axis
    return None


@jax.jit(static_argnums=0)
def _turned_about(axis: int, R: Matrix, tensor: Matrix) -> Matrix:
    """`R tensor Rᵀ`. In the plane of the turn, squares of the sine and cosine leave seven products of sixteen."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    cos, sin = R[i, i], R[j, i]
    gap, shear = tensor[i, i] - tensor[j, j], tensor[i, j] + tensor[j, i]
    lean, twist = sin * cos * shear, sin * cos * gap - sin * sin * shear
    # `cos² = 1 - sin²` would save more, but would round away a slender link's inertia about its length.
    first = cos * cos * tensor[i, i] + (sin * sin * tensor[j, j] - lean)
    second = cos * cos * tensor[j, j] + (sin * sin * tensor[i, i] + lean)
    in_plane = jnp.array([[first, tensor[i, j] + twist], [tensor[j, i] + twist, second]])
    return (R @ tensor @ R.T).at[np.ix_([i, j], [i, j])].set(in_plane)


class Transform(NamedTuple):
    """A child's frame in its parent's: a translation, then rotations in turn.

    The rotations are kept apart because each is usually about one axis: applying two of those costs less than
    applying their dense product.
    """

    position: Vector
    rotations: tuple[Matrix, ...]

    @jax.jit
    def to_child(self, vector: Vector) -> Vector:
        """A direction in the child's axes."""
        for R in self.rotations:
            vector = vector @ R
        return vector

    @jax.jit
    def to_parent(self, vector: Vector) -> Vector:
        """A direction in the parent's axes."""
        for R in reversed(self.rotations):
            vector = R @ vector
        return vector

    @jax.jit
    def motion_to_child(self, m: Motion) -> Motion:
        return jnp.concatenate([self.to_child(m[:3] + jnp.cross(m[3:], self.position)), self.to_child(m[3:])])

    @jax.jit
    def motion_to_parent(self, m: Motion) -> Motion:
        angular = self.to_parent(m[3:])
        return jnp.concatenate([self.to_parent(m[:3]) + jnp.cross(self.position, angular), angular])

    @jax.jit
    def force_to_parent(self, f: Force) -> Force:
        linear = self.to_parent(f[:3])
        return jnp.concatenate([linear, self.to_parent(f[3:]) + jnp.cross(self.position, linear)])

    def _tensor_to_parent(self, tensor: Matrix, axes: TurningAxes | None, *, is_symmetric: bool) -> Matrix:
        for R, axis in reversed(list(zip(self.rotations, axes or [None] * len(self.rotations), strict=True))):
            tensor = R @ tensor @ R.T if axis is None else _turned_about(axis, R, tensor)
            tensor = symmetric(tensor) if is_symmetric else tensor
        return tensor

    @jax.jit(static_argnums=2)
    def inertia_to_parent(self, inertia: Inertia, axes: TurningAxes | None = None) -> Inertia:
        """Any symmetric 6 × 6 inertia, such as an articulated one, in the parent's frame."""
        A = self._tensor_to_parent(inertia[:3, :3], axes, is_symmetric=True)
        B = self._tensor_to_parent(inertia[:3, 3:], axes, is_symmetric=False)
        C = self._tensor_to_parent(inertia[3:, 3:], axes, is_symmetric=True)
        p = skew(self.position)
        moved = B - A @ p
        return jnp.block([[A, moved], [moved.T, symmetric(C + p @ moved - B.T @ p)]])

    @jax.jit
    def parameters_to_parent(self, parameters: Parameters) -> Parameters:
        """A rigid body's ten parameters in the parent's frame."""
        mass, moment, p = parameters[0], self.to_parent(parameters[1:4]), skew(self.position)
        moved = moment + mass * self.position
        rotational = self._tensor_to_parent(rotational_inertia(parameters), None, is_symmetric=True)
        return pack_parameters(mass, moved, rotational - p @ skew(moved) - skew(moment) @ p)

    @property
    def rotation(self) -> Matrix:
        """The product of the rotations."""
        return self.to_parent(jnp.eye(3, dtype=self.position.dtype))

    @jax.jit
    def inverse(self) -> "Transform":
        """The parent's frame in the child's."""
        return Transform(-self.to_child(self.position), tuple(R.T for R in reversed(self.rotations)))

    @jax.jit
    def compose(self, other: "Transform") -> "Transform":
        """The frame that `other` places in this one's child, as seen from this one's parent."""
        rotation = self.rotation
        position = self.position + rotation @ other.position
        for R in other.rotations:
            rotation = rotation @ R
        return Transform(position, (rotation,))
