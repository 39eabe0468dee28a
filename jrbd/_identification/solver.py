"""Least squares over positive definite matrices, drawn towards nominal ones. It knows nothing of robots.

The problem is convex, and an interior-point method solves it:

    minimise  ‖A x - b‖² / 2  +  strength · Σ [D(M + 1, M₀ + 1) + ε D(M, M₀)]

Each matrix `M` is affine in `x`, and `D(M, M₀) = tr(M₀⁻¹ M) - log det(M₀⁻¹ M)` is the log-determinant divergence, which
measures relative change. The first term is the prior: the identity lets a matrix grow from nothing. The second keeps
`M` positive definite, and `ε`, the least eigenvalue of `M₀` if below one, keeps it from pulling harder than the first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.blas import dtrsv  # pyright: ignore[reportAttributeAccessIssue]

from jrbd._errors import Error
from jrbd._identification.physical import shortfall
from jrbd._identification.qr import with_rows

_INSIDE = 1e-6
"""How far within the cone a singular nominal matrix is put."""
_EDGE = 1e-11
"""A matrix this near to singular ends the search, before rounding error can take it out of the cone."""
_NEWTON_STEPS = 200


def no_convergence() -> Error:
    return Error(
        "The fit did not converge, as no robot near this one explains the log. "
        "Check its signs and units, and look for wild samples."
    )


class Blocks(NamedTuple):
    """Symmetric matrices `nominal + x · basis`. Each takes the next `d` entries of `x`."""

    nominal: Float[np.ndarray, "n k k"]
    basis: Float[np.ndarray, "n d k k"]

    def change(self, x: np.ndarray) -> np.ndarray:
        return np.einsum("nd,ndij->nij", x.reshape(self.basis.shape[:2]), self.basis)


def _entries(matrices: np.ndarray) -> np.ndarray:
    """Symmetric matrices as vectors of the same length."""
    i, j = np.triu_indices(matrices.shape[-1])
    return matrices[..., i, j] * np.where(i == j, 1, np.sqrt(2))


class _Divergence(NamedTuple):
    """`weight · D` of some blocks, from the inverses of `slope`. They take the entries `place` of `x`."""

    blocks: Blocks
    place: slice
    slope: np.ndarray
    weight: np.ndarray

    def matrices(self, x: np.ndarray) -> np.ndarray:
        return self.blocks.nominal + self.blocks.change(x[self.place])

    def raised(self, level: float, x: np.ndarray) -> "_Divergence":
        """Brought up to the weight `level` by a barrier that is least at the present matrices plus the identity."""
        weight = np.maximum(self.weight, level)
        share, slope = (
            (self.weight / weight)[:, None, None],
            np.linalg.inv(self.matrices(x) + np.eye(len(self.slope[0]))),
        )
        return self._replace(slope=share * self.slope + (1 - share) * slope, weight=weight)

    def central_dual(self, x: np.ndarray) -> np.ndarray:
        return self.weight[:, None, None] * np.linalg.inv(self.matrices(x))


class _Expansion:
    """A divergence near `x`, where a step changes each block's by `‖rows @ dx[places] + residual‖² / 2`.

    The curvature comes from a `dual` estimate of `weight · M⁻¹`, which keeps steps long near the edge of the cone. All
    is in axes that make `M` the identity and the dual diagonal.
    """

    def __init__(self, term: _Divergence, x: np.ndarray, dual: np.ndarray):
        C = np.linalg.cholesky(term.matrices(x))
        spectrum, axes = np.linalg.eigh(C.mT @ dual @ C)
        C, one, weight = C @ axes, np.eye(C.shape[-1]), term.weight[:, None, None]
        self._term, self._inverse, self._spectrum = term, np.linalg.inv(C), np.maximum(spectrum, 1e-9 * weight[:, 0])
        self.is_central = (abs(spectrum / weight[:, 0] - 1) < 0.9).all()
        self._blocks = Blocks(one, self._inverse[:, None] @ term.blocks.basis @ self._inverse[:, None].mT)
        self._curvature = (self._spectrum[:, None] + self._spectrum[:, :, None]) / 2
        root, self.places = np.sqrt(self._curvature), np.arange(len(x))[term.place].reshape(len(C), -1)
        self.rows = _entries(root[:, None] * self._blocks.basis).mT
        self.residual = _entries(weight * (C.mT @ term.slope @ C - one) / root)

    def growth(self, step: np.ndarray) -> np.ndarray:
        """The relative change of each matrix along its principal axes."""
        return np.linalg.eigvalsh(self._blocks.change(step[self._term.place]))

    def dual(self, step: np.ndarray) -> np.ndarray:
        """The dual after its own Newton step, cut short where that would leave the cone."""
        one, root = self._blocks.nominal, np.sqrt(self._spectrum)
        goal = self._term.weight[:, None, None] * one - self._curvature * self._blocks.change(step[self._term.place])
        fall = 1 - np.linalg.eigvalsh(goal / root[:, None] / root[:, :, None])[:, :1, None]
        t = 0.9 / np.maximum(0.9, fall)
        return self._inverse.mT @ (t * goal + (1 - t) * self._spectrum[:, None] * one) @ self._inverse


def _block_factor(local: Sequence[_Expansion], size: int) -> np.ndarray:
    """The triangular factor of all their `[rows, residual]`, but for its last entry. It is found block by block."""
    R = np.zeros((size + 1,) * 2, order="F")
    for each in local:
        down, across = each.places[:, :, None], np.pad(each.places, [(0, 0), (0, 1)], constant_values=size)[:, None]
        stacked = np.concatenate([R[down, across], np.dstack([each.rows, each.residual])], 1)
        R[down, across] = np.linalg.qr(stacked, mode="r")[:, : down.shape[1]]  # pyright: ignore
    return R


def _divergences(blocks: Sequence[Blocks], strength: float) -> tuple[list[_Divergence], list[_Divergence], np.ndarray]:
    """The priors, the barriers, and an `x` well within the barriers."""
    priors, barriers, start = [], [], np.zeros(0)
    for nominal, basis in (each for each in blocks if len(each.nominal)):
        n, d, k, _ = basis.shape
        place, one = slice(len(start), len(start) + n * d), np.broadcast_to(np.eye(k), nominal.shape)
        centre = nominal + shortfall(nominal, _INSIDE)
        start = np.append(start, np.linalg.solve(_entries(basis).mT, _entries(one)[..., None]))
        epsilon = np.minimum(np.linalg.eigvalsh(centre)[:, 0], 1)
        priors.append(
            _Divergence(Blocks(nominal + one, basis), place, np.linalg.inv(centre + one), np.full(n, strength))
        )
        barriers.append(_Divergence(Blocks(nominal, basis), place, np.linalg.inv(centre), strength * epsilon))
    return priors, barriers, start


def _centred(
    A: np.ndarray, b: np.ndarray, terms: list[_Divergence], x: np.ndarray, duals: list[np.ndarray], tolerance: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Primal-dual Newton steps. They come from QR factors, since the Hessian's condition number can pass 1e16."""
    for _ in range(_NEWTON_STEPS):
        local = [_Expansion(term, x, dual) for term, dual in zip(terms, duals)]
        R = with_rows(_block_factor(local, len(x)), np.column_stack([A, A @ x - b]))
        gradient = R[:-1, -1]
        step = -dtrsv(R[:-1, :-1], gradient)
        # Along the step the objective is known in closed form, free of cancellation.
        growths = [each.growth(step) for each in local]
        weights = np.concatenate([np.repeat(term.weight, g.shape[1]) for term, g in zip(terms, growths)])
        growth, decrement = np.concatenate([g.ravel() for g in growths]), gradient @ gradient
        t = 0.9 / max(0.9, -growth.min()) * 0.7 ** np.arange(40)
        rise = (t[:, None] * growth - np.log1p(t[:, None] * growth)) @ weights
        x = x + step * t[np.argmin(rise + t**2 * np.sum((A @ step) ** 2) / 2 - t * decrement)]
        duals = [each.dual(step) for each in local]
        if abs(growth).max() < tolerance and all(each.is_central for each in local):
            return x, duals
    raise no_convergence()


