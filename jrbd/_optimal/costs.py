"""Costs with the derivatives that DDP and SQP solvers need."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import as_array, usual_promotion
from jrbd._boundary import public
from jrbd._dynamics.centroidal import ccrba, com, momentum_gradient
from jrbd._errors import Error
from jrbd._kinematics.junctions import posture_at
from jrbd._kinematics.targets import Target, error_and_jacobian
from jrbd._model.configuration import Scalar
from jrbd._model.robot import Robot
from jrbd._simulation.stepping import U, X, split_state, state_difference, state_integrate
from jrbd.spatial._algebra import Force, symmetric
from jrbd.spatial._rotations import Vector

# A barrier turns from a logarithm to a parabola this close to its limit, as a share of half the range.
_RELAXED_BELOW = 0.01


class Cost(NamedTuple):
    """A cost, its gradient and its Gauss-Newton Hessian. Costs add, subtract and scale as numbers do."""

    value: Scalar
    gradient: Float[Array, "n"]
    hessian: Float[Array, "n n"]

    __array_ufunc__ = None  # NumPy then leaves `number * cost` to `__rmul__`.

    @usual_promotion()
    def __add__(self, other: Any) -> "Cost":  # pyright: ignore[reportIncompatibleMethodOverride]
        if not isinstance(other, Cost):
            value = jnp.add(self.value, other if isinstance(other, int | float) else as_array("a cost's term", other))
            return Cost(value, *(jnp.broadcast_to(x, value.shape + x.shape[-k:]) for k, x in enumerate(self[1:], 1)))
        if self.gradient.shape[-1] != other.gradient.shape[-1]:
            sizes = f"{self.gradient.shape[-1]} and {other.gradient.shape[-1]}"
            raise Error(f"These costs have gradients of sizes {sizes}. A state's cost and an input's cannot be added.")
        return Cost(*map(operator.add, self, other))

    @usual_promotion()
    def __mul__(self, factor: Any) -> "Cost":  # pyright: ignore[reportIncompatibleMethodOverride]
        if isinstance(factor, Cost):
            raise Error("A cost can be multiplied by a number, but not by a cost.")
        if not isinstance(factor, int | float):  # Python's numbers keep the cost's precision.
            factor = jnp.asarray(as_array("a cost's factor", factor))
            return Cost(self.value * factor, self.gradient * factor[..., None], self.hessian * factor[..., None, None])
        return Cost(*(x * factor for x in self))

    def __radd__(self, other: Any) -> "Cost":
        return self + other

    def __rmul__(self, factor: Any) -> "Cost":  # pyright: ignore[reportIncompatibleMethodOverride]
        return self * factor

    def __neg__(self) -> "Cost":
        return self * -1

    def __sub__(self, other: Any) -> "Cost":
        return self + -other

    def __rsub__(self, other: Any) -> "Cost":
        return -self + other

    def __truediv__(self, divisor: Any) -> "Cost":
        return self * (1 / (divisor if isinstance(divisor, int | float) else as_array("a cost's divisor", divisor)))

    def sum(self, axis: int | None = None) -> "Cost":
        """The sum over one batch axis, or over all."""
        rank = np.ndim(self.value)
        if axis is not None and not -rank <= axis < rank:
            raise Error(f"`axis` is {axis}, but the cost has {rank} batch axes.")
        return Cost(*(x.sum(tuple(range(rank)) if axis is None else axis % rank) for x in self))


def _chained(value: Scalar, slopes: Array, curvatures: Array, jacobian: Array, width: int) -> Cost:
    """A cost from its derivatives in some residuals, whose Jacobian is padded with zeros to `width`."""
    jacobian = jnp.pad(jacobian, [(0, 0), (0, width - jacobian.shape[1])])
    return Cost(value, slopes @ jacobian, symmetric(jacobian.T @ (curvatures[..., None] * jacobian)))


def _least_squares(residual: Array, jacobian: Array, weights: Array, width: int) -> Cost:
    return _chained((weights * residual) @ residual / 2, weights * residual, weights, jacobian, width)


def _state_jacobian(robot: Robot, f: Any, x: X) -> Array:
    return jax.jacfwd(lambda dx: f(state_integrate(robot, x, dx)))(jnp.zeros(2 * robot.nv, x.dtype))


@public
def quadratic_state_cost(robot: Robot, x: X, x_des: X, weights: Float[Array, "#ndx"]) -> Cost:
    """Half the weighted square of `state_difference(robot, x_des, x)`.

    Here and in the other costs, `weights` is one number or one for each residual, and derivatives are in the
    tangent that `state_integrate` uses.
    """
    jacobian = _state_jacobian(robot, lambda x: state_difference(robot, x_des, x), x)
    return _least_squares(state_difference(robot, x_des, x), jacobian, weights, 2 * robot.nv)


@public
def quadratic_input_cost(u: U, u_des: Float[Array, "#nu"], weights: Float[Array, "#nu"]) -> Cost:
    """Half the weighted square of `u - u_des`, with derivatives in `u`."""
    return _least_squares(u - u_des, jnp.eye(len(u), dtype=u.dtype), weights, len(u))


@public
def frame_cost(robot: Robot, x: X, target: Target, weights: Float[Array, "#6"]) -> Cost:
    """Half the weighted square of `pose_error`, times the target's own weight."""
    error, jacobian = error_and_jacobian(robot, posture_at(robot, x[: robot.nq]), target)
    return _least_squares(error, jacobian, weights * target.weight, 2 * robot.nv)


