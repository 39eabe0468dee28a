"""Strictly convex quadratic programmes with bounds on each variable."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jrbd._linalg.factors import Column, Square, factors, looped_solve, solve

# With more, the straight-line factors of a dense matrix take too long to compile.
_STRAIGHT_VARIABLES = 64


def is_large(variables: int) -> bool:
    return variables > _STRAIGHT_VARIABLES


def restricted(H: Square, g: Column, x: Column, is_held: Array) -> tuple[Square, Column]:
    """The linear system of the minimum over the other variables, with these held at their values in `x`."""
    held = jnp.where(is_held, x, 0)
    reduced = jnp.where(is_held[:, None], jnp.eye(len(g), dtype=g.dtype), jnp.where(is_held, 0, H))
    return reduced, jnp.where(is_held, held, -g - H @ held)


def _with_held(H: Square, g: Column, x: Column, is_held: Array) -> Column:
    matrix, right = restricted(H, g, x, is_held)
    if is_large(len(g)):
        return looped_solve(matrix, right[:, None])[:, 0]
    return solve(factors(matrix), right)


def active_set(H: Square, g: Column, lower: Column, upper: Column) -> Column:
    """For each variable -1, 0 or 1: at its lower bound, free, or at its upper bound.

    The primal method of Nocedal and Wright, *Numerical Optimization*, section 16.5: every iterate is feasible.
    """
    H, g, lower, upper = jax.lax.stop_gradient((H, g, lower, upper))
    index, noise = jnp.arange(len(g)), 8 * jnp.finfo(g.dtype).eps

    def iterate(state: Any) -> Any:
        x, side, count, _ = state
        goal = _with_held(H, g, x, side != 0)
        reached = jnp.clip(goal, lower, upper)
        is_blocked = reached != goal
        shares = jnp.where(is_blocked, (reached - x) / jnp.where(is_blocked, goal - x, 1), 1)
        is_first = is_blocked & (shares == shares.min())
        stopped = jnp.where(is_first, reached, jnp.clip(x + shares.min() * (goal - x), lower, upper))
        # A bound that pulls, rather than pushes, is released: the one that pulls most.
        pull = jnp.where(lower < upper, side * (H @ goal + g) - noise * (abs(H) @ abs(goal) + abs(g)), 0)
        released = jnp.where((index == pull.argmax()) & (pull > 0), 0, side)
        side = jnp.where(is_blocked.any(), jnp.where(is_first, jnp.sign(goal - reached), side), released)
        return stopped, side, count + 1, is_blocked.any() | (pull > 0).any()

    first = jnp.clip(0, lower, upper), jnp.where(lower < upper, 0, jnp.ones_like(g)), np.int32(0), np.True_
    return jax.lax.while_loop(lambda state: state[3] & (state[2] < 20 * len(g)), iterate, first)[1]


def minimize_in_box(H: Square, g: Column, lower: Column, upper: Column) -> Column:
    """The `x` within the bounds that minimises `x H x / 2 + g x`.

    Given the active bounds, the KKT conditions are one linear system. Only its solution is differentiated.
    """
    if not len(g):
        return g
    side = active_set(H, g, lower, upper)
    x = _with_held(H, g, jnp.where(side < 0, lower, upper), side != 0)
    return jnp.where(x < lower, lower, jnp.where(x > upper, upper, x))  # Rounding must not cross a bound.
