"""The poses and velocities of a robot's frames."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jrbd._arrays import as_array
from jrbd._boundary import public
from jrbd._errors import Error
from jrbd._kinematics.junctions import Posture, geometry_of, posture_at, velocities
from jrbd._model.configuration import Q, V
from jrbd._model.robot import Robot
from jrbd._model.tree import Tree
from jrbd.spatial._algebra import Force, Motion
from jrbd.spatial._conventions import from_xyzw
from jrbd.spatial._rotations import Matrix, Vector, homogeneous, quaternion_of_exact
from jrbd.spatial._transform import Transform

Homogeneous = Float[Array, "4 4"]


def frame_indices(robot: Robot, frames: str | Sequence[str]) -> list[int]:
    return [robot.frame_index(frame) for frame in (frames if isinstance(frames, tuple | list) else [frames])]  # pyright: ignore


def frame_poses(robot: Robot, posture: Posture, indices: Sequence[int]) -> list[Transform]:
    """Frames in the world's axes, about the posture's origin."""
    geometry = geometry_of(robot, posture.origin.dtype)
    placements = (Transform(geometry.frame_positions[i], (geometry.frame_rotations[i],)) for i in indices)
    return [posture.poses[robot._tree.frame_segments[i]].compose(X) for i, X in zip(indices, placements)]


def stacked(rows: Sequence[Array], shape: tuple[int, ...], dtype: Any) -> Array:
    """Any number of arrays of one shape, none included, on a new first axis."""
    return jnp.stack(rows) if rows else jnp.zeros((0, *shape), dtype)


@jax.jit
def point_velocity(pose: Transform, velocity: Motion, point: Vector) -> Motion:
    """The velocity, in the pose's parent axes, of the point of a body that is now at `point` in those axes."""
    angular = pose.to_parent(velocity[3:])
    return jnp.concatenate([pose.to_parent(velocity[:3]) + jnp.cross(angular, point - pose.position), angular])


def _turned(R: Array, x: Array) -> Array:
    """A product that XLA fuses with its neighbours, and that no GPU rounds to fewer bits."""
    return (R * x).sum(-1)


@public(fused=False)
def _to_world(position: Vector, rotation: Matrix, point: Vector) -> Vector:
    return position + _turned(rotation, point)


@public(fused=False)
def _direction(rotation: Matrix, direction: Vector) -> Vector:
    return _turned(rotation, direction)


@public(fused=False)
def _to_local(position: Vector, rotation: Matrix, world_point: Vector) -> Vector:
    return _turned(rotation.T, world_point - position)


@public(fused=False)
def _velocity_at(velocity: Motion, rotation: Matrix, point: Vector) -> Vector:
    return velocity[:3] + jnp.cross(velocity[3:], _turned(rotation, point))


@public(fused=False)
def _transform(position: Vector, rotation: Matrix) -> Homogeneous:
    return homogeneous(position, rotation)


@public(fused=False)
def _relative(position: Vector, rotation: Matrix, to_position: Vector, to_rotation: Matrix) -> Homogeneous:
    return homogeneous(_turned(to_rotation.T, position - to_position), _turned(to_rotation.T[:, None], rotation.T))


