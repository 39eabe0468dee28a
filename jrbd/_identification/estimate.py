"""Fits a robot's unknowns together with its sensors' gains and offsets, and tells how far to trust the result.

The noise is in the effort, so that is what the model must predict:

    effort = scale · (torque + A x - offset),    where scale = 1 / gain.

With the effort among the regressors, its noise would shrink the gains and every mass with them. The product of `scale`
and `x` is linearised again until it settles. In each round the sensors' unknowns are eliminated, which leaves the
convex problem of `solver`.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from jrbd._identification import qr, solver
from jrbd._identification.filtered import Equations, JointRows
from jrbd._identification.unknowns import Unknowns

_ROUNDS = 30
_SETTLED = 1e-3
"""The relative change in the scales, and a hundredth of that in the noise, below which no further round is needed."""
_GAIN_DOUBT = 0.2
_PLAUSIBLE_SCALES = (0.4, 4.0)
"""Within these, effort is taken to be torque, as a wrong model or a heavy load can account for the difference."""


class Estimate(NamedTuple):
    x: Float[np.ndarray, "unknowns"]
    scale: Float[np.ndarray, "nv"]
    offset: Float[np.ndarray, "nv"]

    def errors(self, joints: list[JointRows]) -> list[np.ndarray]:
        """For each joint, the rows of the predicted effort less the measured."""
        sensors = zip(joints, self.scale, self.offset)
        return [scale * (j.torque + j.A @ self.x - offset * j.one) - j.effort for j, scale, offset in sensors]

    def residual(self, equations: Equations) -> np.ndarray:
        """Each joint's RMS error in the filtered torque. NaN for one with no samples."""
        samples = equations.samples.sum(0)
        norms = np.array([np.linalg.norm(error) for error in self.errors(equations.rows())])
        return norms / abs(self.scale) / np.sqrt(np.where(samples > 0, samples, np.nan))


