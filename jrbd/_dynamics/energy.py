"""A robot's mechanical energy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jrbd._boundary import public
from jrbd._kinematics.junctions import on_segments, posture_at, velocities
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Motion, Parameters, spatial_inertia
from jrbd.spatial._rotations import Vector
from jrbd.spatial._transform import Transform


class Energy(NamedTuple):
    kinetic: Scalar
    potential: Scalar


@jax.jit
def body_energy(parameters: Parameters, pose: Transform, velocity: Motion, origin: Vector, gravity: Vector) -> Energy:
    moment = parameters[0] * (origin + pose.position) + pose.to_parent(parameters[1:4])
    return Energy(velocity @ spatial_inertia(parameters) @ velocity / 2, -gravity @ moment)


@public
def energy(robot: Robot, q: Q, v: V) -> Energy:
    """The kinetic energy, armature included, and gravity's potential energy from the world's origin, in J.

    Springs are left out.
    """
    tree, (origin, junctions, poses) = robot._tree, posture_at(robot, q)
    total = Energy(robot.armature @ v**2 / 2, jnp.zeros((), q.dtype))
    for body in zip(on_segments(tree, robot.inertia), poses, velocities(tree, junctions, v)):
        total = jax.tree.map(jnp.add, total, body_energy(*body, origin, robot.gravity))
    return total
