"""Signed distances between a robot's shapes, and from them to obstacles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._boundary import public
from jrbd._collision.groups import Group, all_groups, obstacle_groups, own_groups
from jrbd._collision.obstacles import AnyObstacles, are_valid, listed
from jrbd._collision.search import least, nearest_pair, pair_at
from jrbd._kinematics.junctions import Posture, posture_at
from jrbd._model.configuration import Q, Scalar
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD


class Distances(NamedTuple):
    """In m. Where two shapes overlap, their distance is minus the least shift that parts them."""

    pairs: Float[Array, "pairs"]
    """For each of `robot.collision_pairs`."""
    obstacles: Float[Array, "shapes"]
    """From each of `robot.shapes` to its nearest obstacle. Infinite with none, and for a shape fixed to the world."""


@public
def distances(robot: Robot, q: Q, obstacles: AnyObstacles = None) -> Distances:
    """The exact signed distance of each collision pair, and of each shape from its nearest obstacle.

    Args:
        obstacles: One `Obstacles`, or a list of them.

    Raises:
        Error: Two shapes are of kinds that have no exact distance. `with_spheres` mends that.
    """
    posture = posture_at(robot, q)
    to_obstacles = jnp.full(len(robot.shapes), np.inf, q.dtype)
    for group in obstacle_groups(robot, posture, obstacles):
        members = group.first.members
        to_obstacles = to_obstacles.at[members].set(jnp.minimum(to_obstacles[members], _to_nearest(group)))
    if listed(obstacles):
        is_fixed = robot._tree.shape_bodies == WORLD
        to_obstacles = jnp.where(is_fixed | are_valid(obstacles), to_obstacles, np.nan)
    return Distances(_in_order(robot, list(own_groups(robot, posture)), q), to_obstacles)


def _to_nearest(group: Group) -> Float[Array, "first"]:
    """The distance from each first shape to the nearest second."""
    constant, infinity = group.constant(), jnp.array(np.inf, group.first.positions.dtype)
    firsts, seconds = (np.arange(len(solids.members), dtype=np.int32) for solids in (group.first, group.second))

    def to_nearest(i: Array) -> Scalar:
        nearest = least(lambda j: constant.separation(i, j).distance, seconds, infinity)
        return group.separation(i, nearest.place).distance

    return jax.lax.map(to_nearest, firsts)


def _in_order(robot: Robot, groups: list[Group], like: Array) -> Float[Array, "pairs"]:
    """The distances of these groups in the order of `robot.collision_pairs`, and infinity for the other pairs."""
    as_number = np.array([len(robot.shapes), 1])
    numbers = robot.collision_pairs @ as_number
    result = jnp.full(len(numbers), np.inf, like.dtype)
    for group in groups:
        places = np.searchsorted(numbers, np.sort(group.members(), 1) @ as_number)
        result = result.at[places].set(group.distances())
    return result


@public
def clearance(robot: Robot, q: Q, obstacles: AnyObstacles = None) -> Scalar:
    """The least of all `distances`, in m: negative if anything overlaps. It is faster, as it skips what is far."""
    posture = posture_at(robot, q)
    nearest = jnp.array(np.inf, q.dtype)
    for group in all_groups(robot, posture, obstacles):
        place = nearest_pair(robot, group, nearest).place
        nearest = jnp.minimum(nearest, group.separation(*pair_at(group, place)).distance)
    return jnp.where(_is_finite(posture) & are_valid(obstacles), nearest, np.nan)


def _is_finite(posture: Posture) -> Bool[Array, ""]:
    """A search passes over a pair whose distance is NaN, which must not count as clear."""
    return jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves((posture.origin, posture.poses))))


@public
def exact_pair_distances(robot: Robot, q: Q) -> Float[Array, "pairs"]:
    """The `pairs` of `distances`, with infinity for those that have no exact distance or need a mesh."""
    return _in_order(robot, list(own_groups(robot, posture_at(robot, q), lenient=True)), q)


@public
def least_exact_distances(robot: Robot, q: Q, obstacles: AnyObstacles) -> Float[Array, "members"]:
    """For each shape and then each obstacle, the least of its distances that are exact and need no mesh."""
    count = len(robot.shapes) + sum(len(each.positions) for each in listed(obstacles))
    result = jnp.full(count, np.inf, q.dtype)
    for group in all_groups(robot, posture_at(robot, q), obstacles, lenient=True):
        result = result.at[group.members()].min(group.distances()[:, None])
    return result