def least_strength(A: np.ndarray) -> float:
    """Below this, rounding error rather than the prior would decide what the data cannot see."""
    return 1e-16 * np.sum(A**2)


def solve(A: np.ndarray, b: np.ndarray, blocks: Sequence[Blocks], strength: float) -> np.ndarray:
    """The minimiser. `A` has independent rows, so that all of `b` could be met if the matrices were free."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            return _along_central_path(A, b, blocks, strength)
    except (np.linalg.LinAlgError, FloatingPointError):  # Rounding error has taken a matrix out of the cone.
        raise no_convergence() from None


def _along_central_path(A: np.ndarray, b: np.ndarray, blocks: Sequence[Blocks], strength: float) -> np.ndarray:
    x = _divergences(blocks, strength)[2]
    level, duals = 10 * np.sum((A @ x - b) ** 2), []
    while True:
        # What no positive matrices can meet is an error too, beside which the prior must not vanish.
        priors, barriers, _ = _divergences(blocks, max(strength, 1e-7 * np.sum((A @ x - b) ** 2)))
        last = min(barrier.weight.min() for barrier in barriers)
        level = max(level / 10, last)
        terms = priors + [barrier.raised(level, x) for barrier in barriers]
        duals = duals or [term.central_dual(x) for term in terms]
        x, duals = _centred(A, b, terms, x, duals, 1e-2 if level == last else 0.3)
        spectra = (np.linalg.eigvalsh(barrier.matrices(x)) for barrier in barriers)
        if level == last or any((values[:, 0] < _EDGE * (1 + values[:, -1])).any() for values in spectra):
            return x


def prior_rows(blocks: Sequence[Blocks], strength: float, x: np.ndarray) -> np.ndarray:
    """The square root of the prior's Hessian."""
    local = [_Expansion(term, x, term.central_dual(x)) for term in _divergences(blocks, strength)[0]]
    return _block_factor(local, len(x))[:-1, :-1]
