"""Corrects a step of iLQR for the curvature that Gauss-Newton leaves out, as the last step has shown it.

Where residuals stay large, Gauss-Newton converges only linearly, and may zigzag for hundreds of iterations. Under the
feedback, the cost is a function of the feedforward terms `k` alone. Its Gauss-Newton Hessian takes one update of BFGS
from the last step: Shanno, "Conjugate gradient methods with inexact searches" (1978).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jrbd._model.configuration import Scalar
from jrbd._optimal.problem import Inputs


class Memory(NamedTuple):
    """Of one iteration."""

    slopes: Inputs
    """Of the cost in `k`."""
    proposed: Inputs
    """The step of Gauss-Newton."""
    taken: Inputs


def corrected(last: Memory, slopes: Inputs, k: Inputs, is_free: Array, is_wanted: Array) -> tuple[Inputs, Scalar]:
    """The step to take in place of `k`, and how much that adds to the expected change in the cost.

    `s` is the last step, `y` the change in the slope `g` over it, and `h` that divided by the Gauss-Newton Hessian.
    """

    def add(products: Array, row: tuple[Memory, Array, Array, Array]) -> tuple[Array, None]:
        (old_slope, old_k, s), slope, k, is_free = row
        g, y, h = jnp.where(is_free, slope, 0), jnp.where(is_free, slope - old_slope, 0), old_k - k
        return products + jnp.stack([s @ y, s @ g, y @ h, g @ h, y @ k, g @ k]), None

    (sy, sg, yh, gh, yk, gk), _ = jax.lax.scan(add, jnp.zeros(6, k.dtype), (last, slopes, k, is_free))
    along_h = sg / sy
    along_s = -((1 + yh / sy) * sg + yk) / sy
    added_slope = along_s * sg + along_h * gh
    is_used = is_wanted & (sy > 0) & jnp.isfinite(added_slope) & (gk + added_slope < 0)

    def step(row: tuple[Memory, Array, Array]) -> Array:
        (_, old_k, s), k, is_free = row
        return k + jnp.where(is_free & is_used, along_s * s + along_h * (old_k - k), 0)

    return jax.lax.map(step, (last, k, is_free)), jnp.where(is_used, added_slope / 2, 0)
