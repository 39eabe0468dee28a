"""The quantities of each degree of freedom from which the analytic derivatives are built, all in one frame at rest.

The method is that of Singh, Russell and Wensing, "Efficient analytical derivatives of rigid-body dynamics using spatial
vector algebra" (2022). A follower counts as a dof of its own here; callers fold it into its leader.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._dynamics.rnea import Wrenches, base_acceleration, bodies
from jrbd._kinematics.junctions import Junction, identity, inwards, joint_rates, junctions_at, outwards
from jrbd._model.configuration import Q, V
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD, Tree
from jrbd.spatial._algebra import (
    Force,
    Inertia,
    Motion,
    Parameters,
    cross_force,
    cross_motion,
    rotational_inertia,
    spatial_inertia,
    symmetric,
)
from jrbd.spatial._rotations import Matrix, Vector, skew
from jrbd.spatial._transform import Transform

Rows = Float[Array, "nv_all 6"]
Matrices = Float[Array, "nv_all 6 6"]

# Beyond this many entries, a dense product, which is a loop, is worth what it wastes.
_STRAIGHT_ENTRIES = 6000


class Terms(NamedTuple):
    """One row for each dof. `V_p` and `A_p` are its parent's velocity and acceleration, and `V` its child's."""

    S: Rows
    """The motion that the dof gives."""
    P: Rows
    """V_p × S"""
    Q: Rows
    """A_p × S + V_p × P"""
    W: Rows
    """V × S, the rate of S."""
    parameters: Float[Array, "nv_all 10"]
    """Of the subtree as one rigid body, whose 6 × 6 inertia is I."""
    B: Matrices
    """The subtree's sum of `coriolis_block`."""
    H: Rows
    """The subtree's momentum."""
    t1: Rows
    """I S"""
    t2: Rows
    """B S + I (P + W)"""
    t3: Rows
    """B P + I Q + S ×* F, where F is the force through the joint."""
    t4: Rows
    """Bᵀ S"""


def inertia_rate(parameters: Parameters, velocity: Motion) -> Matrix:
    """The rate of the rotational inertia of a body that moves so."""
    half = skew(velocity[3:]) @ rotational_inertia(parameters) - skew(velocity[:3]) @ skew(parameters[1:4])
    return symmetric(half + half.T)


def coriolis_block(rate: Matrix, momentum: Force) -> Inertia:
    """The derivative of `V ×* I V` in V, less `I (V × ·)`, from the `inertia_rate` and the momentum at V."""
    right = jnp.concatenate([-2 * skew(momentum[:3]), rate - skew(momentum[3:])])
    return jnp.pad(right, [(0, 0), (3, 0)])


_cross = jax.vmap(cross_motion, (None, 0))


@jax.jit
def _outward(parent: tuple[Motion, Motion], pose: Transform, S: Array, v: Array, a: Array) -> tuple[Any, ...]:
    S = jax.vmap(pose.motion_to_parent)(S)
    P, velocity = _cross(parent[0], S), parent[0] + v @ S
    W = P if len(S) == 1 else _cross(velocity, S)
    return (velocity, parent[1] + a @ S + v @ P), (S, P, _cross(parent[1], S) + _cross(parent[0], P), W)


@jax.jit
def _inward(children: Any, pose: Transform, moved: Any, parameters: Parameters, external: Force) -> tuple[Any, Terms]:
    ((velocity, acceleration), (S, P, Q, W)), parameters = moved, pose.parameters_to_parent(parameters)
    I = spatial_inertia(parameters)
    force = I @ acceleration + cross_force(velocity, I @ velocity) - pose.force_to_parent(external)
    sums = jax.tree.map(jnp.add, children, (parameters, inertia_rate(parameters, velocity), I @ velocity, force))
    parameters, rate, H, F = sums
    I, B = spatial_inertia(parameters), coriolis_block(rate, H)
    t3 = P @ B.T + Q @ I + jax.vmap(cross_force, (0, None))(S, F)
    shared = (jnp.broadcast_to(x, (len(S), *x.shape)) for x in (parameters, B, H))
    return sums, Terms(S, P, Q, W, *shared, S @ I, S @ B.T + (P + W) @ I, t3, S @ B)  # pyright: ignore[reportCallIssue]


def terms_in(
    robot: Robot,
    junctions: Sequence[Junction],
    poses: Sequence[Transform],
    up: Vector,
    v: V,
    a: V,
    f_ext: Wrenches | None,
) -> Terms:
    """The terms in the frame of `poses`, in which gravity is `-up`."""
    tree, zero = robot._tree, jnp.zeros(6, v.dtype)
    per_segment = poses, [junction.S for junction in junctions], joint_rates(tree, v), joint_rates(tree, a)
    moved = outwards(tree, lambda parent, *xs: _outward(parent[0], *xs), ((zero, zero.at[:3].set(up)),), *per_segment)
    nothing = jnp.zeros(10, v.dtype), jnp.zeros((3, 3), v.dtype), zero, zero
    rows = inwards(tree, _inward, nothing, poses, moved, *bodies(robot, f_ext))[1]
    shapes = [{"parameters": (10,), "B": (6, 6)}.get(field, (6,)) for field in Terms._fields]
    none = Terms(*(jnp.zeros((0, *shape), v.dtype) for shape in shapes))
    return jax.tree.map(lambda *blocks: jnp.concatenate(blocks), none, *rows)


def _central_segment(tree: Tree) -> int:
    """The first body on a joint of six dofs, or else the deepest segment that carries more than half of all."""
    for i, segment in enumerate(tree.segments):
        if segment.body is not None and sum(part.nv for part in tree.types[segment.joint]) == 6:
            return i
    sizes = tree.moved_by[:, [segment.dofs.start for segment in tree.segments]].sum(0)
    return int(np.flatnonzero(2 * sizes > len(sizes)).max(initial=WORLD))


def terms_at(robot: Robot, q: Q, v: V, a: V, f_ext: Wrenches | None) -> Terms:
    """The terms in a frame in the middle of the robot, which has few operations and short levers."""
    tree, junctions, i = robot._tree, junctions_at(robot, q), _central_segment(robot._tree)
    poses = {i: identity(q.dtype)}
    while i != WORLD:
        i, child = tree.segments[i].parent, i
        poses[i] = poses[child].compose(junctions[child].X.inverse())
    for i, segment in enumerate(tree.segments):
        if i not in poses:
            poses[i] = poses[segment.parent].compose(junctions[i].X)
    up = poses[WORLD].to_parent(base_acceleration(robot))
    return terms_in(robot, junctions, [poses[i] for i in range(len(junctions))], up, v, a, f_ext)


def products(mask: np.ndarray, left: Sequence[Rows], right: Sequence[Rows]) -> Float[Array, "nv_all nv_all"]:
    """The sum of `left[k][i] · right[k][j]` over k at the entries `[i, j]` of the mask, and zero at the others."""
    i, j = np.nonzero(mask)
    if len(i) > _STRAIGHT_ENTRIES:
        return jnp.where(mask, jnp.hstack(left) @ jnp.hstack(right).T, 0)
    values = (jnp.hstack(left)[i] * jnp.hstack(right)[j]).sum(-1)
    return jnp.zeros(mask.shape, values.dtype).at[i, j].set(values, unique_indices=True)
