"""How joint velocities change the distance of a pair."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._collision.groups import Group, Index, row
from jrbd._collision.search import pair_at
from jrbd._geometry.pairs import Separation
from jrbd._kinematics.jacobians import Columns, point_columns
from jrbd._kinematics.junctions import Posture
from jrbd._model.configuration import Scalar, V, folded
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Force


def movable(robot: Robot, groups: list[Group], dofs: np.ndarray) -> list[Group]:
    """The groups, less the pairs whose distance these degrees of freedom cannot change."""
    tree, kept = robot._tree, []
    moved_by = tree.moved_by[:, np.isin(tree.v_expansion.source, dofs)]
    is_movable = (moved_by[:, None] != moved_by).any(-1)
    for first, second, pairs in groups:
        chosen = is_movable[first.segments[pairs[:, 0]], second.segments[pairs[:, 1]]]
        if chosen.any():
            kept.append(Group(first, second, pairs[chosen]))
    return kept


def origin_columns(robot: Robot, posture: Posture) -> Columns:
    """The spatial velocity, about the posture's origin, that each dof gives to all that it moves."""
    return point_columns(robot._tree, posture, None, jnp.zeros_like(posture.origin))


def unit_wrench(found: Separation) -> Force:
    """Its product with the second shape's spatial velocity, less the first's, is the rate of their distance."""
    return jnp.concatenate([found.normal, jnp.cross(found.point, found.normal)])


def distance_and_gradient(robot: Robot, columns: Columns, group: Group, place: Index) -> tuple[Scalar, V]:
    """The distance of one pair, and its derivative along `integrate`."""
    i, j = pair_at(group, place)
    found, moved_by = group.separation(i, j), robot._tree.moved_by.astype(columns.dtype)
    shares: Float[Array, "nv_all"] = row(moved_by[group.second.segments], j) - row(moved_by[group.first.segments], i)
    return found.distance, folded(robot, shares * (columns @ unit_wrench(found)))
