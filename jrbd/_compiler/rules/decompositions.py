"""Primitives that are written in `jax.numpy` in terms of simpler ones: sorting and small linear algebra."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._compiler import unstable
from jrbd._compiler.rules.call import Call, Handles

Matrices = Float[Array, "*batch m n"]


def _before(a: Array, b: Array) -> Array:
    """Strict order with NaN last."""
    return (a < b) | (jnp.isnan(b) & ~jnp.isnan(a))


def _position_of(largest: bool) -> Callable[..., Array]:
    def find(x: Array, *, axes: tuple[int], index_dtype: Any) -> Array:
        best, *others = jnp.unstack(x, axis=axes[0])
        index = jnp.zeros(best.shape, index_dtype)
        for i, other in enumerate(others, 1):
            better = (other > best if largest else other < best) | (jnp.isnan(other) & ~jnp.isnan(best))
            best, index = jnp.where(better, other, best), jnp.where(better, i, index)
        return index

    return find


def _sort(*xs: Array, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    """Odd-even transposition, which is stable."""
    rows, n = [jnp.moveaxis(x, dimension, 0) for x in xs], xs[0].shape[dimension]
    for sweep in range(n):
        left = np.arange(sweep % 2, n - 1, 2)
        swap = jnp.zeros(rows[0][left].shape, bool)
        for key in reversed(rows[:num_keys]):
            swap = _before(key[left + 1], key[left]) | (swap & ~_before(key[left], key[left + 1]))
        pairs = [(jnp.where(swap, x[left + 1], x[left]), jnp.where(swap, x[left], x[left + 1])) for x in rows]
        rows = [x.at[left].set(low).at[left + 1].set(high) for x, (low, high) in zip(rows, pairs)]
    return [jnp.moveaxis(x, 0, dimension) for x in rows]


def _cholesky(a: Matrices) -> Matrices:
    n, columns, is_positive = a.shape[-1], [], True
    for j in range(n):
        is_positive &= a[..., :1, :1] > 0
        column = a[..., :, 0] / jnp.sqrt(a[..., :1, 0])
        columns.append(jnp.pad(column, [(0, 0)] * (a.ndim - 2) + [(j, 0)]))
        a = a[..., 1:, 1:] - column[..., 1:, None] * column[..., None, 1:]
    return jnp.where(is_positive, jnp.stack(columns, -1), jnp.nan)


def _lu(a: Matrices) -> tuple[Matrices, Array, Array]:
    def one(a: Array) -> tuple[Array, Array, Array]:
        rows = jnp.arange(len(a), dtype=np.int32)
        permutation, pivots = rows, []
        for j in range(min(a.shape)):
            pivots.append(j + jnp.argmax(abs(a[j:, j])).astype(np.int32))
            is_pivot = (rows == pivots[-1]) & (rows > j)
            a, permutation = (_exchange(x, j, is_pivot) for x in (a, permutation))
            column = a[j + 1 :, j] / jnp.where(a[j, j] == 0, 1, a[j, j])
            a = a.at[j + 1 :, j].set(column).at[j + 1 :, j + 1 :].add(-column[:, None] * a[j, j + 1 :])
        return a, jnp.stack(pivots), permutation

    return jnp.vectorize(one, signature="(m,n)->(m,n),(k),(m)")(a)  # pyright: ignore[reportReturnType]


def _exchange(x: Array, j: int, is_other: Array) -> Array:
    """`x` with row `j` and the marked later row exchanged."""
    other = x[j]
    for i in range(j + 1, len(x)):
        other = jnp.where(is_other[i], x[i], other)
    return jnp.where(is_other.reshape(-1, *[1] * (x.ndim - 1)), x[j], x).at[j].set(other)


def _triangular_solve(
    a: Matrices, b: Matrices, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Matrices:
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    b = b if left_side else b.mT
    if not lower:
        a, b = a[..., ::-1, ::-1], b[..., ::-1, :]
    rows = []
    for j in range(a.shape[-1]):
        rows.append(b[..., :1, :] if unit_diagonal else b[..., :1, :] / a[..., j : j + 1, j : j + 1])
        b = b[..., 1:, :] - a[..., j + 1 :, j : j + 1] * rows[-1]
    x = jnp.concatenate(rows if lower else rows[::-1], -2)
    return x if left_side else x.mT


@functools.lru_cache(maxsize=256)
def _traced(f: Callable[..., Any], specs: tuple[Any, ...], x64: bool, **params: Any) -> Any:
    return jax.make_jaxpr(functools.partial(f, **params))(*specs)


def _decomposed(f: Callable[..., Any]) -> Callable[..., list[Handles]]:
    def rule(c: Call, *xs: Handles, **params: Any) -> list[Handles]:
        if not any(aval.size for aval in c.outs):
            return [np.zeros(aval.shape, np.int64) for aval in c.outs]
        specs = tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in c.ins)
        return c.run(c.graph, _traced(f, specs, jax.enable_x64.value, **params), xs)

    rule.__signature__ = inspect.signature(f)  # pyright: ignore[reportFunctionMemberAccess]
    return rule


RULES: dict[str, Callable[..., Any]] = {
    "argmax": _decomposed(_position_of(largest=True)),
    "argmin": _decomposed(_position_of(largest=False)),
    "lt_to": _decomposed(_before),
    "le_to": _decomposed(lambda a, b: ~_before(b, a)),
    "call_hi_primitive": _decomposed(unstable.expand),
    "sort": _decomposed(_sort),
    "cholesky": _decomposed(_cholesky),
    "lu": _decomposed(_lu),
    "triangular_solve": _decomposed(_triangular_solve),
}
