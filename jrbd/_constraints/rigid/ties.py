"""A constraint at one configuration: its error, the relative motion of its two ends, and their derivatives.

Every constraint has six rows, in the world's axes. Those that it leaves free, and all of an inactive one's, are zero.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._constraints.rigid.ends import End, Path, end_at
from jrbd._constraints.rigid.linkages import linkage_hinge
from jrbd._errors import Error
from jrbd._kinematics.jacobians import Columns, located
from jrbd._kinematics.junctions import Posture, posture_at
from jrbd._model.configuration import Q, V, expanded, folded
from jrbd._model.constraint import Constraint, Constraints, listed
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD
from jrbd.spatial._algebra import Force, Motion
from jrbd.spatial._rotations import Vector, is_near_rotation, screw_velocity, so3_log
from jrbd.spatial._transform import Transform

Slopes = Float[Array, "nv 6"]
"""A Jacobian transposed."""


class Tie(NamedTuple):
    robot: Robot
    constraint: Constraint
    near: End
    far: End
    gap: Motion
    """The error, whether or not the constraint is active."""
    normal: Vector | None
    """Of a planar linkage that can tilt as a whole.

    No joint of the linkage moves its ends apart along this direction, so it is left free. Otherwise the least gap
    between them would be a lever, with which a huge force could stop the whole linkage from tilting.
    """

    @property
    def rows(self) -> np.ndarray:
        """Whether each row can hold anything."""
        return np.arange(6) < (6 if self.constraint.kind == "weld" else 3)

    def masked(self, x: Float[Array, "*n 6"]) -> Float[Array, "*n 6"]:
        return jnp.where(self.rows & (self.constraint.active != 0), x, 0)

    def _held(self, x: Float[Array, "*n 6"]) -> Float[Array, "*n 6"]:
        """The part of a motion that the constraint holds."""
        if self.normal is not None:
            x = x.at[..., :3].add(-(x[..., :3] @ self.normal)[..., None] * self.normal)
        return self.masked(x)

    def _tilt(self, x: Motion) -> Slopes:
        """The derivative of `_held` at a fixed `x`, as the linkage tilts."""
        if self.normal is None:
            return jnp.zeros((self.robot.nv, 6), x.dtype)
        is_common = np.isin(self.near.dofs, self.far.dofs)[:, None]
        tilted = jnp.where(is_common, jnp.cross(self.near.S[:, 3:], self.normal), 0)
        change = tilted * (self.normal @ x[:3]) + jnp.outer(tilted @ x[:3], self.normal)
        return self.masked(folded(self.robot, self._spread(self.near, jnp.pad(-change, [(0, 0), (0, 3)]))))

    def _spread(self, end: End, rows: Path) -> Columns:
        return jnp.zeros((len(self.robot._tree.coupling), 6), rows.dtype).at[end.dofs].set(rows)

    def _relative(self, f: Callable[..., Motion], *rates: V) -> Motion:
        every = [expanded(self.robot._tree.v_expansion, x) for x in rates]
        return f(self.near, *every) - f(self.far, *every)

    def _relative_slopes(self, f: Callable[..., Path], *rates: V) -> Slopes:
        every = [expanded(self.robot._tree.v_expansion, x) for x in rates]
        near, far = (self._spread(end, f(end, *every)) for end in (self.near, self.far))
        return folded(self.robot, near - far)

    def error(self) -> Motion:
        return self.masked(self.gap)

    def _gap_in_q(self) -> Slopes:
        # The inverse of the left Jacobian takes an angular velocity to the rate of the rotation vector. For the far
        # end, whose rotation enters transposed, it is that of the right one.
        to_rate = jax.vmap(screw_velocity, (0, None))(jnp.eye(3, dtype=self.gap.dtype), self.gap[3:])
        near = self._spread(self.near, jnp.hstack([self.near.S[:, :3], self.near.S[:, 3:] @ to_rate]))
        far = self._spread(self.far, jnp.hstack([self.far.S[:, :3], self.far.S[:, 3:] @ to_rate.T]))
        return folded(self.robot, near - far)

    def error_in_q(self) -> Slopes:
        return self._held(self._gap_in_q())

    def columns(self) -> Slopes:
        """`Jᵀ`, where `J v` is `velocity`."""
        return self._held(self._relative_slopes(lambda end: end.S))

    def velocity(self, v: V) -> Motion:
        return self._held(self._relative(End.velocity, v))

    def velocity_in_q(self, v: V) -> Slopes:
        return self._held(self._relative_slopes(End.velocity_in_q, v)) + self._tilt(self._relative(End.velocity, v))

    def torques_in_q(self, force: Force) -> Float[Array, "nv nv"]:
        """The derivative of `Jᵀ force`."""
        total, held = jnp.zeros((len(self.robot._tree.coupling),) * 2, force.dtype), self._held(force)
        for end, sign in ((self.near, 1), (self.far, -1)):
            total = total.at[np.ix_(end.dofs, end.dofs)].add(sign * end.torques_in_q(held))
        tilting = self._relative_slopes(lambda end: end.S) @ self._tilt(force).T
        return folded(self.robot, folded(self.robot, total), 1) + tilting

    def _whole_miss(self, v: V, a: V) -> Motion:
        correction = self.constraint.stiffness * self.gap + self.constraint.damping * self._relative(End.velocity, v)
        return self._relative(End.acceleration, v, a) + correction

    def miss(self, v: V, a: V) -> Motion:
        """By how much the relative acceleration exceeds what the gains ask for."""
        return self._held(self._whole_miss(v, a))

    def miss_in_q(self, v: V, a: V) -> Slopes:
        slopes = self._relative_slopes(End.acceleration_in_q, v, a) + self.constraint.stiffness * self._gap_in_q()
        slopes += self.constraint.damping * self._relative_slopes(End.velocity_in_q, v)
        return self._held(slopes) + self._tilt(self._whole_miss(v, a))

    def miss_in_v(self, v: V) -> Slopes:
        return self._held(self._relative_slopes(End.acceleration_in_v, v)) + self.constraint.damping * self.columns()


def _tie(robot: Robot, posture: Posture, constraint: Constraint) -> Tie:
    tree, zero = robot._tree, jnp.zeros_like(posture.origin)
    near_segment, pose = located(robot, posture, constraint.frame, constraint.point)
    if constraint.to is None:
        far_segment, anchor = WORLD, Transform(constraint.position - posture.origin, ())
    elif robot.frame_index(constraint.to) == robot.frame_index(constraint.frame):
        raise Error(f"The constraint ties the frame {constraint.frame!r} to itself, alias {constraint.to!r}.")
    else:
        far_segment, anchor = located(robot, posture, constraint.to, constraint.position)
    turn = zero
    if constraint.rotation is not None:
        turn = so3_log(pose.rotations[0] @ anchor.to_parent(constraint.rotation).T)
        turn = jnp.where(is_near_rotation(constraint.rotation), turn, jnp.nan)  # A traced one could not be refused.
    near, far = end_at(tree, posture, near_segment, pose.position), end_at(tree, posture, far_segment, anchor.position)

    normal, can_tilt = None, np.isin(near.dofs, far.dofs).any()
    if can_tilt and (hinge := linkage_hinge(robot, near_segment, far_segment)) is not None:
        end = near if hinge in near.dofs else far
        normal = end.S[end.dofs.tolist().index(hinge), 3:]
    return Tie(robot, constraint, near, far, jnp.concatenate([pose.position - anchor.position, turn]), normal)


def ties_at(robot: Robot, q: Q, constraints: Constraints) -> list[Tie]:
    posture = posture_at(robot, q)
    return [_tie(robot, posture, constraint) for constraint in listed(constraints)]
