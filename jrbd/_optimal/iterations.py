"""The iterations of iLQR for one problem. They run inside one kernel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jrbd._model.configuration import Scalar
from jrbd._optimal.multipliers import Assessment, Multipliers, assessed, updated
from jrbd._optimal.passes import Gaps, Plan, Sweep, backward_pass, first_plan, forward_pass
from jrbd._optimal.problem import Inputs, Problem, States

Flag = Bool[Array, ""]

_SHORTEST_STEP = 2.0**-9
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e8


class OptimalPlan(NamedTuple):
    xs: States
    us: Inputs
    gains: Float[Array, "steps nu ndx"]
    """For `u = us[t] + gains[t] @ state_difference(plant, xs[t], x)`. Zero for an input that a limit holds."""
    cost: Scalar
    """Of the residuals."""
    violation: Scalar
    """The most by which an inequality exceeds zero, or a state misses the step from the one before it."""
    iterations: Int[Array, ""]
    converged: Flag


class Settings(NamedTuple):
    tolerance: Scalar
    max_violation: Scalar
    penalty: Scalar


class _Trial(NamedTuple):
    plan: Plan
    assessment: Assessment
    size: Scalar
    is_taken: Flag


class _State(NamedTuple):
    plan: Plan
    gains: Array
    """Flat, so that a kernel carries them with one short loop."""
    multipliers: Multipliers
    last_error: Scalar
    """Of the inequalities, when the multipliers last changed."""
    last_change: Scalar
    damping: Scalar
    iteration: Int[Array, ""]
    is_converged: Flag
    is_hopeless: Flag


def _line_search(problem: Problem, plan: Plan, gaps: Gaps, multipliers: Multipliers, sweep: Sweep) -> _Trial:
    """Halves the step until it does about as well as expected. If none does, the plan stays and the size is zero."""
    before = assessed(multipliers, plan.gs)
    # Closing gaps may have to cost something. Up to twice what is expected is then allowed.
    allowed = jnp.where(sweep.change > 0, 2.0, 0.1) * sweep.change
    noise = sweep.noise + 4 * jnp.finfo(plan.cost.dtype).eps * abs(before.added_cost)

    def shorten(last: _Trial) -> _Trial:
        size = last.size / 2
        trial = forward_pass(problem, plan, gaps, sweep.laws, size)
        after = assessed(multipliers, trial.gs)
        rise = trial.cost - plan.cost + (after.added_cost - before.added_cost)
        return _Trial(trial, after, size, rise <= size * allowed + noise)

    def goes_on(last: _Trial) -> Flag:
        return sweep.is_sound & ~last.is_taken & (last.size > _SHORTEST_STEP)

    found = jax.lax.while_loop(goes_on, shorten, _Trial(plan, before, jnp.full_like(plan.cost, 2), jnp.array(False)))
    unmoved = _Trial(plan, before, jnp.zeros_like(plan.cost), found.is_taken)
    return jax.tree.map(lambda new, old: jnp.where(found.is_taken, new, old), found, unmoved)


def _next_damping(damping: Scalar, size: Scalar) -> Scalar:
    less = jnp.where(damping > 2 * _LEAST_DAMPING, damping / 10, 0)
    more = jnp.maximum(jnp.where(size > 0, 10, 100) * damping, _LEAST_DAMPING)
    return jnp.where(size >= 0.5, less, jnp.where(size < 0.1, more, damping))


def _iterate(problem: Problem, settings: Settings, gaps: Gaps, widest_gap: Scalar, state: _State) -> _State:
    sweep = backward_pass(problem, state.plan, gaps, state.multipliers, state.damping)
    plan, assessment, size, _ = _line_search(problem, state.plan, gaps, state.multipliers, sweep)

    # Damping shrinks the step, and must not pass for being near the solution.
    change = abs(sweep.change) * (1 + state.damping)
    # Once rounding blinds the line search, steps go on for as long as they shrink.
    is_rounding = (jnp.maximum(size, _SHORTEST_STEP) * change <= 4 * sweep.noise) & (change >= state.last_change)
    is_whole = sweep.is_sound & (state.plan.openness * widest_gap <= settings.max_violation)
    is_settled = is_whole & ((change <= settings.tolerance * plan.cost) | is_rounding)
    is_feasible = assessment.error <= settings.max_violation

    # New multipliers are due once they would gain more than further steps with the old ones.
    is_due = ~is_feasible & (is_settled | (is_whole & (change <= assessment.gain)))
    multipliers, stiffest = updated(state.multipliers, plan.gs, state.last_error, settings.max_violation, is_due)
    damping = jnp.where(is_settled, 0, _next_damping(state.damping, size))
    return _State(
        plan,
        sweep.laws.K.ravel(),
        multipliers,
        last_error=jnp.where(is_due, assessment.error, state.last_error),
        last_change=jnp.where(is_due, np.inf, change),
        damping=damping,
        iteration=state.iteration + 1,
        is_converged=is_settled & is_feasible & (state.damping == 0),
        is_hopeless=(damping > _MOST_DAMPING) | (stiffest * jnp.finfo(size.dtype).eps > settings.penalty),
    )


def _finite(x: Array, otherwise: Array | float) -> Array:
    return jnp.where(jnp.isfinite(x), x, otherwise)


def solve(
    iterations: int, problem: Problem, settings: Settings, us: Inputs, xs: States | None
) -> tuple[OptimalPlan, Multipliers]:
    plan, gaps = first_plan(problem, us, xs)
    zero = jnp.zeros_like(plan.cost)
    widest_gap = jax.lax.scan(lambda widest, gap: (jnp.maximum(widest, abs(gap).max()), None), zero, gaps)[0]
    multipliers = Multipliers(jnp.zeros_like(plan.gs), jnp.full_like(plan.gs, settings.penalty))
    # Traced limits and guesses could not be refused.
    is_valid = jnp.isfinite(plan.cost + widest_gap + assessed(multipliers, plan.gs).added_cost)
    if problem.limits:
        is_valid &= (problem.limits[0] <= problem.limits[1]).all()

    gains = jnp.zeros(us.size * problem.ndx, us.dtype)
    first = _State(plan, gains, multipliers, zero, zero + np.inf, zero, jnp.int32(0), jnp.array(False), ~is_valid)
    last = jax.lax.while_loop(
        lambda state: ~state.is_converged & ~state.is_hopeless & (state.iteration < iterations),
        lambda state: _iterate(problem, settings, gaps, widest_gap, state),
        first,
    )
    plan, gains = last.plan, _finite(last.gains, 0).reshape(*us.shape, -1)
    violation = jnp.maximum(assessed(last.multipliers, plan.gs).violation, plan.openness * widest_gap)
    # Only a first guess can hold what is not finite.
    xs, us = _finite(plan.xs, problem.x0), _finite(plan.us, _finite(problem.clipped(zero), 0))
    return OptimalPlan(xs, us, gains, plan.cost, violation, last.iteration, last.is_converged), last.multipliers
