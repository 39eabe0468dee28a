"""The centre of mass, and the momentum about it in the world's axes: Orin, Goswami and Lee (2013)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._dynamics.mass import Forces, composite_forces
from jrbd._dynamics.terms import Rows, Terms, terms_in
from jrbd._errors import Error
from jrbd._kinematics.junctions import Posture, posture_at
from jrbd._model.configuration import Q, Scalar, V, expanded, folded
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Force, cross_force, cross_motion, spatial_inertia
from jrbd.spatial._rotations import Vector
from jrbd.spatial._transform import Transform


class CenterOfMass(NamedTuple):
    position: Vector
    jacobian: Float[Array, "3 nv"]


class Centroidal(NamedTuple):
    matrix: Float[Array, "6 nv"]
    momentum: Force


class _Whole(NamedTuple):
    """The whole robot, about its posture's origin."""

    posture: Posture
    mass: Scalar
    center: Vector
    momenta: Rows
    """For a unit rate of each dof."""

    def about_center(self, forces: Float[Array, "*n 6"]) -> Float[Array, "*n 6"]:
        return jnp.concatenate([forces[..., :3], forces[..., 3:] - jnp.cross(self.center, forces[..., :3])], -1)

    def drift(self, momentum: Array, forces: Array) -> Array:
        """How forces about the centre change when it moves as this momentum moves it."""
        torques = jnp.cross(forces[..., :3], momentum[..., :3] * (1 / self.mass))
        return jnp.concatenate([jnp.zeros_like(torques), torques], -1)

    def terms(self, robot: Robot, v: V) -> Terms:
        return terms_in(
            robot, self.posture.junctions, self.posture.poses, jnp.zeros(3, v.dtype), v, jnp.zeros_like(v), None
        )


@jax.jit
def _to_world(pose: Transform, forces: Forces) -> Forces:
    return jax.vmap(pose.force_to_parent)(forces)


def _whole(robot: Robot, q: Q) -> _Whole:
    if not robot.nb:
        raise Error(f"{robot.name!r} has no moving body, so it has no centre of mass.")
    posture = posture_at(robot, q)
    total, forces = composite_forces(robot, posture.junctions)
    momenta = jnp.concatenate(list(map(_to_world, posture.poses, forces)))
    return _Whole(posture, total[0], total[1:4] * (1 / total[0]), momenta)


@public
def com(robot: Robot, q: Q) -> CenterOfMass:
    """The centre of mass in the world, and the matrix that takes `v` to its velocity.

    Mass that is fixed to the world is left out.
    """
    whole = _whole(robot, q)
    return CenterOfMass(whole.posture.origin + whole.center, folded(robot, whole.momenta[:, :3]).T * (1 / whole.mass))


@public
def ccrba(robot: Robot, q: Q, v: V) -> Centroidal:
    """The centroidal momentum matrix, and its product with `v`: linear, then angular about the centre of mass."""
    whole = _whole(robot, q)
    matrix = folded(robot, whole.about_center(whole.momenta)).T
    return Centroidal(matrix, matrix @ v)


@public
def dccrba(robot: Robot, q: Q) -> Float[Array, "6 nv nv"]:
    """The derivative of the centroidal momentum matrix along `integrate`, on the last axis."""
    whole, follows = _whole(robot, q), robot._tree.follows
    terms, t1 = whole.terms(robot, jnp.zeros(robot.nv, q.dtype)), whole.momenta
    S, changes = terms.S, whole.drift(t1, t1[:, None])
    # Dof k turns the whole subtree of a dof j that follows it, and reshapes the subtree of a dof j before it.
    j, k = follows.nonzero()
    changes = changes.at[j, k].add(whole.about_center(jax.vmap(cross_force)(S[k], t1[j])))
    j, k = (follows.T & ~follows).nonzero()
    I = jax.vmap(spatial_inertia)(terms.parameters)[k]
    reshaped = jax.vmap(lambda I, a, b: cross_force(a, I @ b) - I @ cross_motion(a, b))(I, S[k], S[j])
    changes = changes.at[j, k].add(whole.about_center(reshaped))
    return folded(robot, folded(robot, changes), 1).transpose(2, 0, 1)


@public
def cmm_time_variation(robot: Robot, q: Q, v: V) -> Float[Array, "6 nv"]:
    """The rate of change of the centroidal momentum matrix at the velocity `v`."""
    whole = _whole(robot, q)
    terms, momentum = whole.terms(robot, v), expanded(robot._tree.v_expansion, v) @ whole.momenta
    rates = jax.vmap(lambda t: (t.B @ t.S + t.t4) / 2 + spatial_inertia(t.parameters) @ t.W)(terms)
    return folded(robot, whole.about_center(rates) + whole.drift(momentum, whole.momenta)).T


def momentum_gradient(robot: Robot, q: Q, v: V) -> Float[Array, "6 nv"]:
    """The derivative of the centroidal momentum along `integrate`."""
    whole = _whole(robot, q)
    terms, momentum = whole.terms(robot, v), expanded(robot._tree.v_expansion, v) @ whole.momenta
    changes = jax.vmap(lambda t: cross_force(t.S, t.H) + spatial_inertia(t.parameters) @ t.P)(terms)
    return folded(robot, whole.about_center(changes) + whole.drift(whole.momenta, momentum)).T
