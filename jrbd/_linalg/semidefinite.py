"""Least-norm solutions with a symmetric matrix that may be singular, without pivots or branches."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._linalg.factors import Column, Factors, Square, factors, solve


class Pseudoinverse(NamedTuple):
    """The pseudoinverse of `G`, as a polynomial in `T = shift (G + shift)⁻¹`.

    An eigenvalue σ of G becomes `t = shift / (σ + shift)`, which is nearly 1 where σ is rounding error and nearly 0
    where it is well above the shift. The polynomial is

        (t / shift) (1 - t)⁴ (1 + 5 t + 15 t² + 35 t³) = (1 - 70 t⁴ + ...) / σ

    so it is zero in the one case and 1/σ in the other, each to the fourth order, and smooth and bounded between.
    """

    factored: Factors
    shift: Float[Array, ""]

    def _null_part(self, x: Column) -> Column:
        return self.shift * solve(self.factored, x)

    def times(self, b: Column) -> Column:
        # The division magnifies what is left in the null space, so most of that goes before it, and the rest after.
        for _ in range(3):
            b = b - self._null_part(b)
        shifted = solve(self.factored, b)
        x = 35 * shifted
        for coefficient in (15, 5, 1):
            x = coefficient * shifted + self._null_part(x)
        return x - self._null_part(x)


def pseudoinverse(G: Square, least_scale: Float[Array, ""]) -> Pseudoinverse:
    """Eigenvalues count as zero below a small share of the largest diagonal entry, or of `least_scale` if greater."""
    share = 1e-10 if G.dtype == jnp.float64 else 1e-5
    shift = share * jnp.append(jnp.diag(G), least_scale).max()
    return Pseudoinverse(factors(G + shift * jnp.eye(len(G), dtype=G.dtype)), shift)
