"""The cost of all of a plant's soft constraints, as a function of the joint accelerations: its gradient and Hessian.

A contact with the world is one more inertia on its body, so it keeps the sparsity that the mass matrix has. Only
contacts between bodies fill it in, and their matrix is factored only while there are any.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._constraints.contact_rows import Contact, ContactRows, memory_size
from jrbd._constraints.joint_rows import JointRows
from jrbd._constraints.penalties import Derivatives
from jrbd._dynamics.terms import products
from jrbd._kinematics.motion import Axes, PerSegment, joint_torques, segment_motions, subtree_sums
from jrbd._linalg.factors import Square, factors, solve
from jrbd._model.configuration import Scalar, V, folded
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Motion, symmetric

_LOWER = tuple(np.array(np.tril_indices(6), np.int32))
_PACKED = np.zeros((6, 6), np.int32)
"""Where each entry of a symmetric 6 × 6 matrix stands among the 21 of `_LOWER`."""
_PACKED[_LOWER] = _PACKED[_LOWER[::-1]] = np.arange(21)


Memory = Float[Array, "remembered"]
"""Where a solution leaves each row, from which the next can tell which stick, slide or let go. Zeros say nothing."""
Flag = Bool[Array, ""] | bool


class SoftConstraints(NamedTuple):
    robot: Robot
    axes: Axes
    joint_rows: tuple[JointRows, ...]
    contact_rows: tuple[ContactRows, ...]

    def fixed(self) -> "SoftConstraints":
        """The same constraints, for a solver that is not differentiated."""
        quick = tuple(dataclasses.replace(rows, is_differentiated=False) for rows in self.contact_rows)
        return jax.lax.stop_gradient(self._replace(contact_rows=quick))

    def memory(self, a: V) -> Memory:
        """Of the solution `a`."""
        of_contacts = [rows.memory(self._motions(a)) for rows in self.contact_rows]
        return jnp.concatenate([rows.memory(a) for rows in self.joint_rows] + of_contacts)

    def recalling(self, memory: Memory) -> "SoftConstraints":
        """The constraints whose `torque` is linear around an earlier solution."""
        sizes = [len(rows.J) for rows in self.joint_rows] + [memory_size(rows.group) for rows in self.contact_rows]
        parts = iter(jax.lax.split(memory, sizes))
        joint_rows = tuple(rows._replace(earlier=next(parts)) for rows in self.joint_rows)
        contact_rows = tuple(rows.recalling(next(parts)) for rows in self.contact_rows)
        return self._replace(joint_rows=joint_rows, contact_rows=contact_rows)

    @property
    def overflows(self) -> Bool[Array, ""]:
        """Whether more pairs touch than a pool has slots."""
        return jnp.array([rows.overflows for rows in self.contact_rows], bool).any()

    def _motions(self, a: V) -> PerSegment:
        return segment_motions(self.robot, self.axes, a)

    @jax.jit
    def torque(self, a: V) -> V:
        """The constraints' joint torques at the acceleration `a`: the negative of their cost's gradient."""
        motions = self._motions(a)
        slopes = jnp.zeros_like(motions)
        for rows in self.contact_rows:
            slopes = slopes.at[rows.group.moving_segments].add(rows.on_segments(Contact.slope, motions))
        return -joint_torques(self.robot, self.axes, slopes) - sum(rows.slope(a) for rows in self.joint_rows)

    def part_forces(self, a: V, count: int) -> Float[Array, "parts 3"]:
        """The force of all its contacts on each of `count` parts."""
        motions, parts = self._motions(a), np.arange(count, dtype=np.int32)

        def on_parts(contact: Contact, motion: Motion) -> Array:
            first, second = ((parts == part).astype(a.dtype) for part in contact.parts)
            return jnp.outer(first - second, contact.slope(motion)[:3])

        return sum((rows.total(on_parts, motions) for rows in self.contact_rows), jnp.zeros((count, 3), a.dtype))

    def line(self, a: V, step: V) -> Callable[[Scalar], Derivatives]:
        """The first two derivatives of the cost at `a + t · step`, as a function of `t`."""
        rays = [(rows.penalty, rows.excess(a), rows.J @ step) for rows in self.joint_rows]
        lines = [rows.line(self._motions(a), self._motions(step)) for rows in self.contact_rows]

        def derivatives(t: Scalar) -> Derivatives:
            parts = [penalty.along(y, s, t) for penalty, y, s in rays] + [line(t) for line in lines]
            return sum(parts, jnp.zeros(2, a.dtype))

        return derivatives

    def _in_joints(self, lower: Float[Array, "nv_all nv_all"]) -> Square:
        return symmetric(folded(self.robot, folded(self.robot, symmetric(lower)), 1))

    def _sparse_hessian(self, a: V, recalls: Flag) -> Square:
        """Of all but the contacts between bodies."""
        motions = self._motions(a)
        inertias = jnp.zeros((len(motions), 21), a.dtype)
        for rows in (rows for rows in self.contact_rows if rows.group.is_with_world):
            own = rows.on_segments(lambda contact, motion: contact.curvature(motion, recalls)[_LOWER], motions, abs)
            inertias = inertias.at[rows.group.moving_segments].add(own)
        forces = jax.vmap(jnp.dot)(subtree_sums(self.robot, inertias)[:, _PACKED], self.axes)
        hessian = self._in_joints(products(np.tril(self.robot._tree.follows), [forces], [self.axes]))
        return symmetric(hessian + sum(rows.curvature(a, recalls) for rows in self.joint_rows))

    def _filling_hessian(self, rows: ContactRows, a: V, recalls: Flag) -> Square:
        """Of contacts between bodies. Each couples the dofs that move one of its two bodies and not the other."""
        moved_by, motions = self.robot._tree.moved_by, self._motions(a)
        between = np.array([moved_by[first] ^ moved_by[second] for first, second in set(rows.group.segments)])
        i, j = np.array(np.nonzero(np.tril(between.T @ between)), np.int32)

        def entries(contact: Contact, motion: Motion) -> Array:
            signs = rows.signs(contact) @ moved_by[rows.group.moving_segments].astype(a.dtype)
            axes = signs[:, None] * self.axes
            forces = axes @ contact.curvature(motion, recalls)
            return (forces[i] * axes[j]).sum(1)

        return self._in_joints(jnp.zeros((len(self.axes),) * 2, a.dtype).at[i, j].set(rows.total(entries, motions)))

    @jax.jit
    def newton_solve(self, mass: Square, a: V, residual: V, recalls: Flag = False) -> V:
        """`residual` divided by the mass matrix plus the cost's Hessian at `a`, or at the solution it `recalls`."""
        hessian = mass + self._sparse_hessian(a, recalls)
        between = [rows for rows in self.contact_rows if not rows.group.is_with_world]
        if not between:
            return solve(factors(hessian), residual)
        (rows,) = between
        return jax.lax.cond(
            rows.count > 0,
            lambda: solve(factors(hessian + self._filling_hessian(rows, a, recalls)), residual),
            lambda: solve(factors(hessian), residual),
        )
