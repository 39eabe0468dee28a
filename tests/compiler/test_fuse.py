"""`fuse` under JAX's transformations, and where it must refuse."""

import concurrent.futures
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close

import jrbd
from jrbd._compiler.cpu import handler
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._compiler.rules import RULES

P, X = np.array([0.3, -0.7, 0.9]), np.random.default_rng(0).normal(size=(6, 5, 3))


def smooth(p, x):
    return jnp.sin(p * x) * (p @ x) + jnp.exp(-(x**2))


def total(f):
    return lambda p, x: (jax.vmap(f, (None, 0))(p, x) ** 2).sum()


TRANSFORMATIONS = {
    "grid": lambda f: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(X[0], X[:, 0]),
    "gap": lambda f: jax.vmap(jax.vmap(jax.vmap(f), (None, 1)), (0, None))(X, X[:5]),
    "grad": lambda f: jax.grad(total(f), (0, 1))(P, X[0]),
    "grad on a grid": lambda f: jax.grad(lambda p, x: jax.vmap(total(f), (0, None))(p, x).sum(), (0, 1))(X[0], X[1]),
    "vmap of grad": lambda f: jax.vmap(jax.grad(total(f)), (None, 0))(P, X),
    "hessian": lambda f: jax.hessian(total(f), (0, 1))(P, X[0]),
    "reverse twice": lambda f: jax.jacrev(jax.grad(total(f)))(P, X[0]),
    "grad of grad": lambda f: jax.grad(lambda p, x: jax.grad(total(f))(p, x) @ P, (0, 1))(P, X[0]),
    "third order": lambda f: jax.jacfwd(jax.jacrev(jax.jacfwd(f)))(P, X[0, 0]),
    "scan": lambda f: jax.grad(lambda p: jax.lax.scan(lambda c, x: (f(p, c + x), c), P, X[0])[0].sum())(P),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(total(f)))(P, X[0]),
    "transposed vjp": lambda f: jax.linear_transpose(jax.vjp(lambda p: f(p, X[0, 0]), P)[1], P)((P,)),
    "transposed sum": lambda f: jax.linear_transpose(jax.vjp(lambda p: jax.vmap(f)(p + 0 * X[0], X[0]), P)[1], X[0])(
        (P,)
    ),
    "empty": lambda f: jax.value_and_grad(total(f))(P, X[0, :0]),
}


@pytest.mark.parametrize("backend", ["auto", "xla"])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations(name, backend):
    transform = jax.jit(TRANSFORMATIONS[name], static_argnums=0)
    assert_close(transform(jrbd.fuse(smooth, backend=backend)), transform(smooth), 1e-12)


@pytest.mark.parametrize("backend", ["auto", "xla"])
def test_a_custom_rule_is_used_in_both_modes(backend):
    f = jax.custom_vjp(lambda x: x**2)
    f.defvjp(lambda x: (x**2, x), lambda x, cotangent: (5 * x**2 * cotangent,))
    fused = jrbd.fuse(f, backend=backend)
    assert jax.grad(fused)(2.0) == jax.jacfwd(fused)(2.0) == 20
    assert jax.hessian(fused)(3.0) == 30


def clipping():
    clip = jax.custom_vjp(lambda w: w)
    clip.defvjp(lambda w: (w, None), lambda _, cotangent: (jnp.clip(cotangent, -1, 1),))
    return clip


@pytest.mark.parametrize("place", ["plain", "jit", "scan", "fuse"])
def test_a_rule_that_is_not_linear_sees_the_sum_over_a_batch_that_shares_its_operand(place):
    clip = clipping()
    inner = {
        "plain": lambda w, x: clip(2 * w) * x,
        "jit": lambda w, x: (lambda w, x: clip(w) * x)(*jax.jit(lambda w, x: (2 * w, x))(w, x)),
        "scan": lambda w, x: jax.lax.scan(lambda c, _: (c * clip(w), None), x, length=2)[0],
    }
    f = inner.get(place, inner["plain"])
    fused = jrbd.fuse(jrbd.fuse(f) if place == "fuse" else f)
    with pytest.warns(jrbd.FallbackWarning, match="custom_vjp"):
        assert_close(jax.grad(total(fused), (0, 1))(P, X[0]), jax.grad(total(f), (0, 1))(P, X[0]))


def test_a_rule_that_is_not_linear_stays_in_the_kernel_where_each_problem_has_its_own():
    clip = clipping()
    own, shared = lambda w, x: clip(w * x) * x, lambda w, x: (clip(w) * x).sum()
    assert_close(jax.grad(total(jrbd.fuse(own)))(P, X[0]), jax.grad(total(own))(P, X[0]))
    assert_close(*(jax.vmap(jax.grad(f), (None, 0))(P, X[0]) for f in (jrbd.fuse(shared), shared)))


@pytest.mark.parametrize("count", [1, 9])
def test_one_over_a_zero_difference_is_the_right_infinity(count):
    def f(x, y):
        differences = [x - 1, 1 - x, -(x - 1), x - y, y - x, -2 * (y - x), 3 * (x - y), -x - -y, -1 - -x, x * y - 1]
        negative = jnp.negative(jnp.abs(x))
        return 1 / jnp.stack([*differences, -negative - jnp.abs(y), -negative - 1, -(x * y) - negative * 1.0])

    expected = np.inf * np.array([1, 1, -1, 1, 1, -1, 1, 1, 1, 1, 1, 1, 1])
    np.testing.assert_array_equal(jax.vmap(jrbd.fuse(f))(np.ones(count), np.ones(count)), np.tile(expected, (count, 1)))


