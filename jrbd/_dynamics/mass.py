"""The mass matrix, its factors and its inverse: Featherstone, *Rigid Body Dynamics Algorithms* (2008), chapter 6."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._errors import ModelError
from jrbd._kinematics.links import Link, inwards, links_at, on_segments
from jrbd._model.configuration import Q, V, folded
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD
from jrbd.spatial._algebra import Parameters, spatial_inertia, symmetric

Square = Float[Array, "nv nv"]
Factors = list[tuple[Float[Array, "1"], Float[Array, "k"]]]
"""For each row k of `M = Lᵀ D L`, the reciprocal of D's entry, and L's entries before its diagonal of ones."""
Forces = Float[Array, "n 6"]


def require_regular(robot: Robot) -> None:
    if robot._singular:
        joints = f"joint{'s' * (len(robot._singular) > 1)} {', '.join(map(repr, robot._singular))}"
        raise ModelError(
            f"The mass matrix of {robot.name!r} is singular: {joints} can move without moving any mass. "
            "Add mass or armature, or weld with `lock=`."
        )


@jax.jit
def _compose(children: Parameters, link: Link, parameters: Parameters) -> tuple[Parameters, Forces]:
    """A subtree as one rigid body, and the forces that accelerate it along each dof of its joint."""
    return link.X.parameters_to_parent(children + parameters), link.S @ spatial_inertia(children + parameters)


@jax.jit
def _project(link: Link, forces: Forces) -> tuple[Forces, Float[Array, "n joint_nv"]]:
    return jax.vmap(link.X.force_to_parent)(forces), forces @ link.S.T


@public
def crba(robot: Robot, q: Q) -> Square:
    """The mass matrix, full and symmetric, with the armature on its diagonal."""
    tree, links, n = robot._tree, links_at(robot, q), len(robot._tree.coupling)
    own = inwards(tree, _compose, jnp.zeros(10, q.dtype), links, on_segments(tree, robot.inertia))[1]
    below, columns = {WORLD: []} | {i: [] for i in range(len(links))}, [jnp.zeros((n, 0), q.dtype)]
    for i, segment in reversed(list(enumerate(tree.segments))):
        # In depth-first order, a subtree's dofs follow those of its root without a gap.
        forces, block = _project(links[i], jnp.concatenate([own[i], *below.pop(i)]))
        below[segment.parent].insert(0, forces)
        start = segment.dofs.start
        columns.insert(0, jax.lax.pad(block, q.dtype.type(0), [(start, n - start - len(block), 0), (0, 0, 0)]))
    return symmetric(folded(robot, folded(robot, symmetric(jnp.concatenate(columns, 1))), 1)) + jnp.diag(robot.armature)


def factors(M: Square) -> Factors:
    """Eliminating from the leaves inwards fills in no zeros of a tree's matrix, and kernels fold zeros away."""
    result = []
    for k in reversed(range(len(M))):
        scale, row = 1 / M[k, k:], M[k, :k]
        result.append((scale, row * scale))
        M = M[:k, :k] - result[-1][1][:, None] * row
    return result[::-1]


def solve(factored: Factors, b: V) -> V:
    scaled = []
    for k, (scale, row) in reversed(list(enumerate(factored))):
        scaled.insert(0, b[k:] * scale)
        b = b[:k] - row * b[k]
    for (_, row), entry in zip(factored, scaled):
        b = jnp.concatenate([b, entry - row @ b])
    return b


@public
def minv(robot: Robot, q: Q) -> Square:
    """The inverse of the mass matrix, full and symmetric."""
    require_regular(robot)
    inverse = jnp.zeros((0, 0), q.dtype)
    for scale, row in factors(crba(robot, q)):
        edge = -(row @ inverse)
        last = jnp.concatenate([edge, scale - row @ edge])
        inverse = jnp.concatenate([jnp.concatenate([inverse, edge[:, None]], 1), last[None]])
    return inverse
