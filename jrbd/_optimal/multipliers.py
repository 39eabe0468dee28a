"""The augmented Lagrangian of the inequalities: Birgin and Martínez, *Practical Augmented Lagrangian Methods* (2014).

An inequality `g <= 0` with the multiplier `λ` and the penalty `ρ` adds `s (λ + ρ s / 2)` to the cost, where
`s = max(g, -λ / ρ)`. At a solution every `s` is zero: each inequality is just met, or has no multiplier.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._model.configuration import Scalar

PerInequality = Float[Array, "*steps inequalities"]

_GROWTH = 10.0
_WANTED_PROGRESS = 0.1


class Multipliers(NamedTuple):
    """For each step, then for the last state."""

    estimates: PerInequality
    penalties: PerInequality

    def misses(self, g: PerInequality) -> PerInequality:
        return jnp.maximum(g, -self.estimates / self.penalties)

    def pressures(self, g: PerInequality) -> PerInequality:
        """The slope of the added cost in `g`, which is the next estimate."""
        return jnp.maximum(self.estimates + self.penalties * g, 0)


class Assessment(NamedTuple):
    added_cost: Scalar
    gain: Scalar
    """About how much new estimates would raise the least cost."""
    error: Scalar
    """The largest `|s|`."""
    violation: Scalar


def assessed(multipliers: Multipliers, gs: PerInequality) -> Assessment:
    def add(total: Assessment, row: tuple[Multipliers, Array]) -> tuple[Assessment, None]:
        own, g = row
        s = own.misses(g)
        gain = own.penalties @ s**2 / 2
        error, violation = jnp.maximum(total.error, abs(s).max()), jnp.maximum(total.violation, g.max())
        return Assessment(total.added_cost + own.estimates @ s + gain, total.gain + gain, error, violation), None

    nothing = Assessment(*jnp.zeros(4, gs.dtype))
    return jax.lax.scan(add, nothing, (multipliers, gs))[0] if gs.size else nothing


def updated(
    multipliers: Multipliers,
    gs: PerInequality,
    last_error: Scalar,
    tolerance: Scalar,
    is_due: Array,
    is_too_stiff: Array,
) -> tuple[Multipliers, Scalar]:
    """New estimates if they are due, or softer penalties if these are too stiff. Also the largest penalty.

    Only the penalties of inequalities that lag are raised. So each finds its own unit, and one that cannot be met, as
    at a start beyond a limit, does not stiffen the rest.
    """

    def update(largest: Scalar, row: tuple[Multipliers, Array]) -> tuple[Scalar, Multipliers]:
        own, g = row
        lags = is_due & (abs(own.misses(g)) > jnp.maximum(_WANTED_PROGRESS * last_error, tolerance))
        penalties = own.penalties * jnp.where(lags, _GROWTH, jnp.where(is_too_stiff, 1 / _GROWTH, 1))
        estimates = jnp.where(is_due, own.pressures(g), own.estimates)
        return jnp.maximum(largest, penalties.max()), Multipliers(estimates, penalties)

    zero = jnp.zeros((), gs.dtype)
    largest, multipliers = jax.lax.scan(update, zero, (multipliers, gs)) if gs.size else (zero, multipliers)
    return multipliers, largest
