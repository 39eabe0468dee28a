"""The analytic second derivatives of the dynamics.

The method is that of Singh, Russell and Wensing, "On second-order derivatives of rigid-body dynamics: theory and
implementation" (2023). An entry is zero unless its three dofs lie on one path to the root, and the deepest of the three
supplies the inertias.

Write `j ≤ i` where dof j belongs to the joint of dof i or to an ancestor's. In the notation of `Terms`, to first order:

    dq[i, j] = t1_i·Q_j + t4_i·P_j           if j ≤ i, and S_i·t3_j if i < j
    dv[i, j] = t1_i·(P + W)_j + t4_i·S_j     if j ≤ i, and S_i·t2_j if i < j
    M[i, j]  = t1_i·S_j                      if j ≤ i, and S_i·t1_j if i < j

Moving dof k turns all that follows it: a motion x changes by `S_k × x`, and a force f by `S_k ×* f`. A product of two
things that both turn does not change. What remains is that the velocity and acceleration of k's parent stay behind, so
relative to the turn each velocity V after k changes by `P_k`, and each acceleration by `Q_k + P_k × V`. A subtree's I
and B that contain k change by `dI` and `dB` of k alone. The product rule on the lines above then gives `_blocks`, in
which every term is `x·A y`, for motions x and y of two dofs and one of the `_Matrices` A of the deepest.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._dynamics.equations import forward_dynamics
from jrbd._dynamics.first_order import forward_dynamics_gradient
from jrbd._dynamics.rnea import Wrenches
from jrbd._dynamics.terms import Terms, coriolis_block, inertia_rate, terms_at
from jrbd._forces.passive import passive_hessian
from jrbd._model.configuration import Q, V, folded
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Inertia, cross_force, cross_motion, spatial_inertia, symmetric

Tensor = Float[Array, "nv nv nv"]


class InverseDynamicsHessian(NamedTuple):
    dq_dq: Tensor
    dv_dv: Tensor
    dv_dq: Tensor
    da_dq: Tensor


class ForwardDynamicsHessian(NamedTuple):
    dq_dq: Tensor
    dv_dv: Tensor
    dv_dq: Tensor
    dtau_dq: Tensor


class _Matrices(NamedTuple):
    """Of one dof and its subtree."""

    T1: Inertia
    """`T1 @ x` is `x ×* t1`, and likewise for the next three."""
    T2: Inertia
    T3: Inertia
    T4: Inertia
    K: Inertia
    """`K @ x` is `I (S × x)`."""
    dI: Inertia
    """The change of I as the dof moves, `-K - Kᵀ`."""
    D: Inertia
    """The change of B with the dof's rate, `dI + T1`."""
    dB: Inertia
    """The change of B as the dof moves: B turns, and relative to that every velocity changes by P."""


@jax.jit
def _matrices(t: Terms) -> _Matrices:
    one, I = jnp.eye(6, dtype=t.S.dtype), spatial_inertia(t.parameters)
    T1, T2, T3, T4 = (jax.vmap(cross_force, (1, None), 1)(one, force) for force in (t.t1, t.t2, t.t3, t.t4))
    ad = jax.vmap(cross_motion, (None, 1), 1)(t.S, one)
    dB = coriolis_block(inertia_rate(t.parameters, t.P), I @ t.P) - ad.T @ t.B - t.B @ ad
    D = coriolis_block(inertia_rate(t.parameters, t.S), t.t1)
    return _Matrices(T1, T2, T3, T4, I @ ad, symmetric(D - T1), D, dB)


