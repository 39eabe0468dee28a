"""The shortcuts that a CPU kernel takes in loops, branches and products, against XLA and against each other."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from functions import arguments
from jax import lax
from leaves import assert_same_leaves

import jrbd
from jrbd._compiler.cpu.ahead import divided
from jrbd._compiler.cpu.rearranged import origins_of
from jrbd._compiler.scalarize import scalarize


def assert_right(f, dtype=np.float64):
    """A batch agrees with XLA, and one problem has the batch's bits."""
    args = arguments(11, dtype)
    with jax.enable_x64(dtype == np.float64):
        batch = jax.vmap(jrbd.fuse(f))(*args)
        assert_same_leaves(batch, jax.jit(jax.vmap(f))(*args), 1e-11 if dtype == np.float64 else 1e-3)
        assert_same_leaves(jrbd.fuse(f)(*(x[9] for x in args)), jax.tree.map(lambda y: y[9], batch), 0)


def graph_of(f):
    return scalarize(jax.make_jaxpr(f)(*(x[0] for x in arguments(1))))


def costly(x, A):
    for _ in range(5):
        x = jnp.sin(A @ x / 4) + x / 2
    return x


def with_work_ahead(length, reverse, x, A, i):
    """Floats, an integer, a flag and a table, none of which waits for the carry."""

    def step(carry, t):
        y = costly(x * t, A)
        halvings = lax.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, s[1] + 1), (abs(y[0]) + t, i))[1]
        table = lax.map(lambda k: jnp.cos(k * y), jnp.arange(300, dtype=x.dtype) / 99)
        found = table[(40 * abs(carry[0])).astype(np.int32)]
        return jnp.where(y[1] > 0, carry / 2 + found, -y) + halvings / 9, (carry, -y, y > 0, table[:, 1])

    return lax.scan(step, x, jnp.arange(length, dtype=x.dtype) / length, reverse=reverse)


@pytest.mark.parametrize(
    ("length", "reverse", "dtype"), [(3, True, np.float64), (16, False, np.float64), (21, True, np.float32)]
)
def test_one_problem_gives_its_lanes_to_the_steps_of_a_loop(length, reverse, dtype):
    f = functools.partial(with_work_ahead, length, reverse)
    (loop,) = (param for kind, _, _, param in graph_of(f).nodes if kind == "loop" and param.carries)
    assert divided(loop.body, loop.length)
    assert_right(f, dtype)


def test_carries_that_swap_or_are_read_late():
    def f(x, A, i):
        def step(carry, _):
            a, b, c, d, count = carry
            new = costly(c, A)
            late = lax.cond(new[0] > 0, lambda: costly(d, A), lambda: d + c)
            return (b, a * 0.9, -new, d / 2 + 1, count + i), (late, a, new, count)

        return lax.scan(step, (x, A[0], A[1], A[2], i), length=30)

    assert_right(f)


def test_a_switch_between_cheap_and_costly_sides():
    def f(x, A, i):
        def choose(j):
            one, other = costly(x * j, A), 2 * x
            sides = [
                lambda: (costly(one, A), one, other[0] > 0, j),
                lambda: (-one, other, one[0] > 0, j + 1),
                lambda: (jnp.tile(costly(other, A)[:2], 2), one, costly(one, A.T)[0] > 0, 7 * j),
                lambda: (jnp.zeros_like(x), one, jnp.array(True), j),
            ]
            return lax.switch((i + j) % 4, sides), lax.switch((i + j) % 2, sides[::2])

        return lax.map(choose, jnp.arange(5, dtype=i.dtype))

    assert_right(f)


@pytest.mark.parametrize(("left_share", "right_share"), [(1.0, 0.6), (0.6, 1.0)])
def test_a_product_skips_constant_zeros_and_the_nans_that_they_meet(left_share, right_share):
    random = np.random.default_rng(0)
    has_left, has_right = random.random((23, 29)) < left_share, random.random((29, 31)) < right_share
    # These columns have only a term that the other factor lacks.
    has_left[:, 4], has_right[:, :6] = False, (np.arange(29) == 4)[:, None]

    def factors(x, A):
        left = jnp.where(has_left, jnp.sin(np.arange(1, 24)[:, None] * jnp.resize(A, 29) + np.arange(29)), 0)
        right = jnp.where(has_right, jnp.cos(np.arange(1, 30)[:, None] * jnp.resize(x, 31) + np.arange(31)), 0)
        return left, right

    def poisoned(x, A):
        left, right = factors(x, A)
        return left.at[2, 7].set(jnp.sqrt(-1 - x[0] ** 2)) @ right

    assert "matmul" in [node[0] for node in graph_of(lambda x, A, i: poisoned(x, A)).nodes]
    assert_right(lambda x, A, i: jnp.matmul(*factors(x, A)))
    (x, A, _), expected = arguments(3), (np.arange(23) == 2)[:, None] & has_right[7]
    for result in jrbd.fuse(poisoned)(x[0], A[0]), jax.vmap(jrbd.fuse(poisoned))(x, A)[0]:
        np.testing.assert_array_equal(np.isnan(result), expected)


def test_a_rearranged_result_is_written_from_where_it_lies():
    def f(x, A, i):
        first, second = (lax.map(lambda k, y=y: jnp.sin(k * y), jnp.linspace(0, 1, 700)) for y in (x, A[0]))
        mixed = jnp.concatenate([first[::-1], jnp.zeros((3, 4)), second[::2], jnp.tile(x, (5, 1))])
        return first.T, mixed, jnp.concatenate([x[None], second]), -second.T

    nodes, outputs = graph_of(f)
    assert [origins_of(nodes, output[0]) is not None for output in outputs[:2]] == [True, True]
    assert_right(f)
    x, A, i = arguments(11)
    shared = jax.vmap(jrbd.fuse(f), (0, None, None))(x, A[0], i[0])
    assert_same_leaves(shared, jax.vmap(f, (0, None, None))(x, A[0], i[0]), 1e-12)


def test_an_irregular_long_array_stays_a_loop():
    jaxpr = jax.make_jaxpr(lambda table: jnp.sin(table.T.ravel()))(np.zeros((64, 64)))
    assert len(scalarize(jaxpr).nodes) < 100
