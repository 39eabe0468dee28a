"""The linear equations of rigid constraints, `M a - Jᵀ f = torques` and `J a = wanted`.

Where rows of J are redundant, `f` is of least norm, and where they conflict, `J a` is as near as can be.

The solution is by the Schur complement, but of `M + ρ JᵀJ`: each constraint carries a made-up mass ρ, whose inertial
force is taken off `f` afterwards. That matrix is regular even where the tree has a massless link that only a loop
holds. It also bounds the Schur complement by 1/ρ, however light the feet, so that its small eigenvalues tell of
redundancy and not of unequal inertias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._constraints.rigid.ties import Tie
from jrbd._dynamics.mass import crba, require_regular
from jrbd._linalg.factors import Factors, back_substituted, eliminated, factors, inverse_of, pivot_reciprocals
from jrbd._linalg.semidefinite import Pseudoinverse, pseudoinverse
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import symmetric

PerConstraint = Float[Array, "constraints 6"]
Rows = Float[Array, "rows"]


class Inverse(NamedTuple):
    """The solution as matrices: `a = mobility @ torques + reaction.T @ wanted`, and `f` likewise."""

    mobility: Float[Array, "nv nv"]
    reaction: Float[Array, "rows nv"]
    """Less the derivative of `f` in the torques."""
    inertia: Float[Array, "rows rows"]
    """The derivative of `f` in what is wanted."""
    redundancy: Float[Array, "rows rows"]
    """Projects on the forces that move nothing."""


class System(NamedTuple):
    is_held: np.ndarray
    """`(constraints, 6)`: the rows that are in the system."""
    J: Float[Array, "rows nv"]
    added_mass: Scalar
    factored: Factors
    """`M + ρ JᵀJ = Lᵀ D L`"""
    Y: Float[Array, "rows nv"]
    """`J L⁻¹`, which for a contact with the world has the zeros of J."""
    schur: Pseudoinverse
    """Of `Y D⁻¹ Yᵀ`."""

    def packed(self, parts: Sequence[Array]) -> Array:
        """The system's rows of one `(6, ...)` array for each constraint."""
        return _packed(self.is_held, parts)

    def unpacked(self, rows: Array) -> Array:
        """The reverse, with zeros in the other rows."""
        return jnp.zeros((*self.is_held.shape, *rows.shape[1:]), rows.dtype).at[self.is_held.nonzero()].set(rows)

    def solve(self, torques: V, wanted: Rows) -> tuple[V, Rows]:
        scales, free = pivot_reciprocals(self.factored), eliminated(self.factored, torques)
        multipliers = self.schur.times(wanted - self.Y @ (scales * free))
        a = back_substituted(self.factored, scales * (free + multipliers @ self.Y))
        return a, multipliers - self.added_mass * (self.J @ a)

    def inverse(self) -> Inverse:
        one, scaled = jnp.eye(len(self.J), dtype=self.J.dtype), self.Y * pivot_reciprocals(self.factored)
        yielding = jax.vmap(back_substituted, (None, 0))(self.factored, scaled)
        schur = symmetric(jax.lax.map(self.schur.times, one))
        reaction = schur @ yielding
        mobility = symmetric(inverse_of(self.factored, one.dtype) - yielding.T @ reaction)
        span = symmetric(reaction @ self.J.T)
        return Inverse(mobility, reaction, symmetric((schur - self.added_mass * one) @ span), one - span)


def _packed(is_held: np.ndarray, parts: Sequence[Array]) -> Array:
    return jnp.stack(parts)[is_held.nonzero()]


def system_at(robot: Robot, q: Q, ties: Sequence[Tie]) -> System:
    tree = robot._tree
    tied = tree.coupling[np.concatenate([end.dofs for tie in ties for end in (tie.near, tie.far)])]
    require_regular(robot, excused=[name for name, (_, dofs) in tree.slices.items() if tied[:, dofs].any()])
    is_held = np.array([tie.rows for tie in ties])
    J = _packed(is_held, [tie.columns().T for tie in ties])
    mean_mass = robot.inertia[:, 0].mean()
    added_mass = jnp.where(mean_mass > 0, mean_mass, 1)
    factored = factors(symmetric(crba(robot, q) + (added_mass * J).T @ J))
    Y = jax.vmap(eliminated, (None, 0))(factored, J)
    # Without a least scale, a J that is all rounding error would pass for regular.
    least_scale = jnp.finfo(q.dtype).eps ** 0.5 / added_mass
    schur = pseudoinverse(symmetric((Y * pivot_reciprocals(factored)) @ Y.T), least_scale)
    return System(is_held, J, added_mass, factored, Y, schur)
