"""Damped least squares."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._linalg.factors import factors, solve
from jrbd.spatial._rotations import Scalar


def damped_solve(J: Float[Array, "m n"], residual: Array, damping: Scalar, refinements: int = 0) -> Float[Array, "n"]:
    """The `x` that minimises `|J x - residual|² + damping |x|²`. Refinements take off the damping's bias."""
    is_wide = len(J) <= J.shape[1]
    gram = J @ J.T if is_wide else J.T @ J
    # Rounding must not be able to make the matrix indefinite.
    damping = damping + 4 * jnp.finfo(J.dtype).eps * jnp.trace(gram) + jnp.finfo(J.dtype).tiny ** 0.25
    factored, x = factors(gram + damping * jnp.eye(len(gram), dtype=J.dtype)), jnp.zeros(J.shape[1], J.dtype)
    for _ in range(1 + refinements):
        left = residual - J @ x
        x += solve(factored, left) @ J if is_wide else solve(factored, left @ J)
    return x
