"""The search for a configuration: Levenberg-Marquardt with restarts, as one loop inside the kernel.

Each lane goes through its own attempts and stops at its first solution. The damping grows with the error, as in
Sugihara, "Solvability-unconcerned inverse kinematics by the Levenberg-Marquardt method" (2011).

With a clearance to keep, a restart first heads for the targets through whatever is in its way, since going round would
trap it. Once it is near them, the pairs that are too close join the errors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jrbd._boundary import public
from jrbd._collision.obstacles import AnyObstacles
from jrbd._ik.avoidance import margin, shortfalls
from jrbd._ik.selection import Selection, selected
from jrbd._kinematics.junctions import posture_at
from jrbd._kinematics.targets import Target, error_and_jacobian
from jrbd._linalg.damped import damped_solve
from jrbd._model.configuration import Q, Scalar, V, integrate, normalize
from jrbd._model.robot import Robot

Errors = Float[Array, "targets 6"]
PerCoordinate = Float[Array, "#nq"]

# An attempt is given up if this many iterations do not shrink its squared error by the factor for its kind.
_PATIENCE = 5
_FIRST, _RESTART, _POLISH = 0.95, 0.6, 1 - 1e-6
_CAUTION = 0.1
"""The damping of an attempt's first step, as a multiple of its squared error."""
_NEAR = 0.05, 0.3
"""The errors, in m and rad, within which a restart starts to avoid collisions."""


def linearized(robot: Robot, q: Q, targets: Sequence[Target], dofs: np.ndarray) -> tuple[Errors, Array, Array]:
    """The errors; those that a target sets, weighted, as one vector; and that vector's Jacobian in these dofs."""
    posture = posture_at(robot, q)
    errors, jacobians = map(jnp.stack, zip(*(error_and_jacobian(robot, posture, target) for target in targets)))
    return errors, weighted(errors, targets), weighted(jacobians[..., dofs], targets)


def weighted(rows: Float[Array, "targets 6 *n"], targets: Sequence[Target]) -> Float[Array, "rows *n"]:
    is_set = np.repeat([[target.position is not None, target.rotation is not None] for target in targets], 3, 1)
    scales = [jnp.sqrt(jax.lax.stop_gradient(target.weight)) for target in targets]
    return jnp.concatenate([scale * x[mask] for scale, x, mask in zip(scales, rows, is_set)])


def is_solved(
    errors: Errors, targets: Sequence[Target], position_tolerance: Scalar, rotation_tolerance: Scalar
) -> Array:
    tolerances = jnp.stack([position_tolerance, rotation_tolerance])[None]
    squares = (errors.reshape(-1, 2, 3) ** 2).sum(-1)
    is_near = (squares <= tolerances * abs(tolerances)).all(1)  # Nothing meets a negative tolerance.
    return (is_near | jnp.stack([target.weight == 0 for target in targets])).all()


def on_limits(selection: Selection, q: Q, lower: Q, upper: Q) -> tuple[Array, Array]:
    """Whether each selected dof is at its lower limit, and whether at its upper."""
    i, has_limits = selection.coordinates, selection.has_limits
    return (q[i] <= lower[i]) & has_limits, (q[i] >= upper[i]) & has_limits


