"""Fits a robot's parameters to logged torques."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import ArrayLike, Float

from jrbd._arrays import as_array, is_traced
from jrbd._dynamics.equations import inverse_dynamics
from jrbd._dynamics.regressors import inverse_dynamics_regressor
from jrbd._errors import DataWarning, Error, unknown_name
from jrbd._identification import misfit, qr, solver
from jrbd._identification.base import BaseParameters, base_parameters, on_host
from jrbd._identification.log import Chunk, Log
from jrbd._identification.unknowns import FITTED, Unknowns, several
from jrbd._model.robot import Robot

_EVIDENCE = 25
"""By how many variances of the noise the squared error must fall, to show that a log holds no passive torque."""


class Identification(NamedTuple):
    robot: Robot
    residual: Float[np.ndarray, "nv"]
    std: Float[np.ndarray, "base"]


class _Equations(NamedTuple):
    """A few rows `A x = b` with the same weighted squared error, joint by joint, as the whole log."""

    A: np.ndarray
    b: np.ndarray
    dofs: np.ndarray
    """The torque that each row comes from."""
    counts: np.ndarray
    """How many samples of each torque have weight."""


def _torque_error(robot: Robot, chunk: Chunk, passive: bool) -> np.ndarray:
    error = chunk.tau - np.asarray(inverse_dynamics(robot, *chunk.state, passive=passive))
    if not (is_finite := np.isfinite(error).all(1)).all():
        row = chunk.rows[np.argmin(is_finite)]
        raise Error(f"The model's torque at sample {row} is not finite. Does it hold a quaternion of length zero?")
    return error


def _compressed(
    unknowns: Unknowns, base: BaseParameters, chunks: Iterable[Chunk], models: Sequence[bool]
) -> list[_Equations]:
    """Updates one QR factor for each joint, over only the base parameters and own unknowns that its torque depends on.

    The work grows as the square of their number. There are equations for each value of `passive` in `models`.
    """
    robot = unknowns.nominal
    seen = [unknowns.seen_by(dof, base) for dof in range(robot.nv)]
    factors = [
        np.zeros((len(columns) + len(unknowns.joint_leaves) + len(models),) * 2, order="F") for columns, _ in seen
    ]
    counts = np.zeros(robot.nv, int)
    for chunk in chunks:
        errors, root = [_torque_error(robot, chunk, passive) for passive in models], np.sqrt(chunk.weights, order="F")
        Y = np.asarray(inverse_dynamics_regressor(robot, *chunk.state)) if unknowns.has_inertia else None
        last = np.stack([*unknowns.slopes(chunk.v, chunk.a), *errors], -1)
        counts += np.count_nonzero(root, 0)
        for dof, (columns, _) in enumerate(seen):
            rows = np.empty((len(root), len(factors[dof])), order="F")
            if Y is not None:
                rows[:, : len(columns)] = Y[:, dof, columns]
            rows[:, len(columns) :] = last[:, dof]
            rows *= root[:, dof, None]
            factors[dof] = qr.with_rows(factors[dof], rows)
    A = np.vstack([R[:, : -len(models)] @ mixing for R, (_, mixing) in zip(factors, seen)])
    dofs = np.repeat(np.arange(robot.nv), [len(R) for R in factors])
    return [_Equations(A, b, dofs, counts) for b in np.vstack([R[:, -len(models) :] for R in factors]).T]


def _independent(equations: _Equations, negligible: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Independent rows with the same minimisers, and the variance of the noise that no unknown explains."""
    R = qr.triangular_factor(np.column_stack([equations.A, equations.b]))
    U, sizes, Vt = np.linalg.svd(R[:, :-1], full_matrices=False)
    rank, count = np.count_nonzero(sizes > max(1e-10 * sizes[0], negligible)), equations.counts.sum()
    if not rank:
        raise Error(
            "The data excite nothing: no torque that has weight depends on the fitted parameters. "
            "Log the robot while its joints move and accelerate."
        )
    if count <= rank:
        raise Error(f"Too few samples: {count} torques can be met exactly, which leaves no way to tell noise apart.")
    b = R[:, -1] @ U[:, :rank]
    return sizes[:rank, None] * Vt[:rank], b, np.sum((R[:, -1] - U[:, :rank] @ b) ** 2) / (count - rank)


