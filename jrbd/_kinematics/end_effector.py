"""Poses as x, y, z, roll, pitch and yaw, and their analytic derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from jrbd._boundary import public
from jrbd._kinematics.frames import frame_poses, stacked
from jrbd._kinematics.jacobians import Columns, Frames, Jacobian, for_frames, located, point_columns
from jrbd._kinematics.junctions import Posture, posture_at
from jrbd._model.configuration import Q, folded
from jrbd._model.robot import Robot
from jrbd.spatial._rotations import Matrix, matrix_to_rpy
from jrbd.spatial._transform import Transform

Indices = Integer[Array, "n"]
Offsets = Float[Array, "n 3"]


def _six_numbers(posture: Posture, pose: Transform) -> Float[Array, "6"]:
    return jnp.concatenate([posture.origin + pose.position, matrix_to_rpy(pose.rotations[0])])


def _angle_rates(R: Matrix) -> Matrix:
    """What takes a row of angular velocity, in the world's axes, to the rates of roll, pitch and yaw."""
    x, y, z = R[:, 0]
    level, zero = x**2 + y**2, jnp.zeros_like(x)
    roll, pitch = jnp.stack([x, y, zero]) / level, jnp.stack([-y, x, zero]) / jnp.sqrt(level)
    return jnp.stack([roll, pitch, jnp.eye(3, dtype=R.dtype)[2] - z * roll], 1)


def _gradient(robot: Robot, pose: Transform, columns: Columns) -> Jacobian:
    return folded(robot, jnp.hstack([columns[:, :3], columns[:, 3:] @ _angle_rates(pose.rotations[0])])).T


def _hessian(robot: Robot, pose: Transform, columns: Columns) -> Float[Array, "6 nv nv"]:
    R, linear, angular, follows = pose.rotations[0], columns[:, :3], columns[:, 3:], robot._tree.follows[..., None]
    # Of two dofs, the one nearer to the root turns the other's column. Within a joint each does so by half.
    share = (follows / (1.0 + follows.transpose(1, 0, 2))).astype(R.dtype)
    to_rates = _angle_rates(R)
    roll, pitch, yaw = (angular @ to_rates).T
    axes = R[:, 0], to_rates[:, 1], np.eye(3, dtype=R.dtype)[2]
    # The axes of roll and pitch are themselves turned by the angles that come before them.
    drift = sum(
        jnp.outer(rates[0], rates[1])[..., None] * jnp.cross(axes[i], axes[j])
        for rates, i, j in (((yaw, pitch), 2, 1), ((yaw, roll), 2, 0), ((pitch, roll), 1, 0))
    )
    turned = (follows * jnp.cross(angular, angular[:, None]) - drift) @ to_rates / 2
    half = folded(robot, folded(robot, jnp.concatenate([share * jnp.cross(angular, linear[:, None]), turned], -1)), 1)
    return half.transpose(2, 0, 1) + half.transpose(2, 1, 0)


def _for_frames(robot: Robot, q: Q, frames: Frames, order: int, f: Callable[..., Array] | None = None) -> Array:
    posture = posture_at(robot, q)

    def one(frame: str) -> Array:
        segment, pose = located(robot, posture, frame, None)
        if f is None:
            return _six_numbers(posture, pose)
        return f(robot, pose, point_columns(robot._tree, posture, segment, pose.position))

    return for_frames(one, frames, (6, *[robot.nv] * order), q.dtype)


@public
def end_effector_pose(robot: Robot, q: Q, frame: Frames) -> Float[Array, "6"]:
    """A frame's x, y, z, roll, pitch and yaw in the world. A list of frames adds a first axis, here and below.

    The rotation is `Rz(yaw) Ry(pitch) Rx(roll)`. Roll and yaw jump at ±π, and their derivatives grow without bound as
    the pitch nears ±π/2. For an error to minimise, use `pose_error`, which has neither fault.
    """
    return _for_frames(robot, q, frame, 0)


@public
def end_effector_pose_gradient(robot: Robot, q: Q, frame: Frames) -> Jacobian:
    """The derivative of `end_effector_pose` along `integrate`."""
    return _for_frames(robot, q, frame, 1, _gradient)


@public
def end_effector_pose_hessian(robot: Robot, q: Q, frame: Frames) -> Float[Array, "6 nv nv"]:
    """The symmetric second derivative of `end_effector_pose` along `integrate`."""
    return _for_frames(robot, q, frame, 2, _hessian)


def _for_indices(robot: Robot, q: Q, indices: Indices, offsets: Offsets | None, is_gradient: bool) -> Array:
    tree, posture, count = robot._tree, posture_at(robot, q), len(robot.frame_names)
    poses = jax.tree.map(lambda *xs: jnp.stack(xs), *frame_poses(robot, posture, range(count)))

    def one(index: Array, offset: Array) -> Array:
        is_chosen = jnp.arange(count, dtype=index.dtype) == index
        pose = jax.tree.map(lambda x: jnp.tensordot(is_chosen.astype(q.dtype), x, 1), poses)
        pose = pose._replace(position=pose.position + pose.to_parent(offset))
        if is_gradient:
            moves = (is_chosen[:, None] & tree.moved_by[tree.frame_segments]).any(0)
            result = _gradient(
                robot, pose, jnp.where(moves[:, None], point_columns(tree, posture, None, pose.position), 0)
            )
        else:
            result = _six_numbers(posture, pose)
        return jnp.where(is_chosen.any(), result, jnp.nan)

    offsets = jnp.zeros((len(indices), 3), q.dtype) if offsets is None else offsets
    return stacked(list(map(one, indices, offsets)), (6, robot.nv) if is_gradient else (6,), q.dtype)


@public
def end_effector_pose_runtime(
    robot: Robot, q: Q, indices: Indices, offsets: Offsets | None = None
) -> Float[Array, "n 6"]:
    """`end_effector_pose` of frames that may be traced, so that choosing others never compiles again.

    Args:
        indices: From `robot.frame_index`. One that is negative or too large gives a row of NaN.
        offsets: A point in each frame, to take in place of its origin.
    """
    return _for_indices(robot, q, indices, offsets, False)


@public
def end_effector_pose_gradient_runtime(
    robot: Robot, q: Q, indices: Indices, offsets: Offsets | None = None
) -> Float[Array, "n 6 nv"]:
    """The derivative of `end_effector_pose_runtime` along `integrate`."""
    return _for_indices(robot, q, indices, offsets, True)
