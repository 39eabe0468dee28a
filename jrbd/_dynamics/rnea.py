"""The recursive Newton-Euler algorithm, in classical accelerations, and its adjoint."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._kinematics.accelerations import Movement, carried, movements_from
from jrbd._kinematics.junctions import (
    Junction,
    base_pose,
    inwards,
    joint_rates,
    junctions_at,
    on_bodies,
    on_segments,
    velocities,
)
from jrbd._model.configuration import Q, V, folded, joined, per_joint
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Force, Motion, Parameters, cross_force, rotational_inertia
from jrbd.spatial._rotations import Matrix, Vector, axial

Wrenches = Float[Array, "nb 6"]


@jax.jit
def _inertial_force(parameters: Parameters, a: Vector, gradient: Matrix) -> Force:
    """The sums over a body's mass of `a + gradient @ r`, the acceleration of its point `r`, and of `r ×` that.

    The second needs `Σ m r rᵀ`, since `r × (G r) = axial(G r rᵀ)`.
    """
    mass, moment, rotational = parameters[0], parameters[1:4], rotational_inertia(parameters)
    second_moment = jnp.trace(rotational) / 2 * jnp.eye(3, dtype=a.dtype) - rotational
    return jnp.concatenate([mass * a + gradient @ moment, jnp.cross(moment, a) + axial(gradient @ second_moment)])


@jax.jit
def net_force(movement: Movement, parameters: Parameters, external: Force) -> Force:
    """What a body's joints must apply for it to move so."""
    return _inertial_force(parameters, movement.a, movement.gradient) - external


def base_acceleration(robot: Robot) -> Vector:
    return -base_pose(robot, robot.gravity.dtype).to_child(robot.gravity)


def movements(robot: Robot, junctions: Sequence[Junction], v: V, a: V) -> list[Movement]:
    """Each segment's movement, with gravity as an upward acceleration of the world."""
    return movements_from(base_acceleration(robot), robot._tree, junctions, v, a)


def bodies(robot: Robot, f_ext: Wrenches | None) -> tuple[list[Parameters], list[Force]]:
    """The inertia of each segment, and the external force on it."""
    f_ext = jnp.zeros((robot.nb, 6), robot.inertia.dtype) if f_ext is None else f_ext
    return on_segments(robot._tree, robot.inertia), on_segments(robot._tree, f_ext)


@jax.jit
def _transmit(children: Force, junction: Junction, *body: Any) -> tuple[Force, tuple[Force, Array]]:
    force = children + net_force(*body)
    return junction.X.force_to_parent(force), (force, junction.S @ force)


def _passes(robot: Robot, q: Q, v: V, a: V, f_ext: Wrenches | None) -> tuple[list[Junction], list[Movement], list[Any]]:
    """The junctions, their movements, and the force and the torques that each joint transmits."""
    junctions = junctions_at(robot, q)
    moving = movements(robot, junctions, v, a)
    return (
        junctions,
        moving,
        inwards(robot._tree, _transmit, jnp.zeros(6, q.dtype), junctions, moving, *bodies(robot, f_ext))[1],
    )


def _torques(robot: Robot, q: Q, v: V, a: V, f_ext: Wrenches | None) -> V:
    transmitted = _passes(robot, q, v, a, f_ext)[2]
    return folded(robot, joined([torque for _, torque in transmitted], v)) + robot.armature * a


class _Pulled(NamedTuple):
    """The cotangents of a segment's `Movement`, with that of its `gradient` kept apart until all have been added."""

    w: Vector
    dw: Vector
    a: Vector
    gradient: Matrix


class _Cotangents(NamedTuple):
    """Of a segment's own arguments. That of `q` is along `integrate`."""

    q: Array
    v: Array
    a: Array
    parameters: Parameters