def _models(unknowns: Unknowns, passive: bool | None) -> list[bool]:
    """The values of `passive` that the log may hold, the likelier first."""
    robot, is_fitted = unknowns.nominal, bool({"damping", "friction"}.intersection(unknowns.joint_leaves))
    if passive is None:
        is_open = not is_fitted and np.any([robot.damping, robot.friction, robot.stiffness])
        return [True, False] if is_open else [True]
    if is_fitted and not passive:
        raise Error("Damping and friction cannot be fitted with `passive=False`, where they do not act.")
    return [passive]


def _standard_errors(
    equations: _Equations, x: np.ndarray, prior: np.ndarray, spread: float, P: np.ndarray
) -> np.ndarray:
    """Of `P @ x`. Each joint has its own noise level, and the rows of the `prior` have the level `spread`."""
    A, b, dofs, counts = equations
    Q, R = np.linalg.qr(np.vstack([A, prior]))
    freedom = counts - np.bincount(dofs, np.sum(Q[: len(A)] ** 2, 1))
    noise = np.sqrt(np.bincount(dofs, (A @ x - b) ** 2) / np.maximum(freedom, 1))
    gain = Q @ scipy.linalg.solve_triangular(R, P.T, trans=1)
    return np.linalg.norm(gain * np.append(noise[dofs], np.full(len(prior), spread))[:, None], axis=0)


def _residual(fitted: Robot, base: BaseParameters, log: Log, passive: bool) -> np.ndarray:
    """Each joint's RMS error over the torques that were measured. Warns if the weighted errors are far from noise."""
    squares, measured, weighted_errors, weighted_torques, used = np.zeros((5, fitted.nv))
    for chunk in log.chunks():
        error = _torque_error(fitted, chunk, passive)
        squares += np.sum(chunk.is_measured * error**2, 0)
        measured += chunk.is_measured.sum(0)
        weighted_errors += np.sum(chunk.weights * error**2, 0)
        weighted_torques += np.sum(chunk.weights * chunk.tau**2, 0)
        used += np.count_nonzero(chunk.weights, 0)
    sample = log.sample()
    noise = misfit.noise_levels(fitted, base, sample, _torque_error(fitted, sample, passive))
    errors, torques = np.sqrt(np.array([weighted_errors, weighted_torques]) / np.maximum(used, 1))
    if complaint := misfit.complaint(fitted, errors, noise, torques):
        warnings.warn(complaint, DataWarning, 3)
    return np.sqrt(squares / np.where(measured > 0, measured, np.nan))


def _checked_fit(robot: Robot, fit: str | Iterable[str]) -> list[str]:
    names = several(fit)
    for name in names:
        if name not in FITTED:
            raise Error(unknown_name("leaf to fit", name, FITTED))
    if not names or not robot.nv:
        raise Error(f"There is nothing to fit: {'the robot has no joints' if names else '`fit` is empty'}.")
    return names


def checked_prior(prior: float) -> float:
    """Within the range that the solver can weigh. At its ends the prior only breaks ties, or holds everything still."""
    if is_traced(prior) or as_array("prior", prior).ndim or not 0 <= prior < np.inf:
        raise Error(f"`prior` is {prior}, expected one finite number that is not negative.")
    return min(max(float(prior), 1e-9), 1e30)


