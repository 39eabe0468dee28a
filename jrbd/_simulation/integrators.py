"""One step in time at constant torque, and its Jacobians."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._dynamics.equations import forward_dynamics
from jrbd._dynamics.first_order import forward_dynamics_gradient
from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error, unknown_name
from jrbd._model.configuration import Q, Scalar, V, integrate, per_joint, runs
from jrbd._model.conversion import State
from jrbd._model.joints import JointType
from jrbd._model.robot import Robot

Method = Literal["euler", "semi_implicit_euler", "constant_acceleration", "midpoint", "trapezoidal", "rk4"]

_SINGLE_STAGE = {"euler": 0.0, "semi_implicit_euler": 1.0, "constant_acceleration": 0.5}
"""How much of the step's change in velocity moves `q`."""
_RUNGE_KUTTA = {
    "midpoint": ((0, 1 / 2), (0, 1)),
    "trapezoidal": ((0, 1), (1 / 2, 1 / 2)),
    "rk4": ((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}
"""How far along the slope of the stage before it each stage lies, and each stage's weight."""


class StepGradient(NamedTuple):
    """The next state's tangent is `A` times this state's, plus `B` times the change in the input."""

    A: Float[Array, "ndx ndx"]
    B: Float[Array, "ndx inputs"]


def _stepped_robot(robot: Robot, dt: Scalar, method: Method, passive: bool) -> Robot:
    """The robot whose accelerations a step uses. Implicit damping adds `dt` times itself to the mass matrix."""
    if method not in get_args(Method):
        raise Error(unknown_name("method", method, get_args(Method)))
    if passive and method == "semi_implicit_euler":
        return dataclasses.replace(robot, armature=robot.armature + dt * robot.damping)
    return robot


def _displacement_rate(robot: Robot, d: V, v: V) -> V:
    """How fast `d` changes when `integrate(q, d)` moves at `v`, to the order that RK4 needs (Munthe-Kaas, 1998)."""
    once = per_joint(robot, lambda joint, _, j: joint.bracket(d[j], v[j]))
    return v + once / 2 + per_joint(robot, lambda joint, _, j: joint.bracket(d[j], once[j])) * (1 / 12)


def _increments(
    acceleration: Callable[[Any, Array], Array],
    rate: Callable[[Array, Array], Array],
    v: Array,
    dt: Scalar,
    method: str,
) -> tuple[Array, Array]:
    """A step's displacement, and its change in velocity. `acceleration` takes a displacement, if any, and `v`."""
    if method in _SINGLE_STAGE:
        change = dt * acceleration(None, v)
        return dt * (v + _SINGLE_STAGE[method] * change), change

    def stage(carry: Any, coefficients: Any) -> tuple[Any, None]:
        (slope, total), (reach, weight) = carry, coefficients
        d, change = reach * dt * slope
        slope = jnp.stack([rate(d, v + change), acceleration(d, v + change)])
        return (slope, total + weight * slope), None

    zero = jnp.zeros((2, *v.shape), v.dtype)
    d, change = dt * jax.lax.scan(stage, (zero, zero), tuple(np.array(_RUNGE_KUTTA[method], v.dtype)))[0][1]
    return d, change


@public
def integrator(
    robot: Robot,
    q: Q,
    v: V,
    tau: V,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = False,
    method: Method = "semi_implicit_euler",
) -> State:
    """The state `dt` seconds later, under constant torques.

    Args:
        f_ext: The external force and torque on each body, constant in its axes.
        passive: Whether `passive_torque` acts. Semi-implicit Euler then treats damping implicitly, as MuJoCo does.
        method: `"euler"`, `"semi_implicit_euler"` and `"constant_acceleration"` are of order 1, `"midpoint"` and
            `"trapezoidal"` (Heun's) of order 2, and `"rk4"` of order 4, on rotations too.
    """
    robot = _stepped_robot(robot, dt, method, passive)

    def acceleration(d: V | None, v: V) -> V:
        return forward_dynamics(robot, q if d is None else integrate(robot, q, d), v, tau, f_ext=f_ext, passive=passive)

    d, change = _increments(acceleration, functools.partial(_displacement_rate, robot), v, dt, method)
    return State(integrate(robot, q, d), v + change)


def step_jacobian(
    robot: Robot, q: Q, v: V, tau: V, dt: Scalar, inputs: np.ndarray, *, method: Method, **options: Any
) -> StepGradient:
    """The chain rule through a step, in which each vector carries its Jacobian as further columns.

    `inputs` takes the inputs to `tau`.
    """
    robot, n, width = _stepped_robot(robot, dt, method, options["passive"]), robot.nv, 2 * robot.nv + inputs.shape[1]
    in_q, in_v = (jnp.eye(n, width, k * n, dtype=q.dtype) for k in range(2))

    def moved(d: Array) -> Array:
        """The Jacobian of `integrate(q, d)`, in its own tangent."""
        return jnp.concatenate([in_q[:0], *(_moved(joint, d[j], in_q[j]) for joint, _, j in runs(types))])

    def acceleration(d: Array | None, v: Array) -> Array:
        state = q if d is None else integrate(robot, q, d[:, 0]), v[:, 0], tau
        gradient = forward_dynamics_gradient(robot, *state, **options)
        in_state = jnp.hstack(gradient[:2]) @ jnp.vstack([in_q if d is None else moved(d), v[:, 1:]])
        jacobian = in_state.at[:, 2 * n :].add(gradient.dtau @ inputs)
        return jnp.column_stack([forward_dynamics(robot, *state, **options), jacobian])

    def rate(d: Array, v: Array) -> Array:
        f, values = functools.partial(_displacement_rate, robot), (d[:, 0], v[:, 0])
        return jnp.column_stack([f(*values), jnp.hstack(jax.jacfwd(f, (0, 1))(*values)) @ jnp.vstack([d, v])[:, 1:]])

    types = robot._tree.coordinate_types
    d, change = _increments(acceleration, rate, jnp.column_stack([v, in_v]), dt, method)
    return StepGradient(*jnp.split(jnp.vstack([moved(d), in_v + change[:, 1:]]), [2 * n], 1))


def _moved(joint: JointType, d: Array, in_q: Array) -> Array:
    along_q, along_d = joint.integration_jacobians(d[:, 0])
    return along_q @ in_q + along_d @ d[:, 1:]


@public
def integrator_gradient(
    robot: Robot,
    q: Q,
    v: V,
    tau: V,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = False,
    method: Method = "semi_implicit_euler",
) -> StepGradient:
    """The Jacobians of `integrator` in the state and in `tau`. A state's tangent is that of `q`, then `v`."""
    inputs = np.eye(robot.nv, dtype=q.dtype)
    return step_jacobian(robot, q, v, tau, dt, inputs, f_ext=f_ext, passive=passive, method=method)