def test_forward_mode_through_a_while_loop():
    f = jrbd.fuse(lambda x: jax.lax.while_loop(lambda c: c < 100, lambda c: c * x, x))
    assert jax.jvp(f, (3.0,), (1.0,)) == (3**5, 5 * 3**4)


def test_pytrees_static_leaves_and_integer_outputs():
    @jrbd.fuse
    def f(parts, n, *, how):
        return {"y": getattr(jnp, how)(parts["x"][:n]) * parts["scale"], "i": parts["x"].argmax(), "none": None}

    assert f({"x": P, "scale": 2.0}, 2, how="max") == {"y": 0.6, "i": 2, "none": None}
    assert_close(jax.grad(lambda x: f({"x": x, "scale": 2.0}, 2, how="min")["y"])(P), np.array([0, 2.0, 0]))


def test_mixed_dtypes():
    def f(a, b, n):
        return a * np.float32(2), a * b + n + np.array([1e-12, 0, 0])

    args = X[0].astype(np.float32), X[1], np.arange(5)
    actual, expected = jax.vmap(jrbd.fuse(f))(*args), jax.vmap(f)(*args)
    assert [y.dtype for y in actual] == [np.float32, np.float64]
    assert_close(actual, expected, 1e-15)


def test_derivatives_see_the_closure_and_the_mode_of_the_call():
    scale = [2.0]
    with jax.enable_x64(False):
        pull = jax.vjp(jrbd.fuse(lambda x: jnp.sin(x) * scale[0] * jnp.ones(())), np.float32(0))[1]
    scale[0] = 3.0
    (gradient,) = pull(np.float32(1))
    assert (gradient, gradient.dtype) == (2, np.float32)


def test_closed_over_tracers():
    def f(wrap, p):
        return jax.vmap(wrap(lambda x: smooth(p, x)))(X[0]).sum()

    assert_close(jax.vmap(jax.grad(lambda p: f(jrbd.fuse, p)))(X[1]), jax.vmap(jax.grad(lambda p: f(jax.jit, p)))(X[1]))


def test_a_state_does_not_depend_on_its_batch():
    f, x = jax.jit(jax.vmap(jrbd.fuse(smooth), (None, 0))), np.random.default_rng(0).normal(size=(200_001, 3))
    x[5, 0] = 1e12
    whole = f(P, x)
    assert_close(whole[6:], jax.vmap(smooth, (None, 0))(P, x[6:]), 1e-14)
    for part in (slice(4, 5), slice(3, 10), slice(-1234, None)):
        np.testing.assert_array_equal(f(P, x[part]), whole[part])


def test_a_shared_gradient_is_summed_in_the_kernel():
    weights, x = np.linspace(0, 1, 300), np.linspace(0, 1, 100_003)

    def loss(f):
        return jax.jit(jax.grad(lambda w: jax.vmap(f, (None, 0))(w, x).sum()))

    f = lambda w, x: ((w - x) ** 2).sum()  # noqa: E731
    assert loss(jrbd.fuse(f)).lower(weights).compile().memory_analysis().temp_size_in_bytes < 3e6
    assert_close(loss(jrbd.fuse(f))(weights), 2 * (len(x) * weights - x.sum()), 1e-13)


def test_large_rows_on_a_small_stack():
    f, x = jax.jit(jax.vmap(jrbd.fuse(lambda x: x[::-1]))), np.random.default_rng(0).normal(size=(3, 150_000))
    f, results = f.lower(x).compile(), []
    before = threading.stack_size(512 * 1024)
    thread = threading.Thread(target=lambda: results.append(np.asarray(f(x))))
    thread.start()
    threading.stack_size(before)
    thread.join()
    np.testing.assert_array_equal(results[0], x[:, ::-1])


def test_calls_from_many_threads():
    x = np.random.default_rng(0).normal(size=(50_000, 3))

    def call(k):
        f = jax.jit(jax.vmap(jrbd.fuse(lambda x: smooth(P + k % 4, x))))
        return [f(x) for _ in range(20)][-1]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(call, range(8)))
    assert_close(results, [jax.vmap(smooth, (None, 0))(P + k % 4, x) for k in range(8)], 1e-13)


@pytest.mark.parametrize(
    "f, cause",
    [
        (lambda x: jnp.linalg.eigvalsh(jnp.outer(x, x) + jnp.diag(x)), "`eigh` has no scalar rule"),
        (lambda x: (x * 1j).imag, "complex128"),
        (lambda x: x.astype(int) & 1, "bitwise"),
        (lambda x: x.astype(np.float16), "float16"),
        (lambda x: (jax.debug.callback(lambda x: None, x), x)[1], "side effects"),
    ],
)
def test_fallback_names_the_cause(f, cause):
    with pytest.warns(jrbd.FallbackWarning, match=cause):
        assert_close(jax.vmap(jrbd.fuse(f))(X[0]), jax.vmap(f)(X[0]))


def test_an_unknown_parameter_is_refused(monkeypatch):
    monkeypatch.setitem(RULES, "rev", lambda c, x: x)
    with pytest.warns(jrbd.FallbackWarning, match="`rev` has a parameter that is not known, `dimensions`"):
        assert_close(jrbd.fuse(lambda x: x[::-1])(P), P[::-1])


def test_an_unknown_interface_is_refused():
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text()
    assert handler.checked_version(header) > 0
    for old, new in [("XLA_FFI_Args args;", "int added; XLA_FFI_Args args;"), ("(XLA_FFI_State_Get);", "")]:
        with pytest.raises(Unsupported, match="layout"):
            handler.checked_version(header.replace(old, new))


def test_folding_drops_a_nan_times_zero():
    assert jrbd.fuse(lambda x: x * 0)(np.nan) == 0