@jax.jit
def _pull_back(
    children: _Pulled,
    junction: Junction,
    parent: Movement,
    movement: Movement,
    v: Array,
    parameters: Parameters,
    force: Force,
    weight: Motion,
    parent_weight: Motion,
) -> tuple[_Pulled, _Cotangents]:
    """One segment's step in differentiating the sum over bodies of `weight · net_force`. `_x` is the cotangent of x.

    It undoes these lines of the outward pass, in which `(u, spin)` is `v @ S` and `(du, dspin)` is `a @ S`:

        locked = (parent.w, parent.dw, parent.a + parent.gradient @ X.position), in the child's axes
        w = locked.w + spin
        dw = locked.dw + dspin + locked.w × spin
        a = locked.a + du + (2 locked.w + spin) × u
        gradient = skew(dw) + w wᵀ - |w|² 1

    Throughout, `z = x × y` gives `_x = y × _z` and `_y = _z × x`.
    """
    X, S, locked = junction.X, junction.S, carried(parent, junction)
    u, spin = jnp.split(v @ S, 2)
    _parameters, _a, _gradient = jax.vjp(_inertial_force, parameters, movement.a, movement.gradient)[1](weight)
    _a, _gradient = _a + children.a, _gradient + children.gradient
    # In `gradient`, the skew part is that of `dw` and the symmetric part that of `w`.
    spun = _gradient + _gradient.T
    _dw = children.dw + axial(_gradient)
    _w = children.w + (spun - jnp.trace(spun) * jnp.eye(3, dtype=v.dtype)) @ movement.w
    _u = jnp.cross(_a, 2 * locked.w + spin)
    _spin = _w + jnp.cross(_dw, locked.w) + jnp.cross(u, _a)
    _locked_w = _w + jnp.cross(spin, _dw) + 2 * jnp.cross(u, _a)
    _parent_a = X.to_parent(_a)
    # Moving the joint turns all that the child takes from its parent, and shifts the point where it is taken.
    turned = jnp.cross(_locked_w, locked.w) + jnp.cross(_dw, locked.dw) + jnp.cross(_a, locked.a)
    shifted = X.to_child(_parent_a @ parent.gradient)
    # It also changes the weight that the child takes, by `parent_weight × S`, and so the power of the joint's force.
    reweighted = -cross_force(X.motion_to_child(parent_weight), force)
    _q = S @ (jnp.concatenate([shifted, turned]) + reweighted)
    passed = _Pulled(X.to_parent(_locked_w), X.to_parent(_dw), _parent_a, jnp.outer(_parent_a, X.position))
    return passed, _Cotangents(_q, S @ jnp.concatenate([_u, _spin]), S @ jnp.concatenate([_a, _dw]), _parameters)


def torque_adjoint(args: tuple[Robot, Q, V, V, Wrenches | None], cotangent: V) -> tuple[Any, ...]:
    """The cotangents of the arguments of `torques`: one more pass outwards, and one inwards.

    `cotangent · torques` is the power of the bodies' net forces at the joint velocities `cotangent`.
    """
    robot, q, v, a, f_ext = args
    tree, zero, (junctions, moving, transmitted) = robot._tree, jnp.zeros(3, v.dtype), _passes(*args)
    weights, parents = velocities(tree, junctions, cotangent), [segment.parent for segment in tree.segments]
    root, results = inwards(
        tree,
        _pull_back,
        _Pulled(zero, zero, zero, jnp.zeros((3, 3), v.dtype)),
        *(junctions, [moving[p] for p in parents], moving, joint_rates(tree, v), on_segments(tree, robot.inertia)),
        *([force for force, _ in transmitted], weights, [weights[p] for p in parents]),
    )
    _tangent, _v, _a = (folded(robot, joined([result[k] for result in results], v)) for k in range(3))
    _robot = dataclasses.replace(
        jax.vjp(base_acceleration, robot)[1](root.a)[0],
        inertia=on_bodies(tree, [result.parameters for result in results], robot.inertia),
        armature=cotangent * a,
    )
    if robot._geometry is not None:
        pull = jax.vjp(lambda g: _torques(dataclasses.replace(robot, _geometry=g), *args[1:]), robot._geometry)[1]
        _robot = dataclasses.replace(_robot, _geometry=pull(cotangent)[0])
    _q = per_joint(robot, lambda joint, i, j: joint.pull_back(q[i], _tangent[j]))
    return _robot, _q, _v, _a + robot.armature * cotangent, None if f_ext is None else -on_bodies(tree, weights, f_ext)


torques = jax.custom_vjp(_torques)
"""The joint torques that give the acceleration `a`."""
torques.defvjp(lambda *args: (_torques(*args), args), torque_adjoint)
