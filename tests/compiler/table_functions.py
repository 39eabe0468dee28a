"""Functions that keep arrays in tables, of the same arguments as those of `functions`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

HEIGHTS = np.random.default_rng(1).normal(size=(70, 40))
PAIRS = np.random.default_rng(2).integers(0, 40, (300, 2)).astype(np.int32)


def _long(x, A, rows=200):
    """An array of shape (rows, 12) that a loop computes."""

    def step(c, _):
        c = jnp.sin(A @ c / 8 + x - c[::-1] / 2)
        return c, jnp.concatenate([c, c * x, c[::-1] + 1])

    return lax.scan(step, x, length=rows)[1]


def _costly(x, A):
    for _ in range(6):
        x = jnp.sin(A @ x / 4) + x / 2
    return x


def look_ups(x, A, i):
    table, long, j = jnp.asarray(HEIGHTS, x.dtype), _long(x, A), (20 * x[0]).astype(np.int32)
    mixed = jnp.concatenate([long[:, 0], table[:, 3], x, long[::-2, 5], table[7], long[:9, 1], -x])
    return [
        *(table[9 * i, j], table[j], table.T[j, 3:9], lax.dynamic_slice(table, (j, 7 * i), (2, 3)), (table > 0)[j, i]),
        *(long[30 * i], long.T[i, j], long.ravel()[::-1][j], mixed[80 * i + j], jnp.outer(x, A[0]).ravel()[j]),
        *(
            long.at[50 * i].get(mode="fill", fill_value=3),
            jnp.asarray(PAIRS)[j],
            jnp.concatenate([x[None], long[:, :4]])[j],
        ),
        jnp.interp(x, jnp.linspace(-2, 2, 200, dtype=x.dtype), long[:, 2]),
    ]


def long_arithmetic(x, A, i):
    long = _long(x, A)
    return [
        *(long * 2 - jnp.tile(x, 3), jnp.where(long > 0, long, i), long.T**2, long.sum(), long.max(0), long.min(1)),
        *(long.cumsum(0), lax.cummax(long.T, 0, reverse=True), (long > 0).sum(), long @ jnp.tile(A, (3, 1))),
        *(long.T @ long[:, :2], jnp.vdot(long, long[::-1]), x[0] * HEIGHTS.astype(x.dtype), jnp.zeros((90, 30)) + x[0]),
        jnp.concatenate([jnp.tile(x, 3)[None], long]),
    ]


def updates(x, A, i):
    long, places = _long(x, A), jnp.stack([i, 2 * i, i, 40 * i])
    return [
        *(long.at[30 * i].set(x[0]), long.at[places, 2].add(x), long.at[places, 3].max(x), long.at[5, :4].mul(x)),
        *(lax.dynamic_update_slice(long, A, (9 * i, i)), long[:40, 0].at[places].add(x), long.at[3:9].set(long[:6])),
        jnp.zeros((40, 4), x.dtype).at[places].add(A).T * x[0],
    ]


def carried_tables(x, A, i):
    long = _long(x, A)

    def swap(c, k):
        first, second, total = c
        return (second, first.at[k].set(total), total + first[k, 3] * x[0]), (second[k, :2], first)

    def shrink(c):
        return c[0] / 2 + c[0][::-1] * x[1], c[1] + 1

    carries, (rows, tables) = lax.scan(swap, (long, -long, x[0]), jnp.arange(3, dtype=np.int32), reverse=True)
    return carries, rows, tables[:, ::50], lax.while_loop(lambda c: c[1] < i, shrink, (long, np.int32(2)))


def nested_scans(x, A, i):
    def outer(c, rows):
        c, inner = lax.scan(lambda c, row: (jnp.sin(c * row[:4] + x), (c, row[5], x[0], 1.0)), c, rows, reverse=True)
        return c, inner

    return lax.scan(outer, x, _long(x, A, 600).reshape(3, 200, 12))


def skipped_sides(x, A, i):
    sides = [lambda: (_costly(x, A), x[0], 1.0), lambda: (-x, x[1], 2.0), lambda: (_costly(-x, A.T), -x[0], 1.0)]
    never = lax.cond(x[0] > 100, lambda: _costly(x, A), lambda: x)
    return lax.switch(i, sides), never, lax.cond(i > 0, lambda: _long(x, A), lambda: jnp.ones((200, 12), x.dtype))


def pair_energy(points, x, A):
    """A loop over a table of pairs, most of which are skipped."""

    def step(total, pair):
        apart = points[pair[0]] - points[pair[1]]
        return total + lax.cond(apart[0] > 0.3, lambda: _costly(apart, A) @ x, lambda: apart[1]), None

    return lax.scan(step, x[0], PAIRS)[0]


def table_gradients(x, A, i):
    points = _long(x, A, 40)[:, :4]

    def walk(table, x):
        def step(c, _):
            row = (9 * abs(c[0])).astype(np.int32)
            return jnp.sin(c + table[row, i] + lax.dynamic_slice(table, (row, row), (2, 2)).ravel()) / 2, None

        return lax.scan(lambda c, _: lax.scan(step, c, length=30), x, length=4)[0].sum()

    return [
        jax.grad(pair_energy, (0, 1))(points, x, A),
        jax.grad(walk, (0, 1))(HEIGHTS.astype(x.dtype), x),
        jax.grad(lambda x: (_long(x, A) ** 2).mean())(x),
    ]


def joined_tables(x, A, i):
    """As a rollout's result is: a first row, and then a loop's."""
    rows = _long(x, A)
    return [jnp.concatenate([x, rows.ravel()]), jnp.concatenate([rows.ravel(), A[i], rows.ravel(), -x])]


def product_with_zeros(x, A, i):
    """A NaN or an infinity reaches only the rows whose entry for it is not a constant zero."""
    left = jnp.tril(jnp.cos(jnp.outer(jnp.tile(x, 6), jnp.arange(1, 25, dtype=x.dtype))), 4)
    right = jnp.sin(jnp.outer(jnp.arange(1, 25, dtype=x.dtype), A.ravel()))
    return left @ right.at[20].set(jnp.log(A.ravel() + 1))


TABLE_FUNCTIONS = {
    f.__name__: f
    for f in (
        *(look_ups, long_arithmetic, updates, carried_tables, nested_scans),
        *(skipped_sides, table_gradients, joined_tables),
    )
}
