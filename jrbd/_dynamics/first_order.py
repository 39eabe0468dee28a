"""The analytic Jacobians of the dynamics, and the Coriolis matrix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jrbd._boundary import public
from jrbd._dynamics.equations import forward_dynamics
from jrbd._dynamics.mass import Square, minv
from jrbd._dynamics.rnea import Wrenches
from jrbd._dynamics.terms import Rows, products, terms_at
from jrbd._forces.passive import passive_gradient
from jrbd._model.configuration import Q, V, folded
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import spatial_inertia


class InverseDynamicsGradient(NamedTuple):
    dq: Square
    dv: Square


class ForwardDynamicsGradient(NamedTuple):
    dq: Square
    dv: Square
    dtau: Square


def _matrix(robot: Robot, left: list[Rows], right: list[Rows], S: Rows, force: Rows) -> Square:
    """`left[i] · right[j]` where dof i follows dof j, and `S[i] · force[j]` where it comes before."""
    follows = robot._tree.follows
    return folded(
        robot, folded(robot, products(follows, left, right) + products(follows.T & ~follows, [S], [force])), 1
    )


@public
def coriolis_matrix(robot: Robot, q: Q, v: V) -> Square:
    """The matrix `C` for which `C v` is `nonlinear_effects` less gravity, and `dM/dt - 2 C` is skew-symmetric."""
    t = terms_at(robot, q, v, jnp.zeros_like(v), None)
    force = jax.vmap(lambda t: spatial_inertia(t.parameters) @ t.W + t.B @ t.S / 2)(t)
    return _matrix(robot, [t.t1, t.t4 / 2], [t.W, t.S], t.S, force)


@public
def inverse_dynamics_gradient(
    robot: Robot, q: Q, v: V, a: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> InverseDynamicsGradient:
    """The Jacobians of `inverse_dynamics` in `q`, along `integrate`, and in `v`. That in `a` is `crba`."""
    t = terms_at(robot, q, v, a, f_ext)
    dq = _matrix(robot, [t.t1, t.t4], [t.Q, t.P], t.S, t.t3)
    dv = _matrix(robot, [t.t1, t.t4], [t.P + t.W, t.S], t.S, t.t2)
    if passive:
        in_q, in_v = passive_gradient(robot, q, v)
        dq, dv = dq - in_q, dv - jnp.diag(in_v)
    return InverseDynamicsGradient(dq, dv)


@public
def forward_dynamics_gradient(
    robot: Robot, q: Q, v: V, tau: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> ForwardDynamicsGradient:
    """The Jacobians of `forward_dynamics` in `q`, along `integrate`, in `v` and in `tau`."""
    a, inverse = forward_dynamics(robot, q, v, tau, f_ext=f_ext, passive=passive), minv(robot, q)
    gradient = inverse_dynamics_gradient(robot, q, v, a, f_ext=f_ext, passive=passive)
    dq, dv = jnp.split(inverse @ -jnp.hstack(gradient), 2, 1)
    return ForwardDynamicsGradient(dq, dv, inverse)