def _blocks(t: Terms, follows: np.ndarray, m: int) -> Iterator[tuple[str, int, np.ndarray, Array]]:
    """The entries in which dof `m` is the deepest: the tensor, m's axis, and a mask and values over the other two.

    Entry `[i, j, k]` is the derivative of a Jacobian's `[i, j]` in dof k. `"hh"` is half of that of the mass matrix.
    """
    path = np.flatnonzero(follows[m])
    S, P, Q, U = t.S[path], t.P[path], t.Q[path], (t.P + t.W)[path]
    T1, T2, T3, T4, K, dI, D, dB = _matrices(jax.tree.map(lambda x: x[m], t))
    # Rows are the earlier of the two other axes, and columns the later.
    after = follows[np.ix_(path, path)]
    same, before, is_mate = after & after.T, ~after, follows[path, m]
    above = np.broadcast_to(~is_mate[:, None], after.shape)
    ST1, SD, DP = T1 @ S.T, D @ S.T, D @ P.T
    # k ≤ j ≤ i = m
    yield "qq", 0, after, S @ (Q @ T1 + P @ T4).T - P @ DP
    yield "vv", 0, after, jnp.where(same, S @ ST1, 0) - S @ SD
    yield "vq", 0, after, -(S @ DP)
    # j < k ≤ i = m. Here and in the last case, "qq" and "vv" follow by symmetry.
    yield "hh", 0, before, S @ ST1
    yield "vq", 0, before, U @ ST1 + S @ (T4 @ S.T - D.T @ P.T)
    # i < j = m, and k ≤ j. If k comes after i, it turns the force but not S_i.
    yield "qq", 1, above, S @ (dI @ Q.T + dB @ P.T) + jnp.where(before, S @ (T3 @ S.T), 0)
    yield "vv", 1, above, S @ (SD + jnp.where(is_mate, K @ S.T, 0))
    yield "vq", 1, above, S @ DP + jnp.where(before, S @ (T2 @ S.T), 0)
    # i < k = m, and j < k
    yield "hh", 2, above & above.T, -(S @ (K @ S.T))
    yield "vq", 2, above & above.T, S @ (dI @ U.T + dB @ S.T)


def _tensors(t: Terms, follows: np.ndarray) -> dict[str, Tensor]:
    n = len(follows)
    places = {name: np.zeros((n, n, n), np.int32) for name in ("qq", "vv", "hh", "vq")}
    values, counts = {name: [jnp.zeros(1, t.S.dtype)] for name in places}, dict.fromkeys(places, 1)
    for m in range(n):
        path = np.flatnonzero(follows[m])
        for name, axis, mask, block in _blocks(t, follows, m):
            rows, columns = mask.nonzero()
            np.moveaxis(places[name], axis, 0)[m, path[rows], path[columns]] = counts[name] + np.flatnonzero(mask)
            values[name].append(block.ravel())
            counts[name] += block.size
    for name in ("qq", "vv"):  # Each is symmetric in dofs of different joints.
        places[name] = np.where(follows, places[name], places[name].transpose(0, 2, 1))
    return {name: jnp.concatenate(values[name])[places[name]] for name in places}


@public
def idsva_so(
    robot: Robot, q: Q, v: V, a: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> InverseDynamicsHessian:
    """The second derivatives of `inverse_dynamics`. The last axis differentiates a first-order Jacobian.

    So `dv_dq[i, j, k]` is the derivative of `dv[i, j]` in `q[k]`, along `integrate`, and `da_dq` is that of the mass
    matrix. `dq_dq` is symmetric in its last two axes, except within a spherical or free joint; the mean of it and
    its transpose is the Hessian.
    """
    tensors = _tensors(terms_at(robot, q, v, a, f_ext), robot._tree.follows)
    qq, vv, hh, vq = (folded(robot, folded(robot, folded(robot, x), 1), 2) for x in tensors.values())
    if passive:
        in_q, in_v = passive_hessian(robot, q, v)
        qq, vv = qq - in_q, vv.at[np.diag_indices(robot.nv, 3)].add(-in_v)
    return InverseDynamicsHessian(qq, vv, vq, hh + hh.transpose(1, 0, 2))


@public
def fdsva_so(
    robot: Robot, q: Q, v: V, tau: V, *, f_ext: Wrenches | None = None, passive: bool = False
) -> ForwardDynamicsHessian:
    """The second derivatives of `forward_dynamics`, laid out as those of `idsva_so`."""
    options: dict[str, Any] = {"f_ext": f_ext, "passive": passive}
    first = forward_dynamics_gradient(robot, q, v, tau, **options)
    second = idsva_so(robot, q, v, forward_dynamics(robot, q, v, tau, **options), **options)

    # Differentiating `inverse_dynamics(q, v, a) = tau` twice gives `M a'' = -(tau'' + M' a' + the same, swapped)`.
    # One middle index at a time keeps the code short and its data in the cache.
    def slab(xs: Any) -> list[Array]:
        columns, (dq_dq, dv_dv, dv_dq, mass_change) = xs
        in_q, in_v, in_tau = ((second.da_dq * column[:, None]).sum(1) for column in columns)
        torques = jnp.hstack([dq_dq + in_q + mass_change @ first.dq, dv_dv, dv_dq + in_v, in_tau])
        return jnp.split(-first.dtau @ torques, 4, 1)

    slabs = [*(x.transpose(1, 0, 2) for x in second[:3]), second.da_dq.transpose(2, 0, 1)]
    return ForwardDynamicsHessian(*(x.transpose(1, 0, 2) for x in jax.lax.map(slab, ([x.T for x in first], slabs))))
