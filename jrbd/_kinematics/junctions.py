"""The first pass of every algorithm: each segment of the tree, placed in its parent at one configuration."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._model.configuration import Q, V, expanded
from jrbd._model.joints import JointType
from jrbd._model.robot import Geometry, Robot
from jrbd._model.tree import WORLD, Tree
from jrbd.spatial._algebra import Motion
from jrbd.spatial._rotations import Matrix, Vector, is_near_rotation, unit
from jrbd.spatial._transform import Transform, TurningAxes, turning_axis

T = TypeVar("T")


class Junction(NamedTuple):
    """How a segment is joined to its parent, at one configuration."""

    X: Transform
    """The segment's frame in its parent's."""
    S: Float[Array, "joint_nv 6"]
    """Its joint's motion subspace, in its own axes."""


def _orthonormal(R: Matrix) -> Matrix:
    """Two Newton-Schulz steps towards the nearest rotation, which make an error of 1e-3 one of 1e-12.

    What is near no rotation becomes NaN: it was traced, or it would have been refused.
    """
    R = jnp.where(is_near_rotation(R), R, jnp.nan)
    for _ in range(2):
        R = 1.5 * R - 0.5 * R @ (R.T @ R)
    return R


def geometry_of(robot: Robot, dtype: Any) -> Geometry:
    """The geometry as NumPy constants or, where it is leaves, with unit axes and orthonormal rotations."""
    if robot._geometry is None:
        return Geometry(*(np.asarray(x, dtype) for x in robot.geometry))  # pyright: ignore[reportArgumentType]
    return robot._geometry._replace(
        joint_axes=jax.vmap(unit)(robot._geometry.joint_axes),
        joint_rotations=jax.vmap(_orthonormal)(robot._geometry.joint_rotations),
        frame_rotations=jax.vmap(_orthonormal)(robot._geometry.frame_rotations),
    )


@jax.jit(static_argnums=0)
def _junction(joint: JointType, q: Array, position: Vector, rotation: Matrix, axis: Vector, anchor: Vector) -> Junction:
    motion, S = joint.anchored(q, axis, anchor)
    return Junction(Transform(position + rotation @ motion.position, (rotation, *motion.rotations)), S)


def _parts(x: Array, sizes: Sequence[int]) -> Sequence[Array]:
    return jax.lax.split(x, sizes) if sizes else []


def joint_positions(tree: Tree, q: Q) -> Sequence[Array]:
    """The coordinates of each segment, followers included."""
    return _parts(expanded(tree.q_expansion, q, is_position=True), [s.type.nq for s in tree.segments])


def joint_rates(tree: Tree, v: V) -> Sequence[Array]:
    """The velocities or accelerations of each segment, followers included."""
    return _parts(expanded(tree.v_expansion, v), [s.type.nv for s in tree.segments])


def junctions_at(robot: Robot, q: Q) -> list[Junction]:
    tree, geometry, junctions = robot._tree, geometry_of(robot, q.dtype), []
    nowhere = np.zeros(3, q.dtype), np.eye(3, dtype=q.dtype)
    for segment, coordinates in zip(tree.segments, joint_positions(tree, q)):
        j, joint = segment.joint, tree.joints[segment.joint]
        placement = (geometry.joint_positions[j], geometry.joint_rotations[j]) if segment.is_first else nowhere
        coordinates = coordinates - joint.reference if joint.reference else coordinates
        junctions.append(
            _junction(segment.type, coordinates, *placement, geometry.joint_axes[j], np.array(joint.anchor, q.dtype))
        )
    return junctions


def turning_axes(robot: Robot) -> list[TurningAxes | None]:
    """Those of each junction's transform, at any configuration. None is known where the geometry is leaves."""
    if robot._geometry is not None:
        return [None] * len(robot._tree.segments)
    geometry, axes = geometry_of(robot, np.float64), []
    for segment in robot._tree.segments:
        placement = geometry.joint_rotations[segment.joint] if segment.is_first else np.eye(3)
        generic = np.linspace(0.3, 0.7, segment.type.nq)  # No entry of a rotation vanishes here by chance.
        motion = segment.type.transform(generic, geometry.joint_axes[segment.joint])  # pyright: ignore[reportArgumentType]
        axes.append(tuple(turning_axis(np.asarray(R)) for R in (placement, *motion.rotations)))
    return axes