def _restart(robot: Robot, q0: Q, lower: Q, upper: Q, seed: Q, attempt: Array) -> Q:
    """A Kronecker sequence, which covers the ranges evenly. A translation without limits keeps its value."""
    primes = (n for n in range(2, 20 * robot.nq + 20) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    strides = np.sqrt([next(primes) for _ in range(robot.nq)]) % 1
    share = seed + attempt.astype(q0.dtype) * strides.astype(q0.dtype)
    share -= jnp.floor(share) + 0.5
    unlimited = np.where(robot._tree.is_angle, 2 * np.pi, 0).astype(q0.dtype)
    width = jnp.where(upper - lower < 2 * np.pi, upper - lower, unlimited)
    middle = jnp.clip(q0, lower + width / 2, upper - width / 2)
    return jnp.where(robot._tree.is_quaternion, share, middle + width * share)


class _Search(NamedTuple):
    q: Q
    """To be tried next."""
    base: Q
    """The best of this attempt, from where `step` leads to `q`."""
    step: V
    cost: Scalar
    """Of `base`."""
    caution: Scalar
    goal: Scalar
    """The cost to get below by the next review."""
    iteration: Int[Array, ""]
    attempt: Int[Array, ""]
    best: Q
    best_cost: Scalar
    is_avoiding: Bool[Array, ""]
    """Whether this attempt's costs count collisions by now."""
    is_done: Bool[Array, ""]


def _avoiding_from(s: _Search, is_near: Bool[Array, ""]) -> _Search:
    """An attempt that has just come near its targets starts afresh, since its costs so far are of another kind."""
    is_new = is_near & ~s.is_avoiding
    cost, goal = (jnp.where(is_new, np.inf, x) for x in (s.cost, s.goal))
    return s._replace(
        cost=cost, goal=goal, iteration=jnp.where(is_new, 0, s.iteration), is_avoiding=s.is_avoiding | is_near
    )


@public
def search(
    robot: Robot,
    targets: Target | Sequence[Target],
    q0: Q,
    lower: PerCoordinate,
    upper: PerCoordinate,
    seed: PerCoordinate,
    settings: Float[Array, "4"],
    obstacles: AnyObstacles,
    clearance: Scalar | None,
    joints: tuple[str, ...],
    restarts: int,
    iterations: int,
) -> Q:
    """The first configuration found within the tolerances, or else the one of least error."""
    assert not isinstance(targets, Target)
    selection, (damping, max_step, *tolerances) = selected(robot, joints), settings
    infinity, caution, zero = *np.array([np.inf, _CAUTION], q0.dtype), jnp.zeros(robot.nv, q0.dtype)

    def allowed(q: Q) -> Q:
        return jnp.where(selection.in_q, jnp.clip(q, lower, upper), q0)

    def iterate(s: _Search) -> _Search:
        errors, residual, J = linearized(robot, s.q, targets, selection.dofs)
        solved = is_solved(errors, targets, *tolerances)
        if clearance is not None:
            s = _avoiding_from(s, solved | is_solved(errors, targets, *np.array(_NEAR, q0.dtype)))
            beyond = margin(tolerances[0])
            short = shortfalls(
                robot, posture_at(robot, s.q), obstacles, clearance + beyond, selection.dofs, s.is_avoiding
            )
            residual, J = jnp.concatenate([residual, short.values]), jnp.concatenate([J, short.jacobian])
            solved &= (short.values >= -0.9 * beyond).all()
        cost, slope = residual @ residual, residual @ J
        is_better, is_best = cost < s.cost, solved | (cost < s.best_cost)
        at_lower, at_upper = on_limits(selection, s.q, lower, upper)
        J = jnp.where((at_lower & (slope > 0)) | (at_upper & (slope < 0)), 0, J)
        step = -damped_solve(J, residual, s.caution * cost + damping)
        step *= max_step / jnp.maximum(abs(step).max(initial=0), max_step)
        # A step that made things worse is taken again, shorter.
        step = jnp.where(is_better, zero.at[selection.dofs].set(step), s.step * 0.3)
        base, best = jnp.where(is_better, s.q, s.base), jnp.where(is_best, s.q, s.best)
        least = jnp.where(is_better, cost, s.cost)

        is_review, is_last = s.iteration % _PATIENCE == 0, s.attempt >= restarts
        is_over = (is_review & ~(least < s.goal)) | (s.iteration >= iterations)
        progress = jnp.where(s.attempt > restarts, _POLISH, jnp.where(s.attempt == 0, _FIRST, _RESTART))
        # After the last restart, one more attempt polishes the best of all, for a target that is out of reach.
        anew = jnp.where(is_last, best, _restart(robot, q0, lower, upper, seed, s.attempt))
        best_cost = jnp.where(is_best, cost, s.best_cost)
        if clearance is not None:  # The best so far may owe that to ignoring collisions, and the polish does not.
            best_cost = jnp.where(is_over & is_last, infinity, best_cost)
        return _Search(
            q=allowed(integrate(robot, jnp.where(is_over, anew, base), jnp.where(is_over, 0, step))),
            base=base,
            step=step,
            cost=jnp.where(is_over, infinity, least),
            caution=jnp.where(is_over, caution, jnp.where(is_better, s.caution * 0.7, s.caution * 4)),
            goal=jnp.where(is_over, infinity, jnp.where(is_review, least * progress, s.goal)),
            iteration=jnp.where(is_over, 0, s.iteration + 1),
            attempt=s.attempt + is_over.astype(np.int32),
            best=best,
            best_cost=best_cost,
            is_avoiding=jnp.where(is_over, is_last, s.is_avoiding),
            is_done=solved | (is_over & ((s.attempt > restarts) | (restarts == 0))),
        )

    q, count = allowed(normalize(robot, q0)), jnp.int32(0)
    # Without restarts there is no later attempt to mend what the first one has run into.
    is_avoiding = jnp.array(restarts == 0)
    first = _Search(q, q, zero, infinity, caution, infinity, count, count, q, infinity, is_avoiding, jnp.array(False))
    return jax.lax.while_loop(lambda s: ~s.is_done, iterate, first).best
