"""One step of a robot in time, at constant torque, and its Jacobians."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._dynamics.rnea import Wrenches
from jrbd._linalg.implicit import sparse_jvp
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.constraint import Constraints
from jrbd._model.conversion import State
from jrbd._model.robot import Robot
from jrbd._simulation.implicit import Implicit
from jrbd._simulation.mechanism import Mechanism
from jrbd._simulation.methods import Linearized, Method, StepGradient, X, advance, advance_gradient
from jrbd._simulation.stability import instability


def input_torques(robot: Robot, u: Float[Array, "nu"]) -> V:
    """`u` at the actuated joints, and zero at the others."""
    return jnp.dot(np.eye(robot.nv, dtype=u.dtype)[:, robot.actuated_indices], u)


def _stepped(mechanism: Mechanism, dt: Scalar, method: Method) -> Mechanism | Implicit:
    """The dynamics that a method steps."""
    return Implicit(mechanism, dt) if mechanism.passive and method == "semi_implicit_euler" else mechanism


@public(check=instability)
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
    constraints: Constraints | None = None,
) -> State:
    """The state `dt` seconds later, under constant torques.

    Args:
        f_ext: The external force and torque on each body, constant in its axes.
        passive: Whether `passive_torque` acts. Semi-implicit Euler then takes damping and dry friction at the step's
            end, which is stable however strong they are. Where a method is not, it gives a `StabilityWarning`.
        method: `"euler"`, `"semi_implicit_euler"` and `"constant_acceleration"` are of order 1, `"midpoint"` and
            `"trapezoidal"` (Heun's) of order 2, and `"rk4"` of order 4, on rotations too.
        constraints: Rigid contacts and loops, which hold as in `constrained_dynamics`. Only their gains undo drift.
    """
    dynamics = _stepped(Mechanism(robot, tau, f_ext, passive, constraints), dt, method)
    return advance(robot, dynamics.acceleration, q, v, dt, method)


@public
def _step_and_acceleration(
    robot: Robot,
    x: X,
    u: Float[Array, "nu"],
    dt: Scalar,
    f_ext: Wrenches | None,
    constraints: Constraints | None,
    known: V | None,
    passive: bool,
    method: Method,
) -> tuple[X, V]:
    q, v = jnp.split(x, [robot.nq])
    mechanism = Mechanism(robot, input_torques(robot, u), f_ext, passive, constraints, known)
    a = _stepped(mechanism, dt, method).acceleration(q, v)
    return jnp.concatenate(advance(robot, lambda *_: a, q, v, dt, method)), a


_Arguments = tuple[Robot, X, Array, Scalar, Wrenches | None, Constraints | None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def remembered_step(passive: bool, method: Method, arguments: _Arguments) -> X:
    """`plant_step` by a method of one stage. Reverse mode keeps its acceleration, and solves nothing again."""
    return _step_and_acceleration(*arguments, None, passive, method)[0]


def _step_tangent(passive: bool, method: Method, primals: tuple[_Arguments], tangents: Any) -> tuple[X, X]:
    x, a = _step_and_acceleration(*primals[0], None, passive, method)
    known = jax.lax.stop_gradient(a)
    change, _ = sparse_jvp(
        lambda given: _step_and_acceleration(*given, known, passive, method), primals[0], tangents[0]
    )
    return x, change


remembered_step.defjvp(_step_tangent, symbolic_zeros=True)


def step_jacobian(mechanism: Mechanism, q: Q, v: V, dt: Scalar, method: Method, driven: np.ndarray) -> StepGradient:
    """The Jacobians of `integrator`, with the entries `driven` of `tau` as the inputs."""
    dynamics = _stepped(mechanism, dt, method)

    def linearized(q: Q, v: V) -> Linearized:
        whole = dynamics.linearized(q, v)
        return whole._replace(du=whole.du[:, driven])

    return advance_gradient(mechanism.robot, linearized, q, v, len(driven), dt, method)


@public(check=instability)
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
    constraints: Constraints | None = None,
) -> StepGradient:
    """The Jacobians of `integrator` in the state and in `tau`. A state's tangent is that of `q`, then `v`."""
    return step_jacobian(Mechanism(robot, tau, f_ext, passive, constraints), q, v, dt, method, np.arange(robot.nv))