def outwards(tree: Tree, step: Callable[..., T], root: T, *per_segment: Sequence[Any]) -> list[T]:
    """`step(parent's value, *segment's arguments)` for each segment, and last `root`, so that `WORLD` indexes it."""
    values = [root] * (len(tree.segments) + 1)
    for i, segment in enumerate(tree.segments):
        values[i] = step(values[segment.parent], *(x[i] for x in per_segment))
    return values


def inwards(
    tree: Tree, step: Callable[..., tuple[Any, T]], zero: Any, *per_segment: Sequence[Any]
) -> tuple[Any, list[T]]:
    """From the leaves, `step(sum of what children pass up, *segment's arguments)` gives what to pass, and a result.

    Returns the sum that reaches the world, and the results.
    """
    sums, results = {}, []
    for i, segment in reversed(list(enumerate(tree.segments))):
        passed, result = step(sums.pop(i, zero), *(x[i] for x in per_segment))
        sums[segment.parent] = jax.tree.map(jnp.add, sums[segment.parent], passed) if segment.parent in sums else passed
        results.append(result)
    return sums.get(WORLD, zero), results[::-1]


def on_segments(tree: Tree, rows: Float[Array, "nb n"]) -> list[Array]:
    """Each body's row at the segment that carries it, and zeros at the others."""
    bodies, zero = jnp.unstack(rows), np.zeros(rows.shape[1:], rows.dtype)
    return [zero if s.body is None else bodies[s.body] for s in tree.segments]  # pyright: ignore[reportReturnType]


def on_bodies(tree: Tree, values: Sequence[Array], like: Array) -> Float[Array, "nb n"]:
    """The values of the segments that carry bodies, stacked. `like` has the result's shape."""
    return jnp.stack([x for x, s in zip(values, tree.segments) if s.body is not None]) if len(like) else like


@jax.jit
def _velocity(parent: Motion, junction: Junction, rates: Array) -> Motion:
    return junction.X.motion_to_child(parent) + rates @ junction.S


def velocities(tree: Tree, junctions: Sequence[Junction], v: V) -> list[Motion]:
    """Each segment's spatial velocity in its own axes, then the world's."""
    return outwards(tree, _velocity, jnp.zeros(6, v.dtype), junctions, joint_rates(tree, v))


def identity(dtype: Any) -> Transform:
    return Transform(jnp.zeros(3, dtype), (jnp.eye(3, dtype=dtype),))


def base_pose(robot: Robot, dtype: Any) -> Transform:
    if robot._base is None:
        return identity(dtype)
    return Transform(robot._base.position, (_orthonormal(robot._base.rotation),))


class Posture(NamedTuple):
    """A robot at one configuration, in the world's axes but about an `origin` at its first joint.

    Differences of positions then stay accurate, in float32 too, however far the robot is from the world's origin.
    """

    origin: Vector
    junctions: list[Junction]
    poses: list[Transform]
    """Of each segment, then of the base."""


def posture_at(robot: Robot, q: Q) -> Posture:
    tree, junctions, base = robot._tree, junctions_at(robot, q), base_pose(robot, q.dtype)
    first = junctions[0].X.position if junctions else jnp.zeros(3, q.dtype)
    shift = base.to_parent(first)
    for i in (i for i, segment in enumerate(tree.segments) if segment.parent == WORLD):
        X, S = junctions[i]
        junctions[i] = Junction(Transform(base.to_parent(X.position - first), base.rotations + X.rotations), S)
    poses = outwards(tree, Transform.compose, identity(q.dtype), [junction.X for junction in junctions])
    return Posture(base.position + shift, junctions, [*poses[:-1], Transform(-shift, base.rotations)])
