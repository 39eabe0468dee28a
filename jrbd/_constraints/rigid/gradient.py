"""The analytic Jacobians of the dynamics under rigid constraints."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._constraints.rigid.dynamics import constrained_dynamics
from jrbd._constraints.rigid.system import system_at
from jrbd._constraints.rigid.ties import ties_at
from jrbd._dynamics.first_order import forward_dynamics_gradient, inverse_dynamics_gradient
from jrbd._dynamics.mass import Square
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Q, V
from jrbd._model.constraint import Constraints
from jrbd._model.robot import Robot

ForceJacobian = Float[Array, "constraints 6 nv"]


class ConstrainedDynamicsGradient(NamedTuple):
    dq: Square
    dv: Square
    dtau: Square
    forces_dq: ForceJacobian
    forces_dv: ForceJacobian
    forces_dtau: ForceJacobian


@public
def constrained_dynamics_gradient(
    robot: Robot, q: Q, v: V, tau: V, constraints: Constraints, *, f_ext: Wrenches | None = None, passive: bool = False
) -> ConstrainedDynamicsGradient:
    """The Jacobians of `constrained_dynamics` in `q`, along `integrate`, in `v` and in `tau`.

    They are exact for redundant and conflicting constraints too, except where the number of independent rows changes.
    """
    ties = ties_at(robot, q, constraints)
    if not ties:
        free = forward_dynamics_gradient(robot, q, v, tau, f_ext=f_ext, passive=passive)
        return ConstrainedDynamicsGradient(*free, *jnp.zeros((3, 0, 6, robot.nv), q.dtype))
    a, forces = constrained_dynamics(robot, q, v, tau, constraints, f_ext=f_ext, passive=passive)
    system = system_at(robot, q, ties)
    mobility, reaction, inertia, redundancy = system.inverse()

    # With `a` and the forces held, a change of state upsets both sets of equations. The system then restores them.
    needed = inverse_dynamics_gradient(robot, q, v, a, f_ext=f_ext, passive=passive)
    torques_in_q = sum((tie.torques_in_q(force) for tie, force in zip(ties, forces)), -needed.dq)
    miss_in_q = system.packed([tie.miss_in_q(v, a).T for tie in ties])
    miss_in_v = system.packed([tie.miss_in_v(v).T for tie in ties])
    # What is left of a conflict stays at right angles to J's columns as they move: `Jᵀ miss = 0`.
    miss_in_q += reaction @ sum(tie.torques_in_q(tie.miss(v, a)) for tie in ties)

    upset = jnp.block([[torques_in_q, -needed.dv], [-miss_in_q, -miss_in_v]])
    response = jnp.block([[mobility, reaction.T], [-reaction, inertia]])
    of_a, of_forces = jnp.split(response @ upset, [robot.nv])
    dq, dv = jnp.split(of_a, 2, 1)
    forces_dq, forces_dv = jnp.split(of_forces, 2, 1)
    # Forces of least norm are `J y` for some y, and stay among J's columns as they move.
    y = system.packed(list(forces)) @ reaction
    forces_dq += redundancy @ system.packed([tie.velocity_in_q(y).T for tie in ties])
    return ConstrainedDynamicsGradient(dq, dv, mobility, *map(system.unpacked, (forces_dq, forces_dv, -reaction)))
