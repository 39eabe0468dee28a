"""Inverse kinematics as a differentiable function."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jrbd._arrays import as_array, check_count, check_sign, is_traced
from jrbd._boundary import public
from jrbd._collision import distances
from jrbd._collision.obstacles import AnyObstacles
from jrbd._compiler.fuse import call_with_tangent
from jrbd._errors import Error
from jrbd._ik.avoidance import Shortfalls, margin, shortfalls
from jrbd._ik.search import Errors, PerCoordinate, is_solved, linearized, on_limits, search, weighted
from jrbd._ik.selection import checked_clearance, selected
from jrbd._kinematics.junctions import posture_at
from jrbd._kinematics.targets import Target
from jrbd._linalg.damped import damped_solve
from jrbd._model.configuration import Q, Scalar, V, checked_robot, integrate, normal_samples
from jrbd._model.robot import Robot

Targets = Target | Sequence[Target]


class InverseKinematics(NamedTuple):
    q: Q
    residual: Errors
    """Each target's `pose_error`."""
    converged: Bool[Array, ""]


def inverse_kinematics(
    robot: Robot,
    targets: Targets,
    q0: Q | None = None,
    *,
    joints: Sequence[str] | None = None,
    restarts: int = 200,
    iterations: int = 100,
    damping: Scalar | float = 1e-6,
    position_tolerance: Scalar | float = 5e-4,
    rotation_tolerance: Scalar | float = 5e-3,
    max_step: Scalar | float = 1.0,
    limits: bool | tuple[ArrayLike, ArrayLike] = True,
    key: PRNGKeyArray | None = None,
    obstacles: AnyObstacles = None,
    clearance: Scalar | float | None = None,
) -> InverseKinematics:
    """A configuration that reaches one target or several, by damped least squares with restarts.

    If none is found, `q` is the one of least weighted squared error, in m and rad, and `converged` is false.

    Derivatives in the targets and the robot are implicit: the least motion, of the joints that are not at a limit,
    that keeps the errors as they are. Where the solver has not converged they are damped, and only finite.

    Args:
        q0: Tried first, and kept if it converges. By default the middle of each range, and neutral where there is
            none. Joints that are not solved for keep their values from it.
        joints: Those to solve for. By default all that move a target.
        restarts: The most further starts to try. A problem stops at its first solution.
        iterations: The most for each start. A start that stalls is given up sooner.
        damping: The least that is added to the diagonal of `J Jᵀ`. More is added while the error is large.
        position_tolerance, rotation_tolerance: The largest errors, in m and rad, that count as reached.
        max_step: The most that one iteration moves any degree of freedom.
        limits: Whether to keep to the robot's position limits, or `(lower, upper)` to keep to instead.
        key: Seeds the restarts. None is a fixed seed.
        obstacles: One `Obstacles` or a list, to keep clear of.
        clearance: The least distance, in m, to keep in the robot's own pairs and from the obstacles. `converged` then
            also means that it is kept. By default zero if there are obstacles; without either, nothing is avoided.
    """
    check_count("restarts", restarts, 0)
    check_count("iterations", iterations, 1)
    check_sign(may_be_zero=False, max_step=max_step)
    check_sign(may_be_zero=True, damping=damping)
    check_sign(may_be_zero=True, position_tolerance=position_tolerance, rotation_tolerance=rotation_tolerance)
    if isinstance(targets, list | tuple) and not targets:
        raise Error("`targets` is empty.")
    seed = 0.0 if key is None else normal_samples(key, checked_robot(robot).nq)
    numbers: Any = (*_limits(checked_robot(robot), limits), seed, damping, max_step)
    numbers += position_tolerance, rotation_tolerance, obstacles, checked_clearance(obstacles, clearance)
    return _inverse_kinematics(robot, targets, q0, *numbers, joints, restarts, iterations)  # pyright: ignore


def _limits(robot: Robot, limits: Any) -> tuple[Any, Any]:
    if isinstance(limits, bool | np.bool_):
        return (robot.lower, robot.upper) if limits else (-np.inf, np.inf)
    if not isinstance(limits, tuple | list) or len(limits) != 2:
        raise Error("`limits` must be True, False or `(lower, upper)`.")
    lower, upper = map(as_array, ("lower", "upper"), limits)
    try:
        np.broadcast_shapes(lower.shape, upper.shape)
    except ValueError:
        raise Error(f"`limits` has shapes {lower.shape} and {upper.shape}, which do not broadcast.") from None
    if not is_traced(limits) and not np.less_equal(lower, upper).all():
        raise Error("`limits` holds NaN, or a lower limit that exceeds its upper one.")
    return limits[0], limits[1]


def _independent_groups(
    robot: Robot, targets: Sequence[Target], joints: Sequence[str] | None, may_collide: bool
) -> Iterator[Any]:
    """Targets that share no joint with the rest, and their joints. Solved apart, they need not all be lucky at once.

    Limbs that may collide are not independent.
    """
    tree, allowed = robot._tree, selected(robot, joints).dofs
    groups: list[tuple[list[int], set[int]]] = []
    for k, target in enumerate(targets):
        moves = tree.moved_by[tree.frame_segments[robot.frame_index(target.frame)]]
        members, dofs = [k], set(np.intersect1d(allowed, tree.v_expansion.source[moves]).tolist())
        for other in [group for group in groups if may_collide or group[1] & dofs]:
            groups.remove(other)
            members, dofs = other[0] + members, other[1] | dofs
        groups.append((members, dofs))
    for members, dofs in groups:
        if names := tuple(name for name, (_, own) in tree.slices.items() if own.start in dofs):
            yield tuple(targets[k] for k in members), names


