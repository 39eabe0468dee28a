"""The filtered equations of a log, compressed to a few rows for each joint in each part of it."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jrbd._dynamics.equations import inverse_dynamics
from jrbd._dynamics.regressors import inverse_dynamics_regressor
from jrbd._identification import qr
from jrbd._identification.base import BaseParameters
from jrbd._identification.motion import PARTS, Motion, Piece, by_rows, in_batches
from jrbd._identification.unknowns import Unknowns


class JointRows(NamedTuple):
    """Rows in which `gain · effort + offset · one = torque + A x`, but for noise. `x` counts from the nominal robot."""

    A: Float[np.ndarray, "rows unknowns"]
    one: Float[np.ndarray, "rows"]
    torque: Float[np.ndarray, "rows"]
    effort: Float[np.ndarray, "rows"]


class Equations(NamedTuple):
    """Any sum of squares over its rows is that over the filtered samples."""

    factors: list[Float[np.ndarray, "parts columns columns"]]
    """For each joint: its own few unknowns, then the last three columns of `JointRows`."""
    mixings: list[np.ndarray]
    """For each joint, the matrix that takes `x` to its own unknowns."""
    samples: Float[np.ndarray, "parts nv"]
    """How many samples are used."""
    freedoms: Float[np.ndarray, "parts nv"]
    """How many independent numbers the filter leaves of them."""

    def of_parts(self, parts: slice) -> "Equations":
        factors = [R[parts] for R in self.factors]
        return self._replace(factors=factors, samples=self.samples[parts], freedoms=self.freedoms[parts])

    def rows(self) -> list[JointRows]:
        """Those of each joint, over all parts."""
        merged = [qr.triangular_factor(np.vstack(list(R))) for R in self.factors]
        return [JointRows(R[:, :-3] @ mixing, *R[:, -3:].T) for R, mixing in zip(merged, self.mixings)]


def filtered_equations(unknowns: Unknowns, base: BaseParameters, motion: Motion, passive: bool) -> Equations:
    robot = unknowns.nominal
    columns, mixings = zip(*(unknowns.seen_by(dof, base) for dof in range(robot.nv)))
    factors = [np.zeros((PARTS, len(mixing) + 3, len(mixing) + 3)) for mixing in mixings]
    samples, freedoms = np.zeros((2, PARTS, robot.nv))
    done = 0
    for piece in motion.pieces():
        length = piece.own.stop - piece.own.start
        part, done = (done + length // 2) * PARTS // motion.samples, done + length
        Y, others = _filtered_terms(unknowns, piece, passive)
        for dof, R in enumerate(factors):
            R[part] = qr.with_rows(R[part], np.hstack([Y[dof][:, columns[dof]], others[dof]]))
        samples[part] += piece.used
        freedoms[part] += np.einsum("dcs,dcs->d", piece.filters, piece.filters)
    return Equations(factors, list(mixings), samples, freedoms)


def _filtered_terms(unknowns: Unknowns, piece: Piece, passive: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each joint, the filtered regressor, and the filtered columns that follow it in `Equations.factors`."""
    robot, state = unknowns.nominal, (piece.q, piece.v, piece.a)
    Y = np.zeros((*piece.filters.shape[:2], 10 * robot.nb))
    if unknowns.has_inertia:
        for rows, regressor in in_batches(functools.partial(inverse_dynamics_regressor, robot), *state):
            Y += piece.filters[:, :, rows] @ regressor.swapaxes(0, 1)
    torque = by_rows(functools.partial(inverse_dynamics, robot, passive=passive), *state)
    others = [*unknowns.slopes(piece.v, piece.a), np.ones_like(torque), torque, np.nan_to_num(piece.effort)]
    return Y, piece.filters @ np.stack(others, -1).swapaxes(0, 1)
