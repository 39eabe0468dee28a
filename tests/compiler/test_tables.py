"""Large tables and long loops stay small graphs, and what is skipped or summed in them is right."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close
from functions import arguments
from jax import lax
from table_functions import pair_energy, product_with_zeros

import jrbd
from jrbd._compiler.graph.nodes import all_nodes
from jrbd._compiler.scalarize import scalarize

RANDOM = np.random.default_rng(0)


def kinds(f, *args):
    return [kind for kind, *_ in all_nodes(scalarize(jax.make_jaxpr(f)(*args)).nodes)]


def height(heights, xy):
    return jrbd.terrain_height(jrbd.Terrain(heights, 0.1), xy)


def test_a_look_up_and_its_gradient_do_not_grow_with_the_table():
    for f in (height, jax.grad(height)):
        assert len(kinds(f, np.ones((300, 300)), np.ones(2))) < 200


@pytest.mark.parametrize("count, axis", [(1, None), (1001, None), (3, 0)])
def test_the_gradient_in_a_terrain(count, axis):
    heights, points = RANDOM.normal(size=(count,) * (axis == 0) + (300, 300)), RANDOM.uniform(-1, 31, (count, 2))

    def loss(f):
        return jax.jit(jax.value_and_grad(lambda *xs: (jax.vmap(f, (axis, 0))(*xs) ** 2).sum(), (0, 1)))

    assert_close(loss(jrbd.fuse(height))(heights, points), loss(height)(heights, points), 1e-12)


def filtered(signal, gain):
    _, ys = lax.scan(lambda y, x: (y + gain * jnp.sin(x - y),) * 2, signal[0], signal)
    return (ys**2).mean(), ys


def test_a_long_scan_and_its_gradient():
    signals, gradient = RANDOM.normal(size=(3, 50_000)), lambda f: jax.grad(f, (0, 1), has_aux=True)
    assert len(kinds(gradient(filtered), signals[0], 0.1)) < 200
    actual, expected = (jax.vmap(gradient(f), (0, None))(signals, 0.1) for f in (jrbd.fuse(filtered), filtered))
    assert_close(actual, expected, 1e-11)


def test_a_loop_over_pairs_adds_its_gradient_once():
    x, A, _ = (y[0] for y in arguments(1))
    assert kinds(jax.grad(pair_energy), RANDOM.normal(size=(40, 4)), x, A).count("scatter_add") == 1


def test_a_costly_side_that_no_lane_takes_is_skipped():
    def endless(x):
        return lax.fori_loop(0, 2**31 - 1, lambda _, y: lax.fori_loop(0, 9999, lambda _, z: jnp.sin(z), y), x)

    def f(x):
        return lax.cond(x > 1, endless, jnp.negative, x)

    x = np.linspace(-1, 1, 19)
    assert_close(jax.vmap(jrbd.fuse(f))(x), -x)


def test_work_that_is_the_same_at_every_step_is_done_once():
    def f(a, x):
        return lax.fori_loop(0, 1000, lambda _, y: jnp.sin(y) * jnp.exp(a), x)

    nodes = scalarize(jax.make_jaxpr(f)(1.0, 1.0)).nodes
    assert [param for kind, _, _, param in nodes if kind == "math"] == ["exp"]


def test_an_inner_loop_that_is_the_same_at_every_step_runs_once():
    def f(a, x):
        def step(_, y):
            return jnp.sin(y) + lax.while_loop(lambda z: z < 10, lambda z: 2 * z, a)

        return lax.cond(a > 0, lambda: lax.fori_loop(0, 5, step, x), lambda: x)

    outer = [param for kind, _, _, param in all_nodes(scalarize(jax.make_jaxpr(f)(1.0, 1.0)).nodes) if kind == "loop"]
    assert [[kind for kind, *_ in loop.body.nodes].count("loop") for loop in outer if loop.length == 5] == [0]
    a, x = np.linspace(-1, 3, 9), np.ones(9)  # The inner loop would never end for those that do not reach it.
    assert_close(jax.vmap(jrbd.fuse(f))(a, x), np.array(list(map(jax.jit(f), a, x))))


@pytest.mark.parametrize("way", ["kernel", "numpy", "c"])
def test_a_constant_zero_in_a_dense_product_hides_nan(way):
    if way == "c" and not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    x, A, i = arguments(5)
    assert "matmul" in kinds(product_with_zeros, x[0], A[0], i[0])
    if way == "kernel":
        actual = jax.vmap(jrbd.fuse(product_with_zeros))(x, A, i)
    else:
        actual = np.array(list(map(jrbd.export(product_with_zeros, x[0], A[0], i[0], target=way), x, A, i)))
    plain = jax.vmap(product_with_zeros)(x, A, i)
    assert np.isnan(plain[:, :16]).any()
    np.testing.assert_allclose(actual[:, 16:], plain[:, 16:], atol=1e-12)
    assert np.isfinite(actual[:, :16]).all()
