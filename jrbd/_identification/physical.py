"""Physical bodies, and the log-Cholesky coordinates of Rucker and Wensing (2022) that cover exactly those.

A body is physical when its pseudo-inertia `[[Σ, m c], [m cᵀ, m]]` is positive definite. `Σ` is the second moment of its
mass about its origin.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import namespace
from jrbd._boundary import public
from jrbd.spatial._algebra import Parameters, pack_parameters, rotational_inertia, symmetric

Coordinates = Float[Array, "10"]

_LEAST = 1e-12
"""What a massless body gets, in kg and in kg m²."""
_SWEEPS = 6
"""Of Jacobi's method. Five reach float64's rounding error on random matrices."""


def pseudo_inertia(parameters: Any) -> Any:
    """The 4 × 4 matrix of each ten parameters. NumPy for NumPy."""
    xp, rotational = namespace(parameters), rotational_inertia(parameters)
    half_trace = xp.trace(rotational, axis1=-2, axis2=-1)[..., None, None] / 2
    second_moment = half_trace * xp.eye(3, dtype=parameters.dtype) - rotational
    edge = xp.roll(parameters[..., None, :4], -1, -1)
    return xp.concatenate([xp.concatenate([second_moment, parameters[..., 1:4, None]], -1), edge], -2)


def parameters_of(J: Any) -> Any:
    """The inverse of `pseudo_inertia`."""
    xp, second_moment = namespace(J), J[..., :3, :3]
    trace = xp.trace(second_moment, axis1=-2, axis2=-1)[..., None, None]
    return pack_parameters(J[..., 3, 3], J[..., :3, 3], trace * xp.eye(3, dtype=J.dtype) - second_moment)


def _eigen(J: Float[Array, "4 4"]) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors by Jacobi's rotations, which unlike `eigh` can be part of a kernel."""
    one = jnp.eye(4, dtype=J.dtype)

    def sweep(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        A, vectors = state
        for i, j in itertools.combinations(range(4), 2):
            gap, twice = A[j, j] - A[i, i], 2 * A[i, j]
            tangent = twice / jnp.where(twice == 0, 1, gap + jnp.where(gap < 0, -1, 1) * jnp.hypot(gap, twice))
            c = 1 / jnp.sqrt(1 + tangent**2)
            turn = one.at[(i, i, j, j), (i, j, i, j)].set(jnp.stack([c, c * tangent, -c * tangent, c]))
            A, vectors = symmetric(turn.T @ A @ turn), vectors @ turn
        return A, vectors

    A, vectors = jax.lax.fori_loop(0, _SWEEPS, sweep, (J, one))
    return jnp.diag(A), vectors


def shortfall(J: Any, least: Any) -> Any:
    """The smallest change, in the Frobenius norm, that leaves a symmetric matrix no eigenvalue below `least`."""
    xp = namespace(J)
    values, vectors = np.linalg.eigh(J) if xp is np else _eigen(J)
    lifted = vectors * xp.maximum(least - values, 0)[..., None, :]
    return (lifted[..., None, :] * vectors[..., None, :, :]).sum(-1)


def _factor(J: Float[Array, "4 4"]) -> Float[Array, "4 4"]:
    """The upper triangular `U` with `U Uᵀ = J`. It holds NaN or a zero pivot unless `J` is positive definite."""
    columns = []
    for k in reversed(range(4)):
        columns.insert(0, jnp.where(np.arange(4) <= k, J[k], 0) / jnp.sqrt(J[k, k]))
        J = J - jnp.outer(columns[0], columns[0])
    return jnp.stack(columns, 1)


@public
def inertia_to_unconstrained(params: Parameters) -> Coordinates:
    """A body's log-Cholesky coordinates `[α, d1, d2, d3, s12, s23, s13, t1, t2, t3]`, in Pinocchio's order.

    The mass is `exp(2α)` and the centre of mass is `t`. A body that has no such coordinates, being massless, a point,
    flat or impossible, is first moved to the nearest one that does, by the Frobenius norm of the pseudo-inertia.
    Derivatives treat that move as constant.
    """
    J, rounding = pseudo_inertia(params), 16 * jnp.finfo(params.dtype).eps
    fixed = jax.lax.stop_gradient(J)
    pivots = jnp.diag(_factor(fixed)) ** 2
    is_physical = (pivots[:3] > rounding * jnp.trace(fixed[:3, :3])).all()
    least = max(rounding, _LEAST) * jnp.linalg.norm(fixed) + _LEAST
    U = _factor(J + jnp.where(is_physical, 0, shortfall(fixed, least)))
    scale, U = U[3, 3], U / U[3, 3]
    return jnp.concatenate([jnp.log(scale)[None], jnp.log(jnp.diag(U)[:3]), jnp.diag(U, 1)[:2], U[0, 2:3], U[:3, 3]])


@public
def inertia_from_unconstrained(theta: Coordinates) -> Parameters:
    """The ten inertial parameters at these log-Cholesky coordinates. Every `theta` gives a physical body."""
    (scale, e1, e2, e3), (s12, s23, s13, t1, t2, t3) = jnp.exp(theta[:4]), theta[4:]
    U = scale * jnp.array([[e1, s12, s13, t1], [0, e2, s23, t2], [0, 0, e3, t3], [0, 0, 0, 1]], theta.dtype)
    return parameters_of(U @ U.T)
