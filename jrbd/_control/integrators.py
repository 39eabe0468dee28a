"""One step in time, at constant torque."""

import dataclasses
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jrbd._boundary import public
from jrbd._dynamics.equations import forward_dynamics
from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error, unknown_name
from jrbd._model.configuration import Q, Scalar, V, integrate, per_joint
from jrbd._model.conversion import State
from jrbd._model.robot import Robot

Method = Literal["euler", "semi_implicit_euler", "constant_acceleration", "midpoint", "trapezoidal", "rk4"]

SINGLE_STAGE = {"euler": 0.0, "semi_implicit_euler": 1.0, "constant_acceleration": 0.5}
"""How much of the step's change in velocity moves `q`."""
RUNGE_KUTTA = {
    "midpoint": ((0, 1 / 2), (0, 1)),
    "trapezoidal": ((0, 1), (1 / 2, 1 / 2)),
    "rk4": ((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}
"""How far along the slope of the stage before it each stage lies, and each stage's weight."""


def stepped_robot(robot: Robot, dt: Scalar, method: Method, passive: bool) -> Robot:
    """The robot whose accelerations a step uses. Implicit damping adds `dt` times itself to the mass matrix."""
    if method not in get_args(Method):
        raise Error(unknown_name("method", method, get_args(Method)))
    if passive and method == "semi_implicit_euler":
        return dataclasses.replace(robot, armature=robot.armature + dt * robot.damping)
    return robot


def displacement_rate(robot: Robot, d: V, v: V) -> V:
    """How fast `d` changes when `integrate(q, d)` moves at `v`, to the order that RK4 needs (Munthe-Kaas, 1998)."""
    once = per_joint(robot, lambda joint, _, j: joint.bracket(d[j], v[j]))
    return v + once / 2 + per_joint(robot, lambda joint, _, j: joint.bracket(d[j], once[j])) * (1 / 12)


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
    robot = stepped_robot(robot, dt, method, passive)
    if method in SINGLE_STAGE:
        change = dt * forward_dynamics(robot, q, v, tau, f_ext=f_ext, passive=passive)
        return State(integrate(robot, q, dt * (v + SINGLE_STAGE[method] * change)), v + change)

    def stage(carry: Any, coefficients: Any) -> tuple[Any, None]:
        (slope, total), (reach, weight) = carry, coefficients
        d, change = reach * dt * slope
        a = forward_dynamics(robot, integrate(robot, q, d), v + change, tau, f_ext=f_ext, passive=passive)
        slope = jnp.stack([displacement_rate(robot, d, v + change), a])
        return (slope, total + weight * slope), None

    zero = jnp.zeros((2, robot.nv), q.dtype)
    d, change = dt * jax.lax.scan(stage, (zero, zero), tuple(np.array(RUNGE_KUTTA[method], q.dtype)))[0][1]
    return State(integrate(robot, q, d), v + change)
