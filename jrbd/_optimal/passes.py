"""The passes of iLQR along the horizon, with multiple shooting as in FDDP (Mastalli and others, 2020).

Each state of a first guess may miss the step from the one before it by a gap. A step of size `α` closes the share `α`
of every gap, so one number says how much of the first gaps is still open.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jrbd._model.configuration import Scalar
from jrbd._optimal.jacobians import linearized, sheared, step_jacobians
from jrbd._optimal.multipliers import Multipliers, PerInequality
from jrbd._optimal.problem import Inputs, Problem, States, Time, half_square, times
from jrbd._optimal.riccati import Law, Quadratic, Value, backed_up, minimized, with_last_input
from jrbd._simulation.methods import X
from jrbd._simulation.stepping import Tangent, U, robot_of, state_difference, state_integrate
from jrbd.spatial._algebra import symmetric

Gaps = Float[Array, "steps ndx"]


class Plan(NamedTuple):
    xs: States
    us: Inputs
    gs: PerInequality
    """The values of the inequalities."""
    cost: Scalar
    openness: Scalar
    """The share of the first gaps that is left."""


class Sweep(NamedTuple):
    """What a backward pass finds."""

    laws: Law
    slopes: Inputs
    """Of the cost in each `k`."""
    sides: Inputs
    costates: Float[Array, "steps+1 ndx"]
    """The gradients of the cost to go."""
    change: Scalar
    """In the augmented cost, that the full step is expected to make."""
    noise: Scalar
    """About how much rounding the states changes that cost."""
    is_sound: Bool[Array, ""]


def _walked(problem: Problem, advance: Callable[[X, Any, Time], Any], rows: Any, steps: int, openness: Scalar) -> Any:
    """A plan and its cost. `advance` gives a step's input, its next state, and anything else to stack."""

    def visit(carry: tuple[X, Scalar], row: tuple[Any, Time]) -> Any:
        (x, cost), (given, t) = carry, row
        u, following, other = advance(x, given, t)
        cost += half_square(problem.residual(x, u, t))
        return (following, cost), (following, u, problem.inequality(x, u, t), other)

    first = problem.x0, jnp.zeros((), problem.x0.dtype)
    (x, cost), (xs, us, gs, others) = jax.lax.scan(visit, first, (rows, times(steps)))
    end = x, us[-1], jnp.int32(steps)
    cost += half_square(problem.final_residual(*end))
    xs, gs = jnp.concatenate([problem.x0[None], xs]), jnp.concatenate([gs, problem.inequality(*end)[None]])
    # A state that no residual reads must not hide a failure.
    return Plan(xs, us, gs, jnp.where(jnp.isfinite(x).all(), cost, jnp.nan), openness), others


def first_plan(problem: Problem, us: Inputs, xs: States | None) -> tuple[Plan, Gaps]:
    """The first guess, within the input limits and from `x0`. Without `xs`, it is a rollout and has no gaps."""

    def advance(x: X, given: tuple[U, X | None], t: Time) -> tuple[U, X, Tangent]:
        u, guess = problem.clipped(given[0]), given[1]
        reached = problem.step(x, u, t)
        if guess is None:
            return u, reached, jnp.zeros(problem.ndx, x.dtype)
        return u, guess, state_difference(problem.plant, guess, reached)

    return _walked(problem, advance, (us, None if xs is None else xs[1:]), len(us), jnp.ones((), us.dtype))


def forward_pass(problem: Problem, plan: Plan, gaps: Gaps, laws: Law, size: Scalar) -> Plan:
    openness = (1 - size) * plan.openness

    def advance(x: X, given: tuple[X, U, Law, Tangent], t: Time) -> tuple[U, X, None]:
        old_x, old_u, law, gap = given
        u = problem.clipped(old_u + size * law.k + law.K @ state_difference(problem.plant, old_x, x))
        return u, state_integrate(problem.plant, problem.step(x, u, t), -openness * gap), None

    return _walked(problem, advance, (plan.xs[:-1], plan.us, laws, gaps), len(plan.us), openness)[0]