@public
def com_cost(robot: Robot, x: X, position: Vector, weights: Float[Array, "#3"]) -> Cost:
    """Half the weighted square of the centre of mass less `position`."""
    center, jacobian = com(robot, x[: robot.nq])
    return _least_squares(center - position, jacobian, weights, 2 * robot.nv)


@public
def momentum_cost(robot: Robot, x: X, momentum: Force, weights: Float[Array, "#6"]) -> Cost:
    """Half the weighted square of the centroidal momentum less `momentum`."""
    q, v = split_state(robot, x)
    matrix, actual = ccrba(robot, q, v)
    jacobian = jnp.hstack([momentum_gradient(robot, q, v), matrix])
    return _least_squares(actual - momentum, jacobian, weights, 2 * robot.nv)


def _barrier(values: Array, jacobian: Array, lower: np.ndarray, upper: np.ndarray, mu: Scalar) -> Cost:
    """The relaxed logarithmic barrier of Feller and Ebenbauer (2017), on each finite limit."""
    scale = np.where(np.isfinite(upper - lower) & (upper > lower), (upper - lower) / 2, 1)
    limits = np.stack([lower, upper])
    side, index = np.isfinite(limits).nonzero()
    rate = ((1 - 2 * side) / scale[index]).astype(values.dtype)
    margin = (values[index] - limits[side, index].astype(values.dtype)) * rate
    inside = jnp.where(margin > _RELAXED_BELOW, margin, _RELAXED_BELOW)
    beyond = (margin - inside) * (1 / _RELAXED_BELOW)
    derivatives = (beyond - 1) * (rate / inside), (rate / inside) ** 2
    slopes, curvatures = (mu * jnp.zeros_like(values).at[index].add(x) for x in derivatives)
    return _chained(
        mu * (beyond**2 / 2 - beyond - jnp.log(inside)).sum(), slopes, curvatures, jacobian, jacobian.shape[1]
    )


@public
def joint_limit_cost(robot: Robot, x: X, mu: Scalar) -> Cost:
    """`mu` times a barrier on each finite position limit and velocity limit.

    With `z` the distance to a limit as a share of half the range, a barrier is `-log(z)` down to `z = 0.01`, and a
    parabola from there, so that it stays finite outside. It is zero in the middle of the range.
    """
    lower, upper = np.r_[robot.lower, -robot.velocity_limit], np.r_[robot.upper, robot.velocity_limit]
    return _barrier(x, _state_jacobian(robot, lambda x: x, x), lower, upper, mu)


@public
def input_limit_cost(robot: Robot, u: U, mu: Scalar) -> Cost:
    """`mu` times the barriers of `joint_limit_cost` on `robot.input_limit`, with derivatives in `u`."""
    return _barrier(u, jnp.eye(robot.nu, dtype=u.dtype), -robot.input_limit, robot.input_limit, mu)
