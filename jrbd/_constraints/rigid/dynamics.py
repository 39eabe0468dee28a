"""Accelerations and impacts under rigid constraints, and their adjoint."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jrbd._arrays import is_traced
from jrbd._boundary import public
from jrbd._constraints.rigid.system import PerConstraint, system_at
from jrbd._constraints.rigid.ties import ties_at
from jrbd._dynamics.equations import forward_dynamics, inverse_dynamics, without_passive
from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error
from jrbd._forces.passive import passive_torque
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.constraint import Constraint, Constraints, listed
from jrbd._model.robot import Robot


class ConstrainedDynamics(NamedTuple):
    a: V
    forces: PerConstraint
    """The force and torque of each constraint on its `frame`, at its point and in the world's axes."""


class ImpulseDynamics(NamedTuple):
    v: V
    impulses: PerConstraint
    """Laid out as `ConstrainedDynamics.forces`, in N s and N m s."""


class _Problem(NamedTuple):
    robot: Robot
    q: Q
    v: V
    tau: V
    constraints: tuple[Constraint, ...]
    f_ext: Wrenches | None
    wanted: PerConstraint
    """Relative accelerations, beyond those that the gains ask for."""


@public
def constrained_dynamics(
    robot: Robot, q: Q, v: V, tau: V, constraints: Constraints, *, f_ext: Wrenches | None = None, passive: bool = False
) -> ConstrainedDynamics:
    """The joint accelerations under the torques `tau` while the constraints hold, and the forces that hold them.

    Forces are zero where a constraint is inactive or leaves a direction free. Where constraints are redundant, they
    are those of least norm. Where constraints conflict, the accelerations meet them in the least-squares sense.

    Args:
        constraints: One `Constraint` or a list. The forces have a row for each.
        f_ext, passive: As in `forward_dynamics`.

    Raises:
        ModelError: A joint moves no mass, and no constraint either.
    """
    constraints = listed(constraints)
    zeros = jnp.zeros((len(constraints), 6), q.dtype)
    if not constraints:
        return ConstrainedDynamics(forward_dynamics(robot, q, v, tau, f_ext=f_ext, passive=passive), zeros)
    tau = tau + passive_torque(robot, q, v) if passive else tau
    return _solution(_Problem(without_passive(robot), q, v, tau, constraints, f_ext, zeros))


def _check_restitution(arguments: Mapping[str, Any]) -> None:
    value = arguments["restitution"]
    if not is_traced(value) and not (abs(np.asarray(value) - 0.5) <= 0.5).all():
        raise Error(f"`restitution` is {value}, expected a number from 0 to 1.")


@public(check=_check_restitution)
def impulse_dynamics(
    robot: Robot, q: Q, v: V, constraints: Constraints, *, restitution: Scalar | float = 0.0
) -> ImpulseDynamics:
    """The velocity just after the constraints take hold, and their impulses.

    The relative velocity of each becomes `-restitution` times what it was, in every direction that it holds. The gains
    play no part.
    """
    constraints = listed(constraints)
    if not constraints:
        return ImpulseDynamics(v, jnp.zeros((0, 6), q.dtype))
    approach = jnp.stack([tie.velocity(v) for tie in ties_at(robot, q, constraints)])
    change, impulses = _at_rest(robot, q, constraints, jnp.zeros_like(v), -(1 + restitution) * approach)
    return ImpulseDynamics(v + change, impulses)


def _at_rest(robot: Robot, q: Q, constraints: Constraints, tau: V, wanted: PerConstraint) -> ConstrainedDynamics:
    """The solution at rest, without gravity or gains, where it is linear in `tau` and `wanted`."""
    weightless = dataclasses.replace(robot, gravity=jnp.zeros_like(robot.gravity))
    slack = [constraint.replace(stiffness=0.0, damping=0.0) for constraint in listed(constraints)]
    return _kernel(weightless, q, jnp.zeros_like(tau), tau, slack, None, wanted)


@public
def _kernel(
    robot: Robot, q: Q, v: V, tau: V, constraints: Constraints, f_ext: Wrenches | None, wanted: PerConstraint
) -> ConstrainedDynamics:
    """As a kernel, the solution has a forward mode too, so its rule can be differentiated in turn."""
    return _solution(_Problem(without_passive(robot), q, v, tau, listed(constraints), f_ext, wanted))


@jax.custom_vjp
def _solution(problem: _Problem) -> ConstrainedDynamics:
    robot, q, v, tau, constraints, f_ext, wanted = problem
    ties = ties_at(robot, q, constraints)
    system = system_at(robot, q, ties)
    needed = [tie.masked(row) - tie.miss(v, jnp.zeros_like(v)) for tie, row in zip(ties, wanted)]
    a, forces = system.solve(tau - inverse_dynamics(robot, q, v, f_ext=f_ext), system.packed(needed))
    return ConstrainedDynamics(a, system.unpacked(forces))


def _forward(problem: _Problem) -> tuple[ConstrainedDynamics, tuple[_Problem, ConstrainedDynamics]]:
    solution = _kernel(*problem)
    return solution, (problem, solution)


def _backward(saved: tuple[_Problem, ConstrainedDynamics], cotangent: ConstrainedDynamics) -> tuple[_Problem]:
    """Three more solves with the same factors, then the equations' residuals in reverse.

    The solution is `x = K⁺ b`, for `K = [[M, -Jᵀ], [-J, 0]]`. While K's rank stays as it is (Golub and Pereyra, 1973),

        dx = K⁺ (db - dK x) + K⁺ K⁺ dK (b - K x) + (1 - K⁺ K) dK K⁺ x

    The second term is zero unless constraints conflict, and the third unless they are redundant.
    """
    problem, (a, forces) = saved
    place, no_torque = (problem.robot, problem.q, problem.constraints), jnp.zeros_like(a)
    weights = _at_rest(*place, cotangent.a, -cotangent.forces)
    weights_again = _at_rest(*place, no_torque, -weights.forces).a
    along_forces = _at_rest(*place, no_torque, forces).a
    ties = ties_at(*place)
    conflicts = [tie.miss(problem.v, a) - row for tie, row in zip(ties, problem.wanted)]
    idle_parts = [row + tie.velocity(weights.a) for tie, row in zip(ties, cotangent.forces)]

    def weighted_residuals(problem: _Problem) -> Scalar:
        robot, q, v, tau, constraints, f_ext, wanted = problem
        total = weights.a @ (tau - inverse_dynamics(robot, q, v, a, f_ext=f_ext))
        for k, tie in enumerate(ties_at(robot, q, constraints)):
            total += forces[k] @ tie.velocity(weights.a) + weights.forces[k] @ (tie.miss(v, a) - wanted[k])
            total += idle_parts[k] @ tie.velocity(along_forces) - conflicts[k] @ tie.velocity(weights_again)
        return total

    return (jax.grad(weighted_residuals)(problem),)


_solution.defvjp(_forward, _backward)
