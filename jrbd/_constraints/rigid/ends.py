"""One end of a constraint: how a point of a body moves, and the derivatives of that along `integrate`.

All is in the world's axes and about the point as it now stands, so a dof's motion `S` is its column of the Jacobian.
Moving dof k turns all that follows it, S_k itself included, while the velocity `V_k` and the acceleration `A_k` of k's
parent stay behind. So, beside turning, the body's spatial velocity V and acceleration change by

    P_k = V_k × S_k        and        A_k × S_k + V_k × P_k + P_k × V

as in Singh, Russell and Wensing, "Efficient analytical derivatives of rigid-body dynamics using spatial vector
algebra" (2022). Arrays have a row for each dof that moves the body, from the root outwards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._kinematics.jacobians import point_columns
from jrbd._kinematics.junctions import Posture
from jrbd._model.tree import Tree
from jrbd.spatial._algebra import Force, Motion, cross_motion
from jrbd.spatial._rotations import Vector

Rates = Float[Array, "nv_all"]
Path = Float[Array, "path 6"]

_cross = jax.vmap(cross_motion)


def _running_sums(rows: Path) -> Float[Array, "path+1 6"]:
    """Entry k is the sum of the first k rows."""
    return jnp.cumsum(jnp.pad(rows, [(1, 0), (0, 0)]), 0)


def _classical_part(spinning: Array, moving: Array) -> Array:
    """`ω × v`, from the first motion's angular part and the second's linear one: classical less spatial."""
    linear = jnp.cross(spinning[..., 3:], moving[..., :3])
    return jnp.concatenate([linear, jnp.zeros_like(linear)], -1)


class _Pass(NamedTuple):
    sums: Float[Array, "path+1 6"]
    """The velocity that the first k dofs give."""
    parents: Path
    """V_k"""
    P: Path

    @property
    def velocity(self) -> Motion:
        return self.sums[-1]


class End(NamedTuple):
    dofs: np.ndarray
    follows: np.ndarray
    """`Tree.follows`, between these dofs."""
    S: Path

    @property
    def _before(self) -> np.ndarray:
        """For each dof, how many belong to earlier segments."""
        return (~self.follows).sum(0, np.int32)

    def _pass(self, v: Rates) -> _Pass:
        sums = _running_sums(v[self.dofs, None] * self.S)
        parents = sums[self._before]
        return _Pass(sums, parents, _cross(parents, self.S))

    def _spatial_accelerations(self, moving: _Pass, v: Rates, a: Rates) -> Float[Array, "path+1 6"]:
        return _running_sums(a[self.dofs, None] * self.S + v[self.dofs, None] * moving.P)

    def _turned(self, motion: Motion) -> Path:
        """How each dof turns the two halves of a motion that the body carries."""
        return jnp.cross(self.S[:, None, 3:], motion.reshape(2, 3)).reshape(-1, 6)

    def velocity(self, v: Rates) -> Motion:
        return self._pass(v).velocity

    def velocity_in_q(self, v: Rates) -> Path:
        moving = self._pass(v)
        return moving.P + self._turned(moving.velocity)

    def acceleration(self, v: Rates, a: Rates) -> Motion:
        """Classical, and without gravity."""
        moving = self._pass(v)
        return self._spatial_accelerations(moving, v, a)[-1] + _classical_part(moving.velocity, moving.velocity)

    def acceleration_in_q(self, v: Rates, a: Rates) -> Path:
        moving = self._pass(v)
        V, P, parents = moving.velocity, moving.P, self._spatial_accelerations(moving, v, a)[self._before]
        spatial = _cross(parents, self.S) + _cross(P, V - moving.parents)
        return spatial + _classical_part(P, V) + _classical_part(V, P) + self._turned(self.acceleration(v, a))

    def acceleration_in_v(self, v: Rates) -> Path:
        """A dof's rate enters through its own `P`, and through those of all later segments."""
        moving = self._pass(v)
        V, through_child = moving.velocity, moving.sums[self.follows.sum(1, np.int32)]
        spatial = moving.P + _cross(self.S, V - through_child)
        return spatial + _classical_part(self.S, V) + _classical_part(V, self.S)

    def torques_in_q(self, force: Force) -> Float[Array, "path path"]:
        """The derivative of `S @ force`, with the force held in the world's axes and at the point."""
        linear, angular = self.S[:, :3], self.S[:, 3:]
        # A dof turns the columns that follow it. For the others, it only moves the point.
        turned = (jnp.cross(linear, force[:3]) + jnp.cross(angular, force[3:])) @ angular.T
        return jnp.where(self.follows, turned, jnp.cross(force[:3], angular) @ linear.T)


def end_at(tree: Tree, posture: Posture, segment: int, point: Vector) -> End:
    dofs = np.flatnonzero(tree.moved_by[segment]).astype(np.int32)
    return End(dofs, tree.follows[np.ix_(dofs, dofs)], point_columns(tree, posture, segment, point)[dofs])
