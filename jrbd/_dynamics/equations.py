"""The equations of motion, `M(q) a + b(q, v) = tau + passive torque + external forces`, solved either way."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jrbd._boundary import public
from jrbd._dynamics.aba import articulated_accelerations
from jrbd._dynamics.mass import require_regular, solve_mass
from jrbd._dynamics.rnea import Wrenches, torque_adjoint, torques
from jrbd._forces.passive import passive_torque
from jrbd._model.configuration import Q, V
from jrbd._model.robot import Robot


def without_passive(robot: Robot) -> Robot:
    """For a custom rule, which counts as reading every leaf that it is given. Each operand costs time."""
    unread = ("damping", "friction", "stiffness", "spring_reference")
    return dataclasses.replace(robot, **{name: jnp.zeros_like(getattr(robot, name)) for name in unread})


@public
def inverse_dynamics(
    robot: Robot, q: Q, v: V, a: V | None = None, *, f_ext: Wrenches | None = None, passive: bool = False
) -> V:
    """The joint torques that give the acceleration `a` (zero by default), by the recursive Newton-Euler algorithm.

    Args:
        f_ext: The external force and torque on each body, at its origin and in its axes.
        passive: Whether `passive_torque` acts as well, so that the result must make up for it.
    """
    tau = torques(without_passive(robot), q, v, jnp.zeros_like(v) if a is None else a, f_ext)
    return tau - passive_torque(robot, q, v) if passive else tau


@public
def generalized_gravity(robot: Robot, q: Q) -> V:
    """The joint torques that hold the robot still."""
    return inverse_dynamics(robot, q, jnp.zeros(robot.nv, q.dtype))


@public
def nonlinear_effects(robot: Robot, q: Q, v: V) -> V:
    """The joint torques of gravity and of the Coriolis and centrifugal forces."""
    return inverse_dynamics(robot, q, v)


@public
def forward_dynamics(robot: Robot, q: Q, v: V, tau: V, *, f_ext: Wrenches | None = None, passive: bool = False) -> V:
    """The joint accelerations under the torques `tau`, by the articulated-body algorithm.

    Args:
        f_ext: The external force and torque on each body, at its origin and in its axes.
        passive: Whether `passive_torque` acts as well.

    Raises:
        ModelError: A joint moves no mass, so its acceleration is not defined.
    """
    require_regular(robot)
    if passive:
        return forward_dynamics(robot, q, v, tau + passive_torque(robot, q, v), f_ext=f_ext)
    return _accelerations(without_passive(robot), q, v, tau, f_ext)


@jax.custom_vjp
def _accelerations(robot: Robot, q: Q, v: V, tau: V, f_ext: Wrenches | None) -> V:
    if robot._tree.has_followers:
        # A follower passes a constraint torque to its leader, which the articulated recursion cannot express.
        return solve_mass(robot, q, (tau - inverse_dynamics(robot, q, v, f_ext=f_ext))[None])[0]
    return articulated_accelerations(robot, q, v, tau, f_ext)


def _forward(robot: Robot, q: Q, v: V, tau: V, f_ext: Wrenches | None) -> tuple[V, Any]:
    a = forward_dynamics(robot, q, v, tau, f_ext=f_ext)
    return a, (robot, q, v, a, f_ext)


def _backward(saved: Any, cotangent: V) -> tuple[Any, ...]:
    """One more solve with the mass matrix, then inverse dynamics in reverse. A kernel factors the matrix once."""
    robot, q, v, _, f_ext = saved
    gravity, v, f_ext = jax.tree.map(jnp.zeros_like, (robot.gravity, v, f_ext))
    _tau = forward_dynamics(dataclasses.replace(robot, gravity=gravity), q, v, cotangent, f_ext=f_ext)
    _robot, _q, _v, _, _f_ext = torque_adjoint(saved, -_tau)
    return _robot, _q, _v, _tau, _f_ext


_accelerations.defvjp(_forward, _backward)


@public
def known_dynamics(robot: Robot, q: Q, v: V, tau: V, a: V, *, f_ext: Wrenches | None, passive: bool) -> V:
    """`a`, which `forward_dynamics` has given for these arguments, with the derivatives of that function."""
    return _known(without_passive(robot), q, v, tau + passive_torque(robot, q, v) if passive else tau, a, f_ext)


@jax.custom_vjp
def _known(robot: Robot, q: Q, v: V, tau: V, a: V, f_ext: Wrenches | None) -> V:
    return a


def _known_forward(robot: Robot, q: Q, v: V, tau: V, a: V, f_ext: Wrenches | None) -> tuple[V, Any]:
    a = known_dynamics(robot, q, v, tau, a, f_ext=f_ext, passive=False)  # So that the rule has derivatives in turn.
    return a, (robot, q, v, a, f_ext)


def _known_backward(saved: Any, cotangent: V) -> tuple[Any, ...]:
    *others, _f_ext = _backward(saved, cotangent)
    return *others, None, _f_ext


_known.defvjp(_known_forward, _known_backward)
