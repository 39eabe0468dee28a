"""Classical accelerations, as in Luh, Walker and Paul (1980).

They need no linear velocities, and take fewer operations than spatial accelerations do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jrbd._boundary import public
from jrbd._kinematics.jacobians import Frames, Reference, check_reference, for_frames, located
from jrbd._kinematics.junctions import Junction, joint_rates, outwards, posture_at
from jrbd._model.configuration import Q, V
from jrbd._model.robot import Robot
from jrbd._model.tree import Tree
from jrbd.spatial._algebra import Motion
from jrbd.spatial._rotations import Matrix, Vector, skew


class Movement(NamedTuple):
    """A frame's angular velocity and acceleration, and its origin's acceleration, in its own axes."""

    w: Vector
    dw: Vector
    a: Vector

    @property
    def gradient(self) -> Matrix:
        """What takes a point fixed in the frame to its acceleration beyond the origin's."""
        spin = skew(self.w)
        return skew(self.dw) + spin @ spin


def carried(parent: Movement, junction: Junction) -> Movement:
    """How the child would move if its joint were locked."""
    return Movement(*map(junction.X.to_child, (parent.w, parent.dw, parent.a + parent.gradient @ junction.X.position)))


@jax.jit
def _move(parent: Movement, junction: Junction, v: Array, a: Array) -> Movement:
    locked = carried(parent, junction)
    (u, spin), (du, dspin) = jnp.split(v @ junction.S, 2), jnp.split(a @ junction.S, 2)
    return Movement(
        locked.w + spin,
        locked.dw + dspin + jnp.cross(locked.w, spin),
        locked.a + du + jnp.cross(2 * locked.w + spin, u),
    )


def movements_from(root: Vector, tree: Tree, junctions: Sequence[Junction], v: V, a: V) -> list[Movement]:
    """Each segment's movement, then the world's, whose origin has the acceleration `root`."""
    zero = jnp.zeros(3, v.dtype)
    return outwards(tree, _move, Movement(zero, zero, root), junctions, joint_rates(tree, v), joint_rates(tree, a))


@public
def frame_acceleration(
    robot: Robot,
    q: Q,
    v: V,
    a: V,
    frame: Frames,
    *,
    point: Vector | None = None,
    reference: Reference = "local_world_aligned",
) -> Motion:
    """The classical acceleration of a frame's origin, then its angular acceleration. Gravity is no part of it.

    Args:
        frame, point: As in `frame_jacobian`.
        reference: `"local_world_aligned"` for the world's axes, `"local"` for the frame's, or `"world"` for the
            world's axes and the point of the body that is now at the world's origin, whatever the `point`.
    """
    check_reference(reference)
    posture = posture_at(robot, q)
    moving = movements_from(jnp.zeros(3, q.dtype), robot._tree, posture.junctions, v, a)

    def of(frame: str) -> Motion:
        segment, pose = located(robot, posture, frame, point)
        carrier, movement = posture.poses[segment], moving[segment]
        place = -posture.origin if reference == "world" else pose.position
        linear = movement.a + movement.gradient @ carrier.to_child(place - carrier.position)
        parts = [carrier.to_parent(linear), carrier.to_parent(movement.dw)]
        return jnp.concatenate([pose.to_child(x) for x in parts] if reference == "local" else parts)

    return for_frames(of, frame, (6,), q.dtype)
