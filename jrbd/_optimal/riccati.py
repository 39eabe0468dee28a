"""One step of the Riccati recursion, for changes `dx` and `du` that lead to `A dx + B du + gap`."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jrbd._linalg.box_qp import active_set, restricted
from jrbd._linalg.factors import factors, solve
from jrbd._model.configuration import Scalar
from jrbd._simulation.methods import StepGradient
from jrbd._simulation.stepping import Tangent, U
from jrbd.spatial._algebra import symmetric


class Quadratic(NamedTuple):
    """The gradient and the Hessian of a function of `dx` and `du`, in blocks."""

    x: Tangent
    u: U
    xx: Float[Array, "ndx ndx"]
    ux: Float[Array, "nu ndx"]
    uu: Float[Array, "nu nu"]

    @classmethod
    def split(cls, gradient: Array, hessian: Array, ndx: int) -> Self:
        return cls(gradient[:ndx], gradient[ndx:], hessian[:ndx, :ndx], hessian[ndx:, :ndx], hessian[ndx:, ndx:])

    def plus(self, other: "Quadratic") -> "Quadratic":
        return jax.tree.map(jnp.add, self, other)


class Value(NamedTuple):
    """The gradient and the Hessian of the cost to go."""

    x: Tangent
    xx: Float[Array, "ndx ndx"]

    def shifted(self, gap: Tangent) -> "Value":
        """As a function of `dx - gap`."""
        return Value(self.x + self.xx @ gap, self.xx)

    def through(self, matrix: Array) -> "Value":
        """As a function of `y`, where `dx = matrix @ y`."""
        return Value(self.x @ matrix, symmetric(matrix.T @ (self.xx @ matrix)))


class Law(NamedTuple):
    """The best change in the input is `du = k + K dx`."""

    k: U
    K: Float[Array, "nu ndx"]


class Minimum(NamedTuple):
    law: Law
    value: Value
    change: Scalar
    """In the cost, by `k`."""
    sides: U
    """For each input -1, 0 or 1: held at its lower limit, free, or held at its upper limit."""
    is_convex: Bool[Array, ""]


def backed_up(stage: Quadratic, dynamics: StepGradient, following: Value, sparse_rows: int = 0) -> Quadratic:
    """A step's own cost, plus the cost to go from `A dx + B du`.

    The `sparse_rows` come first, and are zeros in `B` and nearly so in `A`. They are multiplied apart from the rest,
    since a kernel does not fold the zeros of a large product away.
    """

    def product(left: Array, right: Array) -> Array:
        return left[:, :sparse_rows] @ right[:sparse_rows] + left[:, sparse_rows:] @ right[sparse_rows:]

    (A, B), (slope, V) = dynamics, following
    VA, VB = product(V, A), V[sparse_rows:, sparse_rows:] @ B[sparse_rows:]
    xx, uu = product(A.T, VA), B[sparse_rows:].T @ VB
    return stage.plus(Quadratic(slope @ A, slope @ B, symmetric(xx), product(B.T, VA), symmetric(uu)))


def with_last_input(
    stage: Quadratic, is_last: Array, final: Quadratic, dynamics: StepGradient, gap: Tangent
) -> Quadratic:
    """The last step also takes the terms of the final cost that hold its input."""

    def added() -> Quadratic:
        coupling = final.ux @ dynamics.B
        u, uu = stage.u + final.u + final.ux @ gap, stage.uu + final.uu + coupling + coupling.T
        return stage._replace(u=u, ux=stage.ux + final.ux @ dynamics.A, uu=uu)

    return jax.lax.cond(is_last, added, lambda: stage)


def minimized(Q: Quadratic, damping: Scalar | float, room: tuple[U, U] | None) -> Minimum:
    """The minimum over `du`, within `room` where `dx` is zero. Inputs that a limit holds get no feedback.

    Damping is Marquardt's, a share of each diagonal entry, so it does not depend on the units of inputs or of cost.
    """
    info = jnp.finfo(Q.u.dtype)
    # A little is always there, for inputs that have no cost and no effect.
    uu = Q.uu + jnp.diag((damping + 16 * info.eps) * abs(jnp.diag(Q.uu)) + info.tiny**0.5)
    sides, matrix, slopes, couplings = jnp.zeros_like(Q.u), uu, -Q.u, -Q.ux
    if room is not None:  # Tassa, Mansard and Todorov, "Control-limited differential dynamic programming" (2014).
        sides = active_set(uu, Q.u, *room)
        matrix, slopes = restricted(uu, Q.u, jnp.where(sides < 0, *room), sides != 0)
        couplings = jnp.where(sides[:, None] != 0, 0, couplings)
    factored = factors(matrix)
    k, K = solve(factored, slopes), jax.vmap(solve, (None, 1), 1)(factored, couplings)
    value = Value(Q.x + k @ Q.ux, symmetric(Q.xx + Q.ux.T @ K))
    is_convex = (jnp.concatenate([scale for scale, _ in factored]) > 0).all()
    return Minimum(Law(k, K), value, k @ (Q.u + uu @ k / 2), sides, is_convex)
