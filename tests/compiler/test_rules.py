"""Every rule against XLA, in the batch kernel and in the kernel for one state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from functions import FUNCTIONS, arguments, guarded_loop
from hypothesis import given, settings
from hypothesis import strategies as st
from leaves import assert_same_leaves
from table_functions import TABLE_FUNCTIONS

import jrbd
from jrbd._compiler.cpu import engine, kernel, target
from jrbd._compiler.cpu.buffers import Buffer
from jrbd._compiler.scalarize import scalarize

CASES = FUNCTIONS | TABLE_FUNCTIONS


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", CASES)
def test_rules_match_xla(name, dtype):
    f, args = CASES[name], arguments(19, dtype)
    with jax.enable_x64(dtype == np.float64):
        batch = jax.jit(jax.vmap(jrbd.fuse(f)))(*args)
        assert_same_leaves(batch, jax.jit(jax.vmap(f))(*args), 1e-11 if dtype == np.float64 else 2e-3)
        assert_same_leaves(jrbd.fuse(f)(*(x[17] for x in args)), jax.tree.map(lambda y: y[17], batch), 0)


@pytest.mark.parametrize("name", CASES)
def test_shared_operands_give_the_same_bits(name):
    f, (x, A, i) = jrbd.fuse(CASES[name]), arguments(5)
    shared = jax.vmap(f, (0, None, None))(x, A[0], i[0])
    assert_same_leaves(shared, jax.vmap(f)(x, A[[0] * 5], i[[0] * 5]), 0)


def test_a_loop_in_a_branch_that_is_not_taken_does_not_run():
    x = arguments(19)[0]
    assert_same_leaves(jax.vmap(jrbd.fuse(guarded_loop))(x), jnp.stack([guarded_loop(row) for row in x]), 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["sin", "cos", "exp", "tanh", "arctan2"])
def test_elementary_functions_over_their_whole_range(name, dtype):
    random, largest = np.random.default_rng(0), np.log10(np.finfo(dtype).max) - 1
    wide = random.choice([-1, 1], 20_000) * 10 ** random.uniform(-largest + 2, largest, 20_000)
    special = [0, np.inf, -np.inf, np.nan, 1e10, *np.arange(1, 300) * np.pi / 2]
    x = np.r_[wide, random.normal(size=20_000) * 3, random.uniform(-800, 800, 20_000), special].astype(dtype)
    args = (x, random.permutation(x)) if name == "arctan2" else (x,)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*(a.astype(np.longdouble) for a in args)).astype(dtype)
    actual = jax.vmap(jrbd.fuse(getattr(jnp, name)))(*args)
    np.testing.assert_allclose(actual, expected, rtol=3 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


def test_division_is_exact():
    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    actual = jax.vmap(jrbd.fuse(lambda x, y: (x / y, x / 3)))(x, y)
    np.testing.assert_array_equal(actual, (x / y, x / 3))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: -a * 0.5 + b * np.array([0, 1, -1]),
    lambda a, b: a / (1 + b * b),
    lambda a, b: jnp.sin(a) * jnp.cos(-b),
    lambda a, b: jnp.cross(a, b),
    lambda a, b: jnp.tanh(a @ b) - a[::-1],
    lambda a, b: jnp.where(a > b + 0.01, a, -b),
    lambda a, b: jnp.sqrt(1 + a**2) - jnp.roll(b, 1),
    lambda a, b: a.at[1].set(b.sum()),
    jax.jit(lambda a, b: jnp.outer(a, -b) @ a - jnp.maximum(a, 0.3)),
]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 4), st.integers(1, 4)), min_size=3, max_size=10))
def test_random_functions_and_their_gradients(steps):
    def f(p, x):
        values = [np.array([0.0, 1.0, -2.0]), p, -x, x]
        for step, i, j in steps:
            values.append(step(jnp.asarray(values[-i]), jnp.asarray(values[-j])))
        return values[-1] - values[-2]

    def outcome(f):
        y, pull = jax.vjp(jax.vmap(f, (None, 0)), p, x)
        return y, pull(x)

    p, x = np.array([0.3, -0.7, 0.9]), np.random.default_rng(0).uniform(-1, 1, (11, 3))
    assert_same_leaves(jax.jit(outcome, static_argnums=0)(jrbd.fuse(f)), jax.jit(outcome, static_argnums=0)(f), 1e-10)


def test_a_large_output_of_one_problem_is_copied_by_a_loop():
    def f(x):
        rows = jax.lax.map(lambda k: jnp.sin(k * x) * x[::-1], jnp.linspace(0, 1, 400))
        return jnp.concatenate([rows.T, -rows.T, jnp.tile(x[:, None], 99), rows.T[:, :9] * 2, jnp.eye(8)], 1), rows > 0

    x = np.linspace(-1, 2, 8)
    assert_same_leaves(jrbd.fuse(f)(x), jax.jit(f)(x), 1e-14)


def everything(x, A, i):
    return [FUNCTIONS[name](x, A, i) for name in ("unary", "binary", "integers", "logic", "large product", "loops")]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "cpu, features", [("x86-64", "+sse2"), ("haswell", "+avx,+avx2,+fma"), ("skylake-avx512", "+fma,+avx512f")]
)
def test_other_instruction_sets(cpu, features, dtype, monkeypatch):
    host = target.host()
    if not host.is_x86 or not all(host.has(feature[1:]) for feature in features.split(",")):
        pytest.skip(f"this processor cannot run code for {cpu}")
    monkeypatch.setattr(target, "host", lambda: host._replace(cpu=cpu, features=features))
    args = arguments(19, dtype)
    with jax.enable_x64(dtype == np.float64):
        actual, expected = jax.vmap(jrbd.fuse(everything))(*args), jax.jit(jax.vmap(everything))(*args)
    assert_same_leaves(actual, expected, 1e-11 if dtype == np.float64 else 2e-3)


@pytest.mark.parametrize("build", [kernel.batch_kernel, kernel.single_kernel])
def test_compiles_for_aarch64(build):
    arm = target.Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    jaxpr = jax.make_jaxpr(everything)(*(x[0] for x in arguments(1)))
    buffers = ([Buffer(str(a.dtype), a.size, "each") for a in x] for x in (jaxpr.in_avals, jaxpr.out_avals))
    code = engine.object_code(build(scalarize(jaxpr), *buffers, arm).ir, arm)
    assert (code[:4], code[18]) == (b"\x7fELF", 183)  # The header's number for AArch64.
