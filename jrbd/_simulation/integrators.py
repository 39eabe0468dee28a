"""One step of a robot in time, at constant torque, and its Jacobians."""

import numpy as np

from jrbd._boundary import public
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.constraint import Constraints
from jrbd._model.conversion import State
from jrbd._model.robot import Robot
from jrbd._simulation.implicit import Implicit
from jrbd._simulation.mechanism import Mechanism
from jrbd._simulation.methods import Linearized, Method, StepGradient, advance, advance_gradient
from jrbd._simulation.stability import instability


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
