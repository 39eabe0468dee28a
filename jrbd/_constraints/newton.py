"""Newton's method for the acceleration under soft constraints, which minimises `aᵀ M a / 2 - aᵀ force + cost(a)`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jrbd._constraints.penalties import Derivatives
from jrbd._constraints.soft import Memory, SoftConstraints
from jrbd._linalg.factors import Square
from jrbd._model.configuration import Scalar, V

_MOST_ITERATIONS = 100
_MOST_SEARCHES = 30
_SEARCH_TOLERANCE = 0.1
"""The share of its first slope that a line search may leave."""
_FARTHEST = 1e6
"""The end of a line search's bracket, until it has passed the minimum."""
_SHRINKING = 0.8
"""Within a bracket, a move must be this much shorter than the last, or the bracket is halved instead."""
_ROUNDING = 32
"""How many units in the last place of the forces count as no force."""
_STRICTER = 1e-3
"""An error that is left must be this much smaller than one that a step has just removed."""


class Solution(NamedTuple):
    a: V
    converged: Bool[Array, ""]
    memory: Memory
    """A one, which tells it from the zeros of a cold start, and then that of the constraints."""


class _Search(NamedTuple):
    t: Scalar
    low: Scalar
    high: Scalar
    """The minimum is between `low` and `high`."""
    move: Scalar
    """How far the last step went."""
    goes_on: Bool[Array, ""]
    steps: Int[Array, ""]


def _line_search(derivatives: Callable[[Scalar], Derivatives], decrement: Scalar, is_needed: Array) -> Scalar:
    """The step length at which the slope is about zero, by Newton's method within a bracket."""

    def refine(search: _Search) -> _Search:
        t, (slope, curvature) = search.t, derivatives(search.t)
        low, high = jnp.where(slope < 0, t, search.low), jnp.where(slope < 0, search.high, t)
        guess = t - slope / curvature
        # The last guess is not checked, so it must be near. Beyond a stiff row's kink a gentle slope may be far off.
        goes_on = (abs(slope) > _SEARCH_TOLERANCE * decrement) | (abs(guess - t) > t / 2)
        # Where friction turns around, the slope is a steep S, across which Newton's method would jump to and fro.
        is_closing_in = (high == _FARTHEST) | (abs(guess - t) < _SHRINKING * search.move)
        is_progress = (guess > low) & (guess < high) & is_closing_in
        following = jnp.where(is_progress, guess, jnp.where(goes_on, (low + high) / 2, t))
        goes_on &= search.steps < _MOST_SEARCHES
        return _Search(following, low, high, abs(following - t), goes_on, search.steps + 1)

    one = jnp.ones_like(decrement)
    first = _Search(t=one, low=0 * one, high=_FARTHEST * one, move=2 * one, goes_on=is_needed, steps=jnp.int32(1))
    return jax.lax.while_loop(lambda search: search.goes_on, refine, first).t


class _Iterate(NamedTuple):
    a: V
    unbalanced: V
    """`M a - force`."""
    gradient: V
    goes_on: Bool[Array, ""]
    steps: Int[Array, ""]


def minimise(
    constraints: SoftConstraints, mass: Square, force: V, guess: V, memory: Memory, tolerance: float
) -> Solution:
    """The minimum, to within `tolerance` times the trace of the mass matrix. It has no derivatives.

    The first step takes each row to stick, slide or let go as it did in `memory`. That is mostly right, whereas the
    last acceleration alone would put stiff rows on the wrong side, since their targets have moved.
    """
    constraints, (mass, force, guess, memory) = constraints.fixed(), jax.lax.stop_gradient((mass, force, guess, memory))
    recalling, is_warm = constraints.recalling(memory[1:]), memory[0] != 0
    eps, lightness = float(np.finfo(force.dtype).eps), 1 / jnp.diag(mass)
    enough = max(tolerance, eps**1.25) * jnp.trace(mass)

    def size(torque: V) -> Scalar:
        """About twice the cost that an unbalanced torque stands for."""
        return (lightness * torque) @ torque

    def iterate(last: _Iterate) -> _Iterate:
        recalls = is_warm & (last.steps == 0)  # That step need not descend, so it is taken whole.
        step = -recalling.newton_solve(mass, last.a, last.gradient, recalls)
        decrement, pushed = -last.gradient @ step, mass @ step
        noise = (_ROUNDING * eps) ** 2 * (size(force) + size(last.unbalanced))
        is_large = decrement > enough + noise

        line, slope, curvature = constraints.line(last.a, step), last.unbalanced @ step, pushed @ step
        searches = is_large & ~recalls
        t = _line_search(lambda t: line(t) + jnp.stack([slope + t * curvature, curvature]), decrement, searches)
        a, unbalanced = last.a + t * step, last.unbalanced + t * pushed
        gradient = unbalanced - constraints.torque(a)
        # A NaN fails both tests, so it never holds up the other lanes.
        goes_on = (is_large | recalls) & (size(gradient) > _STRICTER * enough + noise)
        return _Iterate(a, unbalanced, gradient, goes_on, last.steps + 1)

    unbalanced = mass @ guess - force
    first = _Iterate(guess, unbalanced, unbalanced - recalling.torque(guess), jnp.array(True), jnp.int32(0))
    last = jax.lax.while_loop(lambda state: state.goes_on & (state.steps < _MOST_ITERATIONS), iterate, first)
    converged = ~last.goes_on & jnp.isfinite(last.a).all() & ~constraints.overflows
    return Solution(last.a, converged, jnp.pad(constraints.memory(last.a), (1, 0), constant_values=1))
