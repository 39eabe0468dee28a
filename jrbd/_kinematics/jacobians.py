"""How joint velocities move a frame."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._errors import Error, unknown_name
from jrbd._kinematics.frames import frame_poses, point_velocity, stacked
from jrbd._kinematics.junctions import Junction, Posture, posture_at, velocities
from jrbd._model.configuration import Q, V, folded
from jrbd._model.robot import Robot
from jrbd._model.tree import Tree
from jrbd.spatial._algebra import Motion
from jrbd.spatial._rotations import Vector
from jrbd.spatial._transform import Transform

Reference = Literal["local_world_aligned", "local", "world"]
Frames = str | Sequence[str]
Jacobian = Float[Array, "6 nv"]
Columns = Float[Array, "nv_all 6"]
"""A Jacobian transposed, with the followers' columns still apart."""

_columns = jax.jit(jax.vmap(point_velocity, (None, 0, None)))


def _assembled(tree: Tree, segment: int | None, like: Array, block: Callable[[int], Array]) -> Columns:
    """`block(i)` for each segment `i` that moves this one (for None, every segment), and zeros for the others."""
    moves = [segment is None or tree.moved_by[segment, s.dofs.start] for s in tree.segments]
    blocks = [block(i) if moves[i] else jnp.zeros((len(s.dofs), 6), like.dtype) for i, s in enumerate(tree.segments)]
    return jnp.concatenate([jnp.zeros((0, 6), like.dtype), *blocks])


def point_columns(tree: Tree, posture: Posture, segment: int | None, point: Vector) -> Columns:
    """The velocity that each dof gives to a point of a segment, in the world's axes and about the posture's origin."""
    return _assembled(tree, segment, point, lambda i: _columns(posture.poses[i], posture.junctions[i].S, point))


def located(robot: Robot, posture: Posture, frame: str, point: Vector | None) -> tuple[int, Transform]:
    """The segment that carries a frame, and the frame's pose, moved to `point`."""
    index = robot.frame_index(frame)
    (pose,) = frame_poses(robot, posture, [index])
    pose = pose if point is None else pose._replace(position=pose.position + pose.to_parent(point))
    return int(robot._tree.frame_segments[index]), pose


def for_frames(f: Callable[[Any], Array], frames: Frames, shape: tuple[int, ...], dtype: Any) -> Array:
    """`f` of one frame, or of each of a list on a new first axis. `shape` is that of one result."""
    return stacked([f(frame) for frame in frames], shape, dtype) if isinstance(frames, tuple) else f(frames)


def check_reference(reference: Reference) -> None:
    if reference not in get_args(Reference):
        raise Error(unknown_name("reference", reference, get_args(Reference)))


def _in_reference(columns: Columns, origin: Vector, pose: Transform, reference: Reference) -> Columns:
    if reference == "local":
        return (columns.reshape(-1, 3) @ pose.rotations[0]).reshape(-1, 6)
    if reference == "world":
        return columns.at[:, :3].add(jnp.cross(origin + pose.position, columns[:, 3:]))
    return columns


@public
def frame_jacobian(
    robot: Robot,
    q: Q,
    frame: Frames,
    *,
    point: Vector | None = None,
    reference: Reference = "local_world_aligned",
) -> Jacobian:
    """The matrix that takes `v` to a frame's velocity, `[linear; angular]`.

    Args:
        frame: One frame, or a list, which adds a first axis and shares one pass over the robot.
        point: A point of the frame, or the same point of each, to take in place of its origin.
        reference: `"local_world_aligned"` for that point's velocity in the world's axes, `"local"` for the same in the
            frame's axes, or `"world"` for the spatial velocity about the world's origin, whatever the `point`.
    """
    check_reference(reference)
    posture = posture_at(robot, q)

    def of(frame: str) -> Jacobian:
        segment, pose = located(robot, posture, frame, point)
        columns = point_columns(robot._tree, posture, segment, pose.position)
        return folded(robot, _in_reference(columns, posture.origin, pose, reference)).T

    return for_frames(of, frame, (6, robot.nv), q.dtype)


@jax.jit
def _column_rates(pose: Transform, junction: Junction, velocity: Motion, point: Vector, point_rate: Vector) -> Columns:
    """A joint's columns turn with its child, and the point slips past that child."""
    columns, carried = _columns(pose, junction.S, point), point_velocity(pose, velocity, point)
    turned = jnp.cross(carried[3:], columns.reshape(-1, 3)).reshape(-1, 6)
    return turned.at[:, :3].add(jnp.cross(columns[:, 3:], point_rate - carried[:3]))


@public
def frame_jacobian_dot(
    robot: Robot,
    q: Q,
    v: V,
    frame: Frames,
    *,
    point: Vector | None = None,
    reference: Reference = "local_world_aligned",
) -> Jacobian:
    """The rate of change of `frame_jacobian` at the velocity `v`."""
    check_reference(reference)
    tree, posture = robot._tree, posture_at(robot, q)
    origin, junctions, poses = posture
    own = velocities(tree, junctions, v)

    def of(frame: str) -> Jacobian:
        segment, pose = located(robot, posture, frame, point)
        place = pose.position
        columns = point_columns(tree, posture, segment, place)
        linear, angular = jnp.split(point_velocity(poses[segment], own[segment], place), 2)
        rates = _assembled(tree, segment, q, lambda i: _column_rates(poses[i], junctions[i], own[i], place, linear))
        if reference == "local":  # The frame's axes turn.
            rates -= jnp.cross(angular, columns.reshape(-1, 3)).reshape(-1, 6)
        if reference == "world":  # The point's lever about the world's origin grows.
            rates = rates.at[:, :3].add(jnp.cross(linear, columns[:, 3:]))
        return folded(robot, _in_reference(rates, origin, pose, reference)).T

    return for_frames(of, frame, (6, robot.nv), q.dtype)