@public(fused=False)
def _inverse_kinematics(
    robot: Robot,
    targets: Targets,
    q0: Q | None,
    lower: PerCoordinate,
    upper: PerCoordinate,
    seed: PerCoordinate,
    damping: Scalar,
    max_step: Scalar,
    position_tolerance: Scalar,
    rotation_tolerance: Scalar,
    obstacles: AnyObstacles,
    clearance: Scalar | None,
    joints: Sequence[str] | None,
    restarts: int,
    iterations: int,
) -> InverseKinematics:
    tree, targets = robot._tree, (targets,) if isinstance(targets, Target) else targets
    lower, upper = jnp.where(tree.is_quaternion, -np.inf, lower), jnp.where(tree.is_quaternion, np.inf, upper)
    if q0 is None:
        neutral = jnp.clip(np.array(tree.neutral, lower.dtype), lower, upper)
        q0 = jnp.where(jnp.isfinite(upper - lower), (lower + upper) / 2, neutral)
    settings, q = jnp.stack([damping, jnp.minimum(max_step, 1e6), position_tolerance, rotation_tolerance]), q0
    for group, names in _independent_groups(robot, targets, joints, clearance is not None):
        q = _solution(
            (names, restarts, iterations), robot, group, q, lower, upper, seed, settings, obstacles, clearance
        )
    errors, is_reached = _outcome(robot, targets, q, settings)
    if clearance is not None:
        is_reached &= distances.clearance(robot, q, obstacles) >= clearance
    # Traced limits and first guesses could not be refused.
    return InverseKinematics(q, errors, is_reached & (lower <= upper).all() & jnp.isfinite(q).all())


@public
def _outcome(robot: Robot, targets: Targets, q: Q, settings: Float[Array, "4"]) -> tuple[Errors, Array]:
    assert not isinstance(targets, Target)
    errors = linearized(robot, q, targets, np.zeros(0, int))[0]
    return errors, is_solved(errors, targets, *settings[2:])


def _solution(options: tuple[Any, ...], *problem: Any) -> Q:
    rule = functools.partial(_solution_tangent, options)
    return call_with_tangent(lambda *problem: search(*problem, *options), rule, *problem, symbolic_zeros=False)


def _solution_tangent(options: tuple[Any, ...], problem: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Q, Q]:
    """The search runs once, in a kernel of its own, so the derivative is always that of the solution returned."""
    (robot, targets, _, lower, upper, _, settings, obstacles, clearance), q = problem, _solution(options, *problem)
    # Joints that are not solved for follow `q0`, and those at a limit follow the limit.
    follow = jnp.where(q <= lower, tangents[3], jnp.where(q >= upper, tangents[4], 0))
    forced = jnp.where(selected(robot, options[0]).in_q, follow, tangents[2])
    change = jax.jvp(lambda r, t, q: _outcome(r, t, q, settings)[0], (robot, targets, q), (*tangents[:2], forced))[1]
    limits, intrusion = (lower, upper), None
    if clearance is not None:
        values = functools.partial(_shortfall_values, settings=settings, joints=options[0])
        intrusion = jax.jvp(values, (robot, q, obstacles, clearance), (tangents[0], forced, *tangents[7:]))[1]
    avoided = obstacles, clearance, intrusion
    return q, forced + _correction(robot, targets, q, *limits, settings, change, *avoided, options[0])


def _held_pairs(
    robot: Robot, q: Q, obstacles: AnyObstacles, clearance: Scalar, settings: Array, joints: Any
) -> Shortfalls:
    """A solution that avoidance has shaped is about one margin beyond the clearance, so within two."""
    reach = clearance + 2 * margin(jax.lax.stop_gradient(settings[2]))
    return shortfalls(robot, posture_at(robot, q), obstacles, reach, selected(robot, joints).dofs, jnp.array(True))


@public
def _shortfall_values(
    robot: Robot, q: Q, obstacles: AnyObstacles, clearance: Scalar, settings: Float[Array, "4"], joints: Any
) -> Float[Array, "groups"]:
    return _held_pairs(robot, q, obstacles, clearance, settings, joints).values


@public
def _correction(
    robot: Robot,
    targets: Targets,
    q: Q,
    lower: Q,
    upper: Q,
    settings: Float[Array, "4"],
    change: Errors,
    obstacles: AnyObstacles,
    clearance: Scalar | None,
    intrusion: Float[Array, "groups"] | None,
    joints: Any,
) -> Q:
    """The least change in `q` that undoes a `change` in the errors and, where it still can, one in the shortfalls."""
    assert not isinstance(targets, Target)
    selection, zero = selected(robot, joints), jnp.zeros(robot.nv, q.dtype)
    errors, residual, J = linearized(robot, q, targets, selection.dofs)
    damping = jnp.where(is_solved(errors, targets, *settings[2:]), 0, residual @ residual)
    damping += 0.01 * jnp.finfo(q.dtype).eps ** 0.5 * (J**2).sum()
    is_held = jnp.logical_or(*on_limits(selection, q, lower, upper))
    J = jnp.where(is_held, 0, J)

    def undoing(rows: Array, change: Array) -> Array:
        return -damped_solve(rows, change, damping, refinements=2)

    rates = undoing(J, weighted(change, targets))
    if clearance is not None and intrusion is not None and len(intrusion):
        rows = jnp.where(is_held, 0, _held_pairs(robot, q, obstacles, clearance, settings, joints).jacobian)
        # Only motions that leave the targets where they are may serve.
        self_motions = jnp.stack([row + undoing(J, J @ row) for row in rows])
        rates += undoing(self_motions, intrusion + rows @ rates)
    step: V = zero.at[selection.dofs].set(rates)
    return jax.jvp(lambda d: integrate(robot, q, d), (zero,), (step,))[1]
