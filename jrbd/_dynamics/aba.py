"""The articulated-body algorithm: Featherstone, *Rigid Body Dynamics Algorithms* (2008), table 7.1.

Velocities and gravity enter as the forces that would keep every joint from accelerating, so the articulated passes
are those of a robot at rest. A joint's degrees of freedom are eliminated one at a time.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jrbd._dynamics.rnea import Wrenches, bodies, movements, net_force
from jrbd._kinematics.accelerations import Movement
from jrbd._kinematics.junctions import Junction, inwards, joint_rates, junctions_at, outwards, turning_axes
from jrbd._model.configuration import Q, V, joined
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Force, Inertia, Motion, Parameters, spatial_inertia, symmetric
from jrbd.spatial._transform import TurningAxes

Rule = tuple[Array, Force]
"""A dof's acceleration is the first entry less the second's product with the acceleration before the dof."""


@jax.jit(static_argnums=1)
def _articulate(
    children: tuple[Inertia, Force],
    axes: TurningAxes | None,
    junction: Junction,
    tau: Array,
    armature: Array,
    movement: Movement,
    parameters: Parameters,
    external: Force,
) -> tuple[tuple[Inertia, Force], list[Rule]]:
    inertia, force = children[0] + spatial_inertia(parameters), children[1] + net_force(movement, parameters, external)
    rules = []
    for k in reversed(range(len(tau))):
        s = junction.S[k]
        U = inertia @ s
        scale, u = 1 / (s @ U + armature[k]), tau[k] - s @ force
        rules.append((u * scale, U * scale))
        inertia, force = symmetric(inertia - jnp.outer(U * scale, U)), force + U * scale * u
    return (junction.X.inertia_to_parent(inertia, axes), junction.X.force_to_parent(force)), rules[::-1]


@jax.jit
def _accelerate(parent: Motion, junction: Junction, rules: list[Rule]) -> tuple[Motion, Array]:
    acceleration, joint = junction.X.motion_to_child(parent), []
    for k, (free, coupling) in enumerate(rules):
        joint.append(free - coupling @ acceleration)
        acceleration += joint[-1] * junction.S[k]
    return acceleration, jnp.stack(joint)


def articulated_accelerations(robot: Robot, q: Q, v: V, tau: V, f_ext: Wrenches | None) -> V:
    """The joint accelerations of a robot without followers."""
    tree, junctions, zero = robot._tree, junctions_at(robot, q), jnp.zeros(6, q.dtype)
    segments = turning_axes(robot), junctions, joint_rates(tree, tau), joint_rates(tree, robot.armature)
    coasting = movements(robot, junctions, v, jnp.zeros_like(v))
    _, rules = inwards(
        tree, _articulate, (jnp.zeros((6, 6), q.dtype), zero), *segments, coasting, *bodies(robot, f_ext)
    )
    results = outwards(tree, lambda parent, *xs: _accelerate(parent[0], *xs), (zero, v), junctions, rules)
    return joined([joint for _, joint in results[:-1]], v)
