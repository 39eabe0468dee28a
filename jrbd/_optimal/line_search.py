"""Finds how far to go along a step of iLQR."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jrbd._model.configuration import Scalar
from jrbd._optimal.multipliers import Assessment, Multipliers, assessed
from jrbd._optimal.passes import Gaps, Plan, Sweep, forward_pass
from jrbd._optimal.problem import Problem

_SHORTEST_STEP = 2.0**-9


class Trial(NamedTuple):
    plan: Plan
    assessment: Assessment
    size: Scalar
    is_taken: Bool[Array, ""]
    is_blocked: Bool[Array, ""]
    """Whether the last step that was refused ran into inequalities, and would otherwise have done."""


def line_search(problem: Problem, plan: Plan, gaps: Gaps, multipliers: Multipliers, sweep: Sweep) -> Trial:
    """Halves the step until it does about as well as expected. If none does, the plan stays and the size is zero."""
    before = assessed(multipliers, plan.gs)
    # Closing gaps may have to cost something. Up to twice what is expected is then allowed.
    allowed = jnp.where(sweep.change > 0, 2.0, 0.1) * sweep.change
    noise = sweep.noise + 4 * jnp.finfo(plan.cost.dtype).eps * abs(before.added_cost)

    def shorten(last: Trial) -> Trial:
        size = last.size / 2
        trial = forward_pass(problem, plan, gaps, sweep.laws, size)
        after = assessed(multipliers, trial.gs)
        rise, added_rise = trial.cost - plan.cost, after.added_cost - before.added_cost
        is_taken = rise + added_rise <= size * allowed + noise
        is_blocked = (rise <= size * allowed) & (added_rise > size * abs(sweep.change))
        return Trial(trial, after, size, is_taken, jnp.where(is_taken, last.is_blocked, is_blocked))

    def goes_on(last: Trial) -> Array:
        return sweep.is_sound & ~last.is_taken & (last.size > _SHORTEST_STEP)

    no = jnp.array(False)
    found = jax.lax.while_loop(goes_on, shorten, Trial(plan, before, jnp.full_like(plan.cost, 2), no, no))
    unmoved = found._replace(plan=plan, assessment=before, size=jnp.zeros_like(plan.cost))
    return jax.tree.map(lambda new, old: jnp.where(found.is_taken, new, old), found, unmoved)
