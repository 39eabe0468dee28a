"""The dynamics as functions of the inertial parameters, in which torques and energies are linear."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._dynamics.energy import body_energy
from jrbd._dynamics.equations import forward_dynamics, inverse_dynamics
from jrbd._dynamics.mass import minv
from jrbd._dynamics.rnea import Wrenches, movements, net_force
from jrbd._kinematics.accelerations import Movement
from jrbd._kinematics.junctions import junctions_at, on_bodies, posture_at, velocities
from jrbd._model.configuration import Q, V
from jrbd._model.robot import Robot

Inertias = Float[Array, "nb 10"]
Regressor = Float[Array, "nv 10*nb"]


class EnergyRegressors(NamedTuple):
    kinetic: Float[Array, "10*nb"]
    potential: Float[Array, "10*nb"]


@jax.jit
def _force_regressor(movement: Movement) -> Float[Array, "6 10"]:
    dtype = movement.a.dtype
    return jax.vmap(net_force, (None, 0, None), 1)(movement, jnp.eye(10, dtype=dtype), jnp.zeros(6, dtype))


def _power_regressor(robot: Robot, q: Q, v: V, a: V, rates: Float[Array, "nv nv"]) -> Regressor:
    """`rates @ Y`: the power of each body's net force at each row of joint velocities, per unit of its parameters.

    Carrying one velocity outwards takes fewer operations than carrying ten forces inwards.
    """
    tree, junctions = robot._tree, junctions_at(robot, q)
    forces = [_force_regressor(movement) for movement in movements(robot, junctions, v, a)]

    def row(rate: V) -> Array:
        powers = [velocity @ force for velocity, force in zip(velocities(tree, junctions, rate), forces)]
        return on_bodies(tree, powers, robot.inertia).ravel()

    return jax.vmap(row)(rates)


@public
def inverse_dynamics_regressor(robot: Robot, q: Q, v: V, a: V) -> Regressor:
    """The matrix `Y` for which `inverse_dynamics` is `Y @ robot.inertia.ravel() + robot.armature * a`."""
    return _power_regressor(robot, q, v, a, jnp.eye(robot.nv, dtype=q.dtype))


@public
def energy_regressors(robot: Robot, q: Q, v: V) -> EnergyRegressors:
    """The vectors whose products with `robot.inertia.ravel()` are `energy`, less the armature's kinetic energy."""
    tree, (origin, junctions, poses) = robot._tree, posture_at(robot, q)
    per_unit = jax.vmap(body_energy, (0, None, None, None, None))
    energies = [
        per_unit(jnp.eye(10, dtype=q.dtype), pose, velocity, origin, robot.gravity)
        for pose, velocity in zip(poses, velocities(tree, junctions, v))
    ]
    return EnergyRegressors(*(on_bodies(tree, part, robot.inertia).ravel() for part in zip(*energies)))


@public
def inverse_dynamics_wrt_params(
    robot: Robot, params: Inertias, q: Q, v: V, a: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> V:
    """`inverse_dynamics` with `params` in place of `robot.inertia`, in the value as in the derivatives."""
    return inverse_dynamics(robot.replace(inertia=params), q, v, a, f_ext=f_ext, passive=passive)


@public
def forward_dynamics_wrt_params(
    robot: Robot, params: Inertias, q: Q, v: V, tau: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> V:
    """`forward_dynamics` with `params` in place of `robot.inertia`, in the value as in the derivatives.

    Like any traced leaf, `params` is not checked: it must leave no joint that moves no mass.
    """
    return forward_dynamics(robot.replace(inertia=params), q, v, tau, f_ext=f_ext, passive=passive)


@public
def forward_dynamics_parameter_gradient(
    robot: Robot, q: Q, v: V, tau: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> Regressor:
    """The Jacobian of `forward_dynamics` in `robot.inertia.ravel()`: `-M⁻¹ Y`, at the resulting acceleration."""
    a = forward_dynamics(robot, q, v, tau, f_ext=f_ext, passive=passive)
    return _power_regressor(robot, q, v, a, -minv(robot, q))
