"""Small symmetric positive-definite systems, by `M = Lᵀ D L`: Featherstone (2008), section 6.5."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd.spatial._algebra import symmetric

Square = Float[Array, "n n"]
Column = Float[Array, "n"]
Factors = list[tuple[Float[Array, "1"], Float[Array, "k"]]]
"""For each row k of `M = Lᵀ D L`, the reciprocal of D's entry, and L's entries before its diagonal of ones."""


def factors(M: Square) -> Factors:
    """Eliminating from the leaves inwards fills in no zeros of a tree's matrix, and kernels fold zeros away."""
    result = []
    for k in reversed(range(len(M))):
        scale, row = 1 / M[k, k:], M[k, :k]
        result.append((scale, row * scale))
        M = M[:k, :k] - result[-1][1][:, None] * row
    return result[::-1]


def pivot_reciprocals(factored: Factors) -> Column:
    """The diagonal of `D⁻¹`."""
    return jnp.concatenate([scale for scale, _ in factored])


def eliminated(factored: Factors, b: Column) -> Column:
    """`L⁻ᵀ b`"""
    entries = [b[:0]]
    for k, (_, row) in reversed(list(enumerate(factored))):
        entries.insert(0, b[k:])
        b = b[:k] - row * b[k]
    return jnp.concatenate(entries)


def back_substituted(factored: Factors, b: Column) -> Column:
    """`L⁻¹ b`"""
    x = b[:0]
    for k, (_, row) in enumerate(factored):
        x = jnp.concatenate([x, b[k : k + 1] - row @ x])
    return x


def solve(factored: Factors, b: Column) -> Column:
    return back_substituted(factored, pivot_reciprocals(factored) * eliminated(factored, b)) if factored else b


def inverse_of(factored: Factors, dtype: Any) -> Square:
    inverse = jnp.zeros((0, 0), dtype)
    for scale, row in factored:
        edge = -(row @ inverse)
        last = jnp.concatenate([edge, scale - row @ edge])
        inverse = jnp.concatenate([jnp.concatenate([inverse, edge[:, None]], 1), last[None]])
    return inverse


def swept_inverse(M: Square) -> Square:
    """The inverse as a loop, whose code is only as large as the matrix: the sweep operator.

    Each step sweeps the first row and column and moves them last, so that no index changes from step to step.
    """

    def sweep(M: Square, _: None) -> tuple[Square, None]:
        scale = 1 / M[:1, :1]
        row = M[:1, 1:] * scale
        return jnp.block([[symmetric(M[1:, 1:] - M[1:, :1] * row), row.T], [row, -scale]]), None

    return -jax.lax.scan(sweep, M, length=len(M))[0]