def _stage_cost(problem: Problem, residual: Any, x: X, u: U, t: Time, g: Array, own: Multipliers) -> Quadratic:
    """By Gauss-Newton."""
    r, J = linearized(problem, residual, x, u, t)
    cost = Quadratic.split(r @ J, symmetric(J.T @ J), problem.ndx)
    if not problem.inequalities:
        return cost
    pressures = own.pressures(g)

    def pressing() -> Quadratic:
        G = jnp.where(pressures[:, None] > 0, linearized(problem, problem.inequality, x, u, t)[1], 0)
        return Quadratic.split(pressures @ G, symmetric((G.T * own.penalties) @ G), problem.ndx)

    return cost.plus(jax.lax.cond((pressures > 0).any(), pressing, lambda: jax.tree.map(jnp.zeros_like, cost)))


class _Totals(NamedTuple):
    value: Value
    change: Scalar
    variance: Scalar
    """Of the cost, if each state has an error of the size of its largest entry."""
    curvature: Scalar
    """The mean cost of that error, to second order."""
    is_convex: Bool[Array, ""]


def backward_pass(problem: Problem, plan: Plan, gaps: Gaps, multipliers: Multipliers, damping: Scalar | float) -> Sweep:
    """Linearises as it goes, so that `A` and `B` are never stored."""
    robot, steps, zero = robot_of(problem.plant), len(plan.us), jnp.zeros_like(plan.cost)
    own, last = jax.tree.map(lambda x: x[:-1], multipliers), jax.tree.map(lambda x: x[-1], multipliers)
    final = _stage_cost(problem, problem.final_residual, plan.xs[-1], plan.us[-1], jnp.int32(steps), plan.gs[-1], last)

    def visit(totals: _Totals, row: tuple[X, U, Time, X, Array, Multipliers, Tangent]) -> Any:
        x, u, t, next_x, g, own, first_gap = row
        dynamics, gap, following = step_jacobians(problem, x, u, t), plan.openness * first_gap, totals.value
        stage = _stage_cost(problem, problem.residual, x, u, t, g, own)
        if problem.inequalities:
            stage = with_last_input(stage, t == steps - 1, final, dynamics, gap)
        room = problem.limits and (problem.limits[0] - u, problem.limits[1] - u)
        if sparse := sheared(problem, dynamics, next_x[robot.nq :] + gap[robot.nv :]):
            Q = backed_up(stage, sparse[1], following.shifted(gap).through(sparse[0]), robot.nv)
        else:
            Q = backed_up(stage, dynamics, following.shifted(gap))
        best = minimized(Q, damping, room)
        change = totals.change + best.change + gap @ (following.x + following.xx @ gap / 2)
        scale = jnp.maximum(x**2, 1).max()
        variance = totals.variance + scale * (following.x @ following.x)
        curvature = totals.curvature + scale * jnp.trace(following.xx)
        totals = _Totals(best.value, change, variance, curvature, totals.is_convex & best.is_convex)
        return totals, (best.law, Q.u, best.sides, best.value.x)

    end = _Totals(Value(final.x, final.xx), zero, zero, zero, jnp.array(True))
    rows = plan.xs[:-1], plan.us, times(steps), plan.xs[1:], plan.gs[:-1], own, gaps
    totals, (laws, slopes, sides, costates) = jax.lax.scan(visit, end, rows, reverse=True)
    rounding = 4 * jnp.finfo(zero.dtype).eps
    noise = rounding * (plan.cost + jnp.sqrt(totals.variance) + rounding * abs(totals.curvature))
    is_sound = totals.is_convex & jnp.isfinite(totals.change + noise)
    return Sweep(laws, slopes, sides, jnp.concatenate([costates, final.x[None]]), totals.change, noise, is_sound)
