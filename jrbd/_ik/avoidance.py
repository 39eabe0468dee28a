"""What keeping a clearance adds to the search for a configuration: a row for the nearest pair of each group."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._collision.groups import all_groups
from jrbd._collision.obstacles import AnyObstacles
from jrbd._collision.rates import distance_and_gradient, movable, origin_columns
from jrbd._collision.search import nearest_pair
from jrbd._kinematics.junctions import Posture
from jrbd._model.configuration import Scalar
from jrbd._model.robot import Robot


class Shortfalls(NamedTuple):
    """Both are zero for a group that keeps the distance."""

    values: Float[Array, "groups"]
    """The nearest pair's distance, less the one to keep."""
    jacobian: Float[Array, "groups dofs"]


def shortfalls(
    robot: Robot, posture: Posture, obstacles: AnyObstacles, distance: Scalar, dofs: np.ndarray, is_wanted: Array
) -> Shortfalls:
    """How far each group of the pairs that these dofs can move falls short of `distance`; zeros unless wanted."""
    groups, dtype = movable(robot, all_groups(robot, posture, obstacles), dofs), distance.dtype
    zeros = Shortfalls(jnp.zeros(len(groups), dtype), jnp.zeros((len(groups), len(dofs)), dtype))

    def measured() -> Shortfalls:
        columns, (values, jacobian) = origin_columns(robot, posture), zeros
        for k, group in enumerate(groups):
            place = nearest_pair(robot, group, distance).place
            nearest, gradient = distance_and_gradient(robot, columns, group, place)
            values = values.at[k].set(jnp.where(nearest < distance, nearest - distance, 0))
            jacobian = jacobian.at[k].set(jnp.where(nearest < distance, gradient[dofs], 0))
        return Shortfalls(values, jacobian)

    return jax.lax.cond(is_wanted, measured, lambda: zeros)


def margin(position_tolerance: Scalar) -> Scalar:
    """How far beyond the clearance the search aims, so that it gets there in a few steps, not in the limit."""
    return position_tolerance + 32 * jnp.finfo(position_tolerance.dtype).eps