def identify(
    robot: Robot,
    q: ArrayLike,
    v: ArrayLike,
    a: ArrayLike,
    tau: ArrayLike,
    *,
    fit: str | Iterable[str] = ("inertia",),
    bodies: str | int | Iterable[str | int] | None = None,
    weights: ArrayLike | None = None,
    prior: float = 4.0,
    passive: bool | None = None,
    progress: bool = True,
) -> Identification:
    """The physically consistent robot near `robot` that best explains a log. Host only, and always in float64.

    `tau` is what the motors apply, so the model is `inverse_dynamics(robot, q, v, a, passive=True)`. Springs, and all
    else that is not fitted, act as they stand in `robot`. Every fitted body is physical, and no fitted armature,
    damping or friction is negative. What the data cannot see stays near `robot`'s values; an unphysical body is first
    moved to the nearest physical one. A fit that leaves far more than noise gives a `DataWarning`.

    Args:
        q: One row for each sample, as in `v`, `a` and `tau`. Samples that hold NaN or infinity are dropped, with a
            `DataWarning`.
        fit: Any of `"inertia"`, `"armature"`, `"damping"` and `"friction"`.
        bodies: Those whose inertia is fitted, by index or by the name of any frame on them. By default, all.
        weights: Of the squared torque errors, of shape `(nv,)`, `(samples,)` or `(samples, nv)`. Only their ratios
            matter, and the inverse variances of the noise are best. Zero leaves a torque out, even NaN.
        prior: How far `robot` is trusted: its values are taken to be off by about `1 / sqrt(prior)` of their size. This
            is weighed against the noise, which is estimated from the data. At zero it only breaks ties.
        passive: Whether the torques hold damping, friction and springs. By default they do, unless neither damping nor
            friction is fitted and the log clearly fits better without them, which a `DataWarning` reports.
        progress: Whether a long run reports its progress on standard error.

    Returns:
        The fitted `robot`; the `residual`, each joint's unweighted RMS torque error; and `std`, the standard errors of
        `base_parameters(robot).projection @ inertia.ravel()`. These assume independent noise in `tau` alone. They are
        zero for what is not fitted, and the width of the prior for what the data cannot see.

    Raises:
        Error: The shapes do not match, the data excite nothing, or they are too absurd to fit.
    """
    with on_host("identify", robot):
        trust, unknowns = checked_prior(prior), Unknowns(robot, _checked_fit(robot, fit), bodies)
        models, log = _models(unknowns, passive), Log(robot, q, v, a, tau, weights)
        if log.dropped:
            total = log.dropped + len(log.rows)
            warnings.warn(f"Dropped {log.dropped} of {total} samples, which hold NaN or infinity.", DataWarning, 2)
        if log.stands_still():
            raise Error("The data excite nothing: the robot rests in one pose throughout. Log it while it moves.")

        base = base_parameters(robot)
        systems = _compressed(unknowns, base, log.chunks("identify" if progress else None), models)
        # A column that should be zero holds rounding error, at most this large.
        negligible = 1e-12 * unknowns.units.max() * np.sqrt(sum(chunk.weights.sum() for chunk in log.chunks()))
        reduced = [_independent(equations, negligible) for equations in systems]
        with_passive, without = reduced[0][2], reduced[-1][2]
        rounding = 1e-20 * np.sum(systems[0].b ** 2)
        lacks_passive = bool((with_passive - without) * systems[0].counts.sum() > _EVIDENCE * without + rounding)
        if lacks_passive:
            warnings.warn(
                "The torques fit better without the robot's damping, friction and springs, so these are left out. "
                "Pass `passive=False` to say so, or `passive=True` to keep them, or fit them.",
                DataWarning,
                2,
            )
        passive, equations, (A, b, variance) = models[lacks_passive], systems[lacks_passive], reduced[lacks_passive]
        strength = max(trust * variance, solver.least_strength(A))
        x = solver.solve(A, b, unknowns.blocks, strength)
        fitted = unknowns.robot(x)

        residual = _residual(fitted, base, log, passive)
        rows, P = solver.prior_rows(unknowns.blocks, strength, x), unknowns.onto(base)
        return Identification(fitted, residual, _standard_errors(equations, x, rows, np.sqrt(strength / trust), P))
