"""The joints' damping, smoothed dry friction and springs, and their derivatives.

Springs depend on `q` alone, and the rest on each joint's own velocity alone. So the derivatives in `v` are diagonal,
and there are no mixed ones.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._model.configuration import Q, V, difference, tangent_jacobian
from jrbd._model.robot import Robot


def friction_share(robot: Robot, v: V) -> V:
    """How much of its dry friction each joint meets at this velocity, from -1 to 1."""
    return jnp.tanh(v * (1 / robot.friction_width))


def friction_slope(robot: Robot, v: V) -> V:
    """The derivative of `friction_share`."""
    return (1 - friction_share(robot, v) ** 2) * (1 / robot.friction_width)


@public
def passive_torque(robot: Robot, q: Q, v: V) -> V:
    """The torque of the joints' damping, smoothed dry friction and springs."""
    stretch = difference(robot, robot.spring_reference, q)
    return -robot.damping * v - robot.friction * friction_share(robot, v) - robot.stiffness * stretch


def _diagonal_slope(f: Callable[[V], V], v: V) -> V:
    return jax.jvp(f, (v,), (jnp.ones_like(v),))[1]


def passive_gradient(robot: Robot, q: Q, v: V) -> tuple[Float[Array, "nv nv"], V]:
    """The derivative of `passive_torque` in `q`, along `integrate`, and the diagonal of that in `v`."""
    in_q = tangent_jacobian(robot, lambda q: passive_torque(robot, q, v), q)
    in_v = _diagonal_slope(lambda v: passive_torque(robot, q, v), v)
    return in_q, in_v


def passive_hessian(robot: Robot, q: Q, v: V) -> tuple[Float[Array, "nv nv nv"], V]:
    """The derivative of each part of `passive_gradient` in the same argument again."""
    in_q = tangent_jacobian(robot, lambda q: passive_gradient(robot, q, v)[0], q)
    in_v = _diagonal_slope(lambda v: passive_gradient(robot, q, v)[1], v)
    return in_q, in_v
