"""The iterations of iLQR for one problem. They run inside one kernel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jrbd._model.configuration import Scalar
from jrbd._optimal.line_search import Trial, line_search
from jrbd._optimal.multipliers import Multipliers, assessed, updated
from jrbd._optimal.passes import Gaps, Plan, Sweep, backward_pass, first_plan
from jrbd._optimal.problem import Inputs, Problem, States
from jrbd._optimal.secant import Memory, corrected
from jrbd._simulation.methods import X
from jrbd._simulation.stepping import robot_of

Flag = Bool[Array, ""]

_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e8
_TIME_TO_STIFFEN = 25
"""In iterations."""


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


class _State(NamedTuple):
    plan: Plan
    gains: Array
    """Flat, so that a kernel carries them with one short loop."""
    multipliers: Multipliers
    memory: Memory
    last_error: Scalar
    """Of the inequalities, when the estimates last changed. Zero until they have."""
    last_change: Scalar
    """That the last step was expected to make. Infinite if the augmented cost has changed since."""
    damping: Scalar
    iterations_left: Int[Array, ""]
    is_converged: Flag
    is_over: Flag


def _next_damping(damping: Scalar, trial: Trial) -> Scalar:
    less = jnp.where(damping > 2 * _LEAST_DAMPING, damping / 10, 0)
    more = jnp.maximum(jnp.where(trial.is_taken, 10, 100) * damping, _LEAST_DAMPING)
    # An inequality that cuts a step short is in the next model, so damping would only slow that down.
    is_poor = (trial.size < 0.1) & ~(trial.is_taken & trial.is_blocked)
    return jnp.where(trial.size >= 0.5, less, jnp.where(is_poor, more, damping))


def _with_secant(sweep: Sweep, state: _State, has_gaps: Flag) -> Sweep:
    """The step, corrected if it is near a solution but no longer gains a digit an iteration."""
    change = abs(sweep.change)
    is_slow = ~has_gaps & (change < 3e-3 * state.plan.cost) & (change > 0.1 * state.last_change)
    k, extra = corrected(state.memory, sweep.slopes, sweep.laws.k, sweep.sides == 0, is_slow)
    return sweep._replace(laws=sweep.laws._replace(k=k), change=sweep.change + extra)


def _iterate(problem: Problem, settings: Settings, gaps: Gaps, widest_gap: Scalar, state: _State) -> _State:
    gap = state.plan.openness * widest_gap
    sweep = backward_pass(problem, state.plan, gaps, state.multipliers, state.damping)
    direction = _with_secant(sweep, state, gap > 0)
    trial = line_search(problem, state.plan, gaps, state.multipliers, direction)
    plan, assessment, size = trial.plan, trial.assessment, trial.size

    # Damping shrinks the step, and must not pass for being near the solution.
    change = abs(sweep.change) * (1 + state.damping)
    # Once rounding blinds the line search, steps go on for as long as they shrink. A far shorter step has met a kink.
    is_rounding = (jnp.maximum(size, 1 / 16) * change <= 4 * sweep.noise) & (change >= state.last_change)
    is_whole = sweep.is_sound & (gap <= settings.max_violation)
    is_settled = is_whole & ((change <= settings.tolerance**2 * plan.cost) | is_rounding)
    is_feasible = assessment.error <= settings.max_violation

    # New multipliers are due once they would gain far more than further steps with the old ones.
    is_due = ~is_feasible & (is_settled | (is_whole & (size == 1) & (change <= 0.1 * assessment.gain)))
    # Stiff penalties let each step find only a few of the active inequalities. So at first they give way,
    # if there is time for them to grow again.
    may_soften = (state.last_error == 0) & (state.iterations_left > _TIME_TO_STIFFEN)
    is_too_stiff = may_soften & trial.is_blocked & (size < 0.5) & ~is_due
    multipliers, stiffest = updated(
        state.multipliers, plan.gs, state.last_error, settings.max_violation, is_due, is_too_stiff
    )
    damping = jnp.where(is_settled, 0, jnp.where(is_too_stiff, state.damping, _next_damping(state.damping, trial)))
    is_candidate = is_whole & is_feasible & (state.damping == 0)
    is_hopeless = (damping > _MOST_DAMPING) | (stiffest * jnp.finfo(size.dtype).eps > settings.penalty)
    return _State(
        plan,
        sweep.laws.K.ravel(),
        multipliers,
        Memory(sweep.slopes, sweep.laws.k, size * direction.laws.k),
        last_error=jnp.where(is_due, assessment.error, state.last_error),
        last_change=jnp.where(is_due | is_too_stiff, np.inf, change),
        damping=damping,
        iterations_left=state.iterations_left - 1,
        # A plan whose cost rounding cannot improve has converged, even while its steps still shrink.
        is_converged=is_candidate & (is_settled | (change <= sweep.noise)),
        is_over=(is_candidate & is_settled) | is_hopeless,
    )


def _finite(x: Array, otherwise: Array | float) -> Array:
    return jnp.where(jnp.isfinite(x), x, otherwise)


def _usable(problem: Problem, plan: Plan) -> tuple[States, Inputs]:
    """Finite states and inputs, so that a failure does not spoil the next warm start. Only a first guess has others."""
    neutral = np.zeros(problem.x0.shape, problem.x0.dtype)
    neutral[: robot_of(problem.plant).nq] = robot_of(problem.plant)._tree.neutral

    def keep(last: X, x: X) -> tuple[X, X]:
        x = jnp.where(jnp.isfinite(x).all(), x, last)
        return x, x

    idle = _finite(problem.clipped(jnp.zeros_like(plan.cost)), 0)
    return jax.lax.scan(keep, jnp.asarray(neutral), plan.xs)[1], _finite(plan.us, idle)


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

    first = _State(
        plan,
        jnp.zeros(us.size * problem.ndx, us.dtype),
        multipliers,
        Memory(*jnp.zeros((3, *us.shape), us.dtype)),
        last_error=zero,
        last_change=zero + np.inf,
        damping=zero,
        iterations_left=jnp.int32(iterations),
        is_converged=jnp.array(False),
        is_over=~is_valid,
    )
    last = jax.lax.while_loop(
        lambda state: ~state.is_over & (state.iterations_left > 0),
        lambda state: _iterate(problem, settings, gaps, widest_gap, state),
        first,
    )
    plan, gains = last.plan, _finite(last.gains, 0).reshape(*us.shape, -1)
    violation = jnp.maximum(assessed(last.multipliers, plan.gs).violation, plan.openness * widest_gap)
    xs, us = _usable(problem, plan)
    made = iterations - last.iterations_left
    return OptimalPlan(xs, us, gains, plan.cost, violation, made, last.is_converged), last.multipliers
