"""A robot at one state, with the motion of every degree of freedom in one frame at rest.

That frame has the world's axes and the posture's origin. In it, a segment's velocity is a plain sum over the dofs that
move it, and the force through a joint is a plain sum over the segments beyond it. The world is the last segment.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._kinematics.frames import frame_poses
from jrbd._kinematics.junctions import Posture, posture_at
from jrbd._model.configuration import Q, V, expanded, folded
from jrbd._model.robot import Robot
from jrbd._model.tree import IDENTITY, ORIGIN, Floats
from jrbd.spatial._algebra import Motion, cross_motion
from jrbd.spatial._rotations import Vector
from jrbd.spatial._transform import Transform

Axes = Float[Array, "nv_all 6"]
"""The motion that each dof gives at unit rate, followers included."""
PerSegment = Float[Array, "segments 6"]


class Mount(NamedTuple):
    """A pose in one of a robot's frames. The rotation is flat, row by row."""

    frame: int
    position: Floats = ORIGIN
    rotation: Floats = IDENTITY


def segment_motions(robot: Robot, axes: Axes, rates: V) -> PerSegment:
    """The velocity of each segment at these joint velocities. For accelerations, that of a robot at rest."""
    return _along_paths(robot, axes, rates)


def _along_paths(robot: Robot, rows: Axes, rates: V) -> PerSegment:
    tree = robot._tree
    return jnp.dot(tree.moved_by.astype(rates.dtype), rows * expanded(tree.v_expansion, rates)[:, None])


def subtree_sums(robot: Robot, values: Float[Array, "segments n"]) -> Float[Array, "nv_all n"]:
    """For each dof, the sum over the segments that it moves."""
    # From the leaves inwards, so that a kernel finds a child's sum within its parent's.
    return jnp.dot(robot._tree.moved_by[::-1].T.astype(values.dtype), values[::-1])


def joint_torques(robot: Robot, axes: Axes, forces: PerSegment) -> V:
    """The joint torques of a spatial force on each segment."""
    return folded(robot, (axes * subtree_sums(robot, forces)).sum(1))


def at_point(motion: Motion, point: Vector) -> Motion:
    """The same motion, with the linear part of the point that is now at `point`."""
    return jnp.concatenate([motion[:3] + jnp.cross(motion[3:], point), motion[3:]])


class Moving(NamedTuple):
    """A robot at one state."""

    robot: Robot
    q: Q
    v: V
    posture: Posture
    axes: Axes
    velocities: PerSegment

    def segment(self, mount: Mount) -> int:
        return int(self.robot._tree.frame_segments[mount.frame])

    def pose(self, mount: Mount) -> Transform:
        (frame,) = frame_poses(self.robot, self.posture, [mount.frame])
        position, rotation = (jnp.array(x, self.q.dtype) for x in (mount.position, mount.rotation))
        return frame.compose(Transform(position, (rotation.reshape(3, 3),)))

    def jacobian(self, segment: int, point: Vector) -> Float[Array, "6 nv"]:
        """What takes `v` to the velocity of a segment's point that is now at `point`."""
        axes = jnp.where(self.robot._tree.moved_by[segment, :, None], self.axes, 0)
        return folded(self.robot, jax.vmap(at_point, (0, None))(axes, point)).T

    def drift(self, segment: int, point: Vector) -> Motion:
        """The classical acceleration of that point, and the angular one, while no joint accelerates."""
        carriers = self.velocities[self.robot._tree.dof_segments]
        spatial = _along_paths(self.robot, jax.vmap(cross_motion)(carriers, self.axes), self.v)[segment]
        velocity = at_point(self.velocities[segment], point)
        return at_point(spatial, point).at[:3].add(jnp.cross(velocity[3:], velocity[:3]))


def moving_at(robot: Robot, q: Q, v: V) -> Moving:
    posture = posture_at(robot, q)
    blocks = [_in_parent(pose, junction.S) for pose, junction in zip(posture.poses, posture.junctions)]
    axes = jnp.concatenate([jnp.zeros((0, 6), q.dtype), *blocks])
    return Moving(robot, q, v, posture, axes, segment_motions(robot, axes, v))


_in_parent = jax.jit(jax.vmap(Transform.motion_to_parent, (None, 0)))