class Kinematics(eqx.Module):
    """Every frame of a robot at one state, in the order of `robot.frame_names`. Queries only read these arrays.

    Attributes:
        positions: In the world.
        rotations: From each frame's axes to the world's.
        velocities: Of each frame's origin, then its angular velocity, in the world's axes. None without `v`.
    """

    positions: Float[Array, "frames 3"]
    rotations: Float[Array, "frames 3 3"]
    velocities: Float[Array, "frames 6"] | None
    _tree: Tree = eqx.field(static=True, repr=False)

    def _pose(self, frame: str) -> tuple[Vector, Matrix]:
        index = self._tree.frame_index(frame)
        return self.positions[..., index, :], self.rotations[..., index, :, :]

    def _velocity(self, frame: str) -> Motion:
        if self.velocities is None:
            raise Error("This pass has no velocities. Call `kinematics(robot, q, v)` with `v`.")
        return self.velocities[..., self._tree.frame_index(frame), :]

    def _cast(self, name: str, value: ArrayLike) -> Vector:
        return as_array(name, value).astype(self.positions.dtype)

    def world_position(self, frame: str, point: ArrayLike | None = None) -> Vector:
        """Where the frame's origin is in the world, or a `point` given in the frame."""
        return self._pose(frame)[0] if point is None else _to_world(*self._pose(frame), self._cast("point", point))

    def world_direction(self, frame: str, direction: ArrayLike) -> Vector:
        """A direction given in the frame's axes, in the world's."""
        return _direction(self.world_orientation(frame), self._cast("direction", direction))

    def world_orientation(self, frame: str) -> Matrix:
        """The rotation from the frame's axes to the world's."""
        return self._pose(frame)[1]

    def inv_orientation(self, frame: str) -> Matrix:
        """The rotation from the world's axes to the frame's."""
        return self.world_orientation(frame).mT

    def world_transform(self, frame: str, point: ArrayLike | None = None) -> Homogeneous:
        """The transform from the frame, moved to `point` if given, to the world."""
        return _transform(self.world_position(frame, point), self.world_orientation(frame))

    def relative_transform(self, frame: str, to: str) -> Homogeneous:
        """The transform from `frame` to `to`: the pose of the first as seen from the second."""
        return _relative(*self._pose(frame), *self._pose(to))

    def local_position(self, frame: str, world_point: ArrayLike) -> Vector:
        """A point of the world, in the frame."""
        return _to_local(*self._pose(frame), self._cast("world_point", world_point))

    def local_direction(self, frame: str, world_direction: ArrayLike) -> Vector:
        """A direction given in the world's axes, in the frame's."""
        return _direction(self.inv_orientation(frame), self._cast("world_direction", world_direction))

    def world_velocity(self, frame: str, point: ArrayLike | None = None) -> Vector:
        """The velocity of the frame's origin, or of a `point` fixed in the frame, in the world's axes."""
        if point is None:
            return self._velocity(frame)[..., :3]
        return _velocity_at(self._velocity(frame), self.world_orientation(frame), self._cast("point", point))

    def world_angular_velocity(self, frame: str) -> Vector:
        """The frame's angular velocity, in the world's axes."""
        return self._velocity(frame)[..., 3:]


@public
def kinematics(robot: Robot, q: Q, v: V | None = None) -> Kinematics:
    """The poses of all frames and, given `v`, their velocities: one pass for any number of queries."""
    tree, posture, twists = robot._tree, posture_at(robot, q), None
    poses = frame_poses(robot, posture, range(len(tree.frames)))
    if v is not None:
        own = velocities(tree, posture.junctions, v)
        rows = [point_velocity(posture.poses[i], own[i], X.position) for i, X in zip(tree.frame_segments, poses)]
        twists = stacked(rows, (6,), q.dtype)
    positions = posture.origin + stacked([X.position for X in poses], (3,), q.dtype)
    return Kinematics(positions, stacked([X.rotations[0] for X in poses], (3, 3), q.dtype), twists, tree)


@jax.jit(static_argnums=2)
def _position_and_quaternion(origin: Vector, pose: Transform, convention: Any) -> Float[Array, "7"]:
    return jnp.concatenate([origin + pose.position, from_xyzw(quaternion_of_exact(pose.rotations[0]), convention)])


@public
def fk_batched(robot: Robot, q: Q, frames: Sequence[str] | None = None) -> Float[Array, "n 7"]:
    """The position and the quaternion of each of `frames`, by default all. No quaternion's scalar part is negative."""
    posture = posture_at(robot, q)
    poses = frame_poses(robot, posture, frame_indices(robot, robot.frame_names if frames is None else frames))
    return stacked([_position_and_quaternion(posture.origin, X, robot.convention) for X in poses], (7,), q.dtype)


@public
def external_force(robot: Robot, q: Q, frame: str, wrench: Force) -> Float[Array, "nb 6"]:
    """The `f_ext` of a force and a torque that act at a frame's origin, given in the world's axes. Add them freely."""
    body, index = robot.body_index(frame), robot.frame_index(frame)
    pose = posture_at(robot, q).poses[robot._tree.frame_segments[index]]
    force, lever = pose.to_child(wrench[:3]), geometry_of(robot, q.dtype).frame_positions[index]
    row = jnp.concatenate([force, pose.to_child(wrench[3:]) + jnp.cross(lever, force)])
    return jnp.where((np.arange(robot.nb) == body)[:, None], row, 0)
