"""Functions of a 4-vector `x`, a 4 × 4 matrix `A` and an integer `i`, which between them use every rule."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jrbd

ORDER = np.array([2, 0, 0, 3], np.int32)
UNARY = "sin cos tan sinh cosh tanh arctan arcsinh exp exp2 expm1 cbrt abs sign floor ceil round square isfinite isnan"


def arguments(count, dtype=np.float64, seed=0):
    random = np.random.default_rng(seed)
    x, A = random.normal(size=(count, 4)), random.normal(size=(count, 4, 4))
    return x.astype(dtype), A.astype(dtype), (np.arange(count, dtype=np.int32) * 3) % 13 - 6


def _heavy(x, A):
    for _ in range(4):
        x = jnp.tanh(A @ x) + x / 2
    return x


def _long_scan(x, A, reverse):
    def step(carry, row):
        y = _heavy(carry[0] + row, A)
        return (y, carry[1] + 1), (y * carry[1], y[0] > 0)

    return lax.scan(step, (x, np.int32(0)), jnp.tile(A, (6, 1)), reverse=reverse)


def _halvings(x):
    return lax.while_loop(lambda c: abs(c[0]) > 0.1, lambda c: (c[0] / 2, c[1] + 1), (x, np.int32(0)))


def guarded_loop(x):
    """The loop never ends for the inputs that do not reach it."""
    grow = lambda: lax.while_loop(lambda c: c < 10, lambda c: 2 * c, x[0])  # noqa: E731
    return lax.cond(x[0] > 0, grow, lambda: x[1])


def _large_product(x, A):
    left, right = jnp.sin(jnp.outer(A.ravel(), x).reshape(-1)[:, None] * np.arange(1, 8, dtype=x.dtype)), A.ravel()
    return left.reshape(32, 14) @ jnp.cos(jnp.outer(right[:14], right[:13]))


FUNCTIONS = {
    "unary": lambda x, A, i: [getattr(jnp, name)(x) for name in UNARY.split()],
    "domains": lambda x, A, i: [
        *(f(x) for f in (jnp.arcsin, jnp.arccos, jnp.arctanh, jnp.arccosh, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)),
        *(f(x) for f in (lax.erf, lax.erfc, lax.logistic, jax.nn.softplus, jax.nn.relu, jax.nn.gelu, jax.nn.softmax)),
        lax.round(jnp.floor(4 * x) / 2),
    ],
    "binary": lambda x, A, i: [
        *(f(x, A) for f in (jnp.arctan2, jnp.fmod, jnp.mod, jnp.divide, jnp.maximum, jnp.minimum, jnp.hypot)),
        *(
            abs(x) ** A,
            x**3,
            x**-2,
            x**0,
            abs(x) ** i,
            jnp.clip(A, -0.5, abs(x)),
            lax.clamp(-(x[0] ** 2), x, A[0] ** 2),
        ),
        *(jnp.maximum(jnp.log(x), A), jnp.minimum(A, jnp.log(x)), jnp.maximum(0, jnp.log(x))),
    ],
    "logic": lambda x, A, i: [
        *(x < A, x <= 0, x > A, x >= x[0], x == x[0], x != x[0], (x > 0) ^ (A > 0), (x > 0) | ~(A > 0) & (i > 0)),
        *(jnp.where(x > 0, A, -x), (x > 0).any(), (A > -1).all(0), (x > 0) == (A > 0), jnp.where(i > 0, x > 0, x > 1)),
    ],
    "integers": lambda x, A, i: [
        *(i // 4, i % 4, lax.div(i + 1, i), lax.rem(i + 7, i), abs(i), -i * i, jnp.sign(i), i * np.int32(2**30)),
        *((10 * x).astype(np.int32), (1e30 * x).astype(np.int32), jnp.log(x).astype(np.int32), i.astype(x.dtype)),
        *((x > 0).astype(x.dtype), i.astype(bool), (x > 0).sum(), x.astype(np.float32), i.astype(int) + 1),
    ],
    "reductions": lambda x, A, i: [
        *(A.sum(), A.prod(0), A.max(1), A.min(), A.argmax(0), jnp.log(x).argmin(), A.mean(), A[:0].sum(0), A.var(1)),
        *(A.cumsum(1), jnp.cumprod(x), lax.cummax(A, reverse=True), jnp.sort(A, 0), jnp.argsort(x), jnp.trace(A)),
        jnp.sort(jnp.log(x)),
    ],
    "layout": lambda x, A, i: [
        *(A.T, A[::-1, 1::2], lax.reshape(A, (2, 8), (1, 0)), jnp.tile(x, (2, 2)), jnp.roll(A, 1), jnp.tril(A)),
        *(lax.pad(A, x[0], [(1, -1, 1), (-2, 3, 2)]), jnp.pad(x, 2, "edge"), jnp.split(A, [1, 3]), jnp.diag(x)),
        *(jnp.stack([x, -x], 1), jnp.eye(3), A[:0], jnp.repeat(x, 2), lax.stop_gradient(x), jnp.zeros((9, 9)), x),
    ],
    "products": lambda x, A, i: [A @ x, A @ A.T, jnp.einsum("ij,kj,k->ji", A, A, x), jnp.cross(x[:3], A[0, :3])],
    "large product": lambda x, A, i: _large_product(x, A),
    "gather": lambda x, A, i: [
        *(x[ORDER], A[ORDER, ::-1], A[ORDER, ORDER[::-1]], x[i], A[i, -i], A[:, i], jnp.take(A, ORDER + i, 1)),
        *(x.at[ORDER + 2].get(mode="fill", fill_value=7), lax.dynamic_slice(A, (i, np.int32(1)), (2, 2))),
        *(jnp.take_along_axis(A, (A > 0).astype(int), 1),),
    ],
    "search": lambda x, A, i: [
        jnp.interp(x, jnp.arange(4.0, dtype=x.dtype) - 2, A[0]),
        (i.astype(np.uint32) * 3 // 7).astype(np.int32),
    ],
    "scatter": lambda x, A, i: [
        *(x.at[ORDER].add(A[0]), A.at[1:3, 2].set(x[:2]), A.at[i].set(x), x.at[ORDER + i].mul(A[1]), x.at[i].max(0)),
        *(A.at[i, ORDER].add(x, mode="clip"), x.at[ORDER + 2].min(A[0]), lax.dynamic_update_slice(x, A[0, :2], (i,))),
    ],
    "linear algebra": lambda x, A, i: [
        *(jnp.linalg.solve(A + 4 * jnp.eye(4, dtype=A.dtype)[::-1], x), jnp.linalg.det(A), jax.scipy.linalg.lu(A[:3])),
        *(jnp.linalg.cholesky(A @ A.T + jnp.eye(4, dtype=A.dtype)), jnp.linalg.cholesky(-A @ A.T), jnp.linalg.norm(A)),
        *(
            lax.linalg.triangular_solve(A + 5 * jnp.eye(4, dtype=A.dtype), A, left_side=a, lower=b, transpose_a=c)
            for a, b, c in np.indices((2, 2, 2), bool).reshape(3, -1).T.tolist()
        ),
    ],
    "branches": lambda x, A, i: [
        lax.cond(x[0] > 0, lambda: A @ x, lambda: -x),
        lax.switch(i, [jnp.sin, jnp.cos, jnp.negative], x),
        jax.checkpoint(jnp.sin)(x),
    ],
    "scans": lambda x, A, i: [
        lax.scan(lambda c, row: (c * row, c.sum()), x, A, reverse=True),
        _long_scan(x, A, False),
        _long_scan(x, A, True),
        lax.fori_loop(0, 30, lambda k, c: _heavy(c, A).at[k % 4].add(0.1), x),
    ],
    "loops": lambda x, A, i: [
        _halvings(x[0]),
        jax.vmap(_halvings)(x),
        lax.fori_loop(0, i, lambda k, c: c + _halvings(A[0, 0] * k)[0], x),
    ],
    "nested": lambda x, A, i: [
        jax.vmap(jrbd.fuse(jnp.dot), (0, None))(A, x),
        jax.grad(lambda x: jax.vmap(jrbd.fuse(lambda a, x: jnp.sin(a @ x)), (0, None))(A, x).sum())(x),
    ],
    "gradients": lambda x, A, i: jax.grad(
        lambda x, A: sum(
            y.sum()
            for name in ("unary", "reductions", "layout", "gather", "linear algebra", "branches")
            for y in jax.tree.leaves(FUNCTIONS[name](abs(x), A, i))
            if y.dtype == x.dtype and not (name == "linear algebra" and y.ndim == 2)
        ),
        (0, 1),
    )(x, A),
    "constants": lambda x, A, i: x * jnp.linalg.eigvalsh(jnp.eye(4, dtype=x.dtype) + 1) + (jnp.arange(4) << 1),
}
