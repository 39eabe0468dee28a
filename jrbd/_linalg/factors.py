"""Small symmetric positive-definite systems, by `M = Lᵀ D L`: Featherstone (2008), section 6.5."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Square = Float[Array, "n n"]
Column = Float[Array, "n"]
Factors = list[tuple[Float[Array, "1"], Float[Array, "k"]]]
"""For each row k of `M = Lᵀ D L`, the reciprocal of D's entry, and L's entries before its diagonal of ones."""

_STAGES = 4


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


def _eliminate_first_column(rows: Float[Array, "n m"], k: Array) -> tuple[Float[Array, "n m"], None]:
    """Row `k` is the pivot's. The other columns move one to the left, so that no index changes from step to step."""
    pivot_row = rows[k, 1:] / rows[k, 0]

    def reduced(numbered: tuple[Array, Array]) -> Array:
        i, row = numbered
        return jnp.pad(jnp.where(i == k, pivot_row, row[1:] - row[0] * pivot_row), (0, 1))

    return jax.lax.map(reduced, (jnp.arange(len(rows), dtype=k.dtype), rows)), None


def looped_solve(M: Square, right: Float[Array, "n k"]) -> Float[Array, "n k"]:
    """`M⁻¹ right` by Gauss-Jordan elimination in loops, whose code is only as long as a few of the matrix's rows."""

    def eliminate(_: Any, right: Array) -> Array:
        rows = jnp.hstack([M, right])
        # Each stage drops the columns that it has emptied.
        for steps in np.array_split(np.arange(len(M), dtype=np.int32), min(_STAGES, len(M))):
            rows = jax.lax.scan(_eliminate_first_column, rows, jnp.asarray(steps))[0][:, : -len(steps)]
        return rows

    return jax.lax.custom_linear_solve(lambda x: M @ x, right, eliminate, symmetric=True)