class Problem:
    """The weighted least-squares problem. Its columns are the fitted scales, the fitted offsets, and then `x`."""

    def __init__(
        self,
        unknowns: Unknowns,
        equations: Equations,
        has_gain: Bool[np.ndarray, "nv"],
        has_offset: Bool[np.ndarray, "nv"],
        trust: float,
    ) -> None:
        self._unknowns, self._equations, self._trust = unknowns, equations, trust
        self._joints, self._freedoms = equations.rows(), equations.freedoms.sum(0)
        self._is_fitted = np.append(has_gain, has_offset)
        scale = _likely_scales(self._joints, has_gain)
        self._start = Estimate(np.zeros(len(unknowns.units)), scale, np.zeros(len(scale)))
        # A torque sensor's gain is known better than a robot's masses are. One that is guessed from them is not.
        of_scales = np.where(abs(scale) == 1, _GAIN_DOUBT, abs(scale))
        self._widths = np.append(of_scales, unknowns.torque_unit)[self._is_fitted] / np.sqrt(trust)

    def solve(self) -> tuple[Estimate, Estimate]:
        """The best estimate, and a square root of its covariance: one whose arrays each have a further axis."""
        estimate, noise = self._start, self._noise([_unexplained(joint) for joint in self._joints])
        for _ in range(_ROUNDS):
            previous, previous_noise = estimate, noise
            estimate, errors, strength = self._improved(estimate, noise)
            noise = self._noise([error * level for error, level in zip(errors, noise)])
            change = max(abs(estimate.scale / previous.scale - 1).max(), abs(noise / previous_noise - 1).max() / 100)
            if change < _SETTLED:
                return estimate, self._covariance_root(estimate, noise, strength)
        raise solver.no_convergence()

    def _noise(self, errors: list[np.ndarray]) -> np.ndarray:
        """The noise on each joint's rows. None is so low that its joint would drown the others in rounding error."""
        spare = np.maximum(self._freedoms - len(self._unknowns.units) / len(errors), self._freedoms / 2)
        levels = np.array([np.linalg.norm(error) for error in errors]) / np.sqrt(np.maximum(spare, 1))
        torque = max(np.linalg.norm(joint.torque) for joint in self._joints) / np.sqrt(self._freedoms.max())
        in_torque = np.maximum(levels / abs(self._start.scale), 1e-6 * max(torque, self._unknowns.torque_unit.min()))
        return np.maximum(in_torque, 1e-3 * in_torque.max()) * abs(self._start.scale)

    def _linearized(self, joints: list[JointRows], at: Estimate, noise: np.ndarray) -> list[np.ndarray]:
        """For each joint, the derivatives of its errors and then the errors, over its noise."""
        nv, blocks = len(joints), []
        for dof, (joint, error) in enumerate(zip(joints, at.errors(joints))):
            in_sensors = np.zeros((len(error), 2 * nv))
            in_sensors[:, dof] = (error + joint.effort) / at.scale[dof]
            in_sensors[:, nv + dof] = -at.scale[dof] * joint.one
            blocks.append(
                np.column_stack([in_sensors[:, self._is_fitted], at.scale[dof] * joint.A, error]) / noise[dof]
            )
        return blocks

    def _departure(self, at: Estimate) -> np.ndarray:
        """Of the sensors' unknowns from the centre of their prior, in its widths."""
        change = np.append(at.scale - self._start.scale, at.offset - self._start.offset)
        return change[self._is_fitted] / self._widths

    def _improved(self, at: Estimate, noise: np.ndarray) -> tuple[Estimate, list[np.ndarray], float]:
        """The solution of the linearised problem, its errors over the noise, and the strength that the prior had."""
        blocks, count = self._linearized(self._joints, at, noise), len(self._widths)
        sensors = np.append(at.scale, at.offset)
        prior = np.zeros((count, blocks[0].shape[1]))
        prior[:, :count] = np.diag(1 / self._widths)
        prior[:, -1] = self._departure(at)
        R = qr.triangular_factor(np.vstack([*blocks, prior]))

        # The first rows can be met by the sensors' unknowns whatever `x` is, so the others decide `x`.
        A, error = R[count:-1, count:-1], R[count:-1, -1]
        strength = max(self._trust, solver.least_strength(A))
        x = solver.solve(A, A @ at.x - error, self._unknowns.blocks, strength) if len(at.x) else at.x
        step = np.linalg.solve(R[:count, :count], -R[:count, count:] @ np.append(x - at.x, 1))
        sensors[self._is_fitted] += step
        errors = [block @ np.r_[step, x - at.x, 1] for block in blocks]
        return Estimate(x, *sensors.reshape(2, -1)), errors, strength

    def _covariance_root(self, at: Estimate, noise: np.ndarray, strength: float) -> Estimate:
        """By the jackknife: a column for how the estimate moves when one part of the log is left out.

        That holds for noise of any colour, and for errors of the model that come and go. Further columns tell how it
        would move if the nominal values were off by the width of their prior.
        """
        of_robot = solver.prior_rows(self._unknowns.blocks, strength, at.x)
        prior = np.asarray(scipy.linalg.block_diag(np.diag(1 / self._widths), of_robot))
        data = np.vstack(self._linearized(self._joints, at, noise))[:, :-1]
        inverse = scipy.linalg.solve_triangular(qr.triangular_factor(np.vstack([data, prior])), np.eye(len(prior)))
        moves = []
        for part in range(len(self._equations.samples)):
            rows = np.vstack(self._linearized(self._equations.of_parts(slice(part, part + 1)).rows(), at, noise))
            Q = rows[:, :-1] @ inverse
            # The small excess covers a direction that this part alone sees, to within rounding error.
            moves.append(np.linalg.solve((1 + 1e-9) * np.eye(len(prior)) - Q.T @ Q, Q.T @ rows[:, -1]))
        spread = np.append(np.ones(len(self._widths)), np.full(len(of_robot), np.sqrt(strength / self._trust)))
        # Where the data leave the scales open, the robot's prior, which favours small values, draws them off their own.
        drawn = np.append(self._departure(at), np.zeros(len(of_robot)))
        pulls = (prior @ inverse).T
        root = inverse @ np.column_stack([*moves, pulls * spread, pulls @ drawn])
        sensors = np.zeros((len(self._is_fitted), root.shape[1]))
        sensors[self._is_fitted] = root[: len(self._widths)]
        return Estimate(root[len(self._widths) :], *np.split(sensors, 2))


def _remainder(values: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return values - terms @ np.linalg.lstsq(terms, values, rcond=1e-10)[0]


def _unexplained(joint: JointRows) -> np.ndarray:
    """The effort that no values of the unknowns account for, physical or not."""
    return _remainder(joint.effort, np.column_stack([joint.A, joint.one, joint.torque]))


def _likely_scales(joints: list[JointRows], has_gain: np.ndarray) -> np.ndarray:
    """Where the scales' prior is centred: at one, unless the effort is plainly in another unit or of the other sign."""
    scales = np.full(len(joints), np.nan)
    for dof in np.flatnonzero(has_gain):
        joint = joints[dof]
        torque, effort = (_remainder(x, joint.one[:, None]) for x in (joint.torque, joint.effort))
        if (torque @ effort) ** 2 > 0.5 * (torque @ torque) * (effort @ effort):
            scale = (torque @ effort) / (torque @ torque)
            scales[dof] = np.sign(scale) if _PLAUSIBLE_SCALES[0] < abs(scale) < _PLAUSIBLE_SCALES[1] else scale
    known = abs(scales[np.isfinite(scales)])
    usual = float(np.median(known)) if len(known) else 1.0
    # A wrist's torque may be nearly all friction and load, so one joint alone is no sign of another unit.
    if usual == 1:
        scales = np.sign(scales)
    return np.where(has_gain, np.nan_to_num(scales, nan=usual), 1.0)
