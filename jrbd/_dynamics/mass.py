"""The mass matrix and its inverse: Featherstone, *Rigid Body Dynamics Algorithms* (2008), chapter 6."""

import dataclasses
from collections.abc import Callable, Container

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._dynamics.aba import articulated_accelerations
from jrbd._dynamics.rnea import torques
from jrbd._errors import ModelError
from jrbd._kinematics.jacobians import Reference, frame_jacobian
from jrbd._kinematics.junctions import Junction, inwards, junctions_at, on_segments
from jrbd._linalg.factors import factors, inverse_of, looped_solve, pivot_reciprocals, solve
from jrbd._model.configuration import Q, Scalar, V, folded
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD, Tree
from jrbd.spatial._algebra import Parameters, spatial_inertia, symmetric

Square = Float[Array, "nv nv"]
Forces = Float[Array, "n 6"]

# Beyond this, straight-line code takes too long to compile. A humanoid with hands stays below it.
_STRAIGHT_PRODUCTS = 150_000
_STRAIGHT_FACTORS = 100  # The rows of a matrix, likewise.


def require_regular(robot: Robot, excused: Container[str] = ()) -> None:
    """Refuses joints that move no mass, other than those that something else may hold."""
    if idle := [joint for joint in robot._singular if joint not in excused]:
        joints = f"joint{'s' * (len(idle) > 1)} {', '.join(map(repr, idle))}"
        raise ModelError(
            f"The mass matrix of {robot.name!r} is singular: {joints} can move without moving any mass. "
            "Add mass or armature, or weld with `lock=`."
        )


@jax.jit
def _compose(children: Parameters, junction: Junction, parameters: Parameters) -> tuple[Parameters, Forces]:
    """A subtree as one rigid body, and the forces that accelerate it along each dof of its joint."""
    return junction.X.parameters_to_parent(children + parameters), junction.S @ spatial_inertia(children + parameters)


def composite_forces(robot: Robot, junctions: list[Junction]) -> tuple[Parameters, list[Forces]]:
    """The whole robot as one body, and for each segment the forces, in its axes, that accelerate its subtree."""
    zero = jnp.zeros(10, robot.inertia.dtype)
    return inwards(robot._tree, _compose, zero, junctions, on_segments(robot._tree, robot.inertia))


@jax.jit
def _project(junction: Junction, forces: Forces) -> tuple[Forces, Float[Array, "n joint_nv"]]:
    return jax.vmap(junction.X.force_to_parent)(forces), forces @ junction.S.T


def _at_rest(robot: Robot, algorithm: Callable[..., V], q: Q, rows: Float[Array, "n nv"]) -> Float[Array, "n nv"]:
    """An algorithm of each row, at rest without gravity, where it is linear. As one loop, its code stays short."""
    weightless, zero = dataclasses.replace(robot, gravity=jnp.zeros_like(robot.gravity)), jnp.zeros(robot.nv, q.dtype)
    return jax.lax.map(lambda x: algorithm(weightless, q, zero, x, None), rows)


def _by_columns(robot: Robot, algorithm: Callable[..., V], q: Q) -> Square:
    return symmetric(_at_rest(robot, algorithm, q, jnp.eye(robot.nv, dtype=q.dtype)))


def _products(tree: Tree) -> tuple[int, int]:
    """About how many products the straight-line code for the mass matrix takes, and that for its inverse."""
    pairs = int(tree.follows.sum())
    return 25 * pairs, 25 * pairs + len(tree.follows) * pairs // 2


def _inverts_by_loop(tree: Tree) -> bool:
    return _products(tree)[1] > _STRAIGHT_PRODUCTS and not tree.has_followers


def _eliminates_by_loop(robot: Robot) -> bool:
    return robot.nv > _STRAIGHT_FACTORS and robot._tree.has_followers


@public
def crba(robot: Robot, q: Q) -> Square:
    """The mass matrix, full and symmetric, with the armature on its diagonal."""
    if _products(robot._tree)[0] > _STRAIGHT_PRODUCTS:
        return _by_columns(robot, torques, q)
    tree, junctions, n = robot._tree, junctions_at(robot, q), len(robot._tree.coupling)
    own = composite_forces(robot, junctions)[1]
    below, columns = {WORLD: []} | {i: [] for i in range(len(junctions))}, [jnp.zeros((n, 0), q.dtype)]
    for i, segment in reversed(list(enumerate(tree.segments))):
        # In depth-first order, a subtree's dofs follow those of its root without a gap.
        forces, block = _project(junctions[i], jnp.concatenate([own[i], *below.pop(i)]))
        below[segment.parent].insert(0, forces)
        start = segment.dofs.start
        columns.insert(0, jax.lax.pad(block, q.dtype.type(0), [(start, n - start - len(block), 0), (0, 0, 0)]))
    return symmetric(folded(robot, folded(robot, symmetric(jnp.concatenate(columns, 1))), 1)) + jnp.diag(robot.armature)


@public
def minv(robot: Robot, q: Q) -> Square:
    """The inverse of the mass matrix, full and symmetric."""
    require_regular(robot)
    if _inverts_by_loop(robot._tree):
        return _by_columns(robot, articulated_accelerations, q)
    M = crba(robot, q)
    if _eliminates_by_loop(robot):
        return symmetric(looped_solve(M, jnp.eye(robot.nv, dtype=q.dtype)))
    return inverse_of(factors(M), q.dtype)


def solve_mass(robot: Robot, q: Q, rows: Float[Array, "n nv"]) -> Float[Array, "n nv"]:
    """The accelerations that each row of torques gives, at rest and without gravity."""
    if _inverts_by_loop(robot._tree):
        return _at_rest(robot, articulated_accelerations, q, rows)
    if _eliminates_by_loop(robot):
        return looped_solve(crba(robot, q), rows.T).T
    return jax.vmap(solve, (None, 0))(factors(crba(robot, q)), rows)


@public
def osc_inertia(
    robot: Robot, q: Q, frame: str, *, reference: Reference = "local_world_aligned", damping: Scalar | float = 0.0
) -> Float[Array, "6 6"]:
    """The inertia that a frame shows in operational space, `(J M⁻¹ Jᵀ + damping · I)⁻¹`.

    It is NaN where that matrix is singular to rounding error: at a singular configuration, or for a frame that fewer
    than six degrees of freedom move. A positive `damping` avoids that.
    """
    require_regular(robot)
    J = frame_jacobian(robot, q, frame, reference=reference)
    mobility = J @ solve_mass(robot, q, J).T + damping * jnp.eye(6, dtype=q.dtype)
    factored = factors(mobility)
    growth = pivot_reciprocals(factored) * jnp.diag(mobility)
    is_regular = ((growth > 0) & (growth * jnp.finfo(q.dtype).eps < 1 / 64)).all()
    return jnp.where(is_regular, inverse_of(factored, q.dtype), jnp.nan)
