"""Tells a fit that leaves only noise from one that leaves much more."""

import numpy as np

from jrbd._dynamics.regressors import inverse_dynamics_regressor
from jrbd._identification.base import BaseParameters
from jrbd._identification.log import Chunk
from jrbd._model.robot import Robot

ADVICE = (
    "Check the log's units, signs and order of joints, look for wild samples, and fit what the model lacks: friction, "
    "an offset or a payload."
)
_TIMES_THE_NOISE = 10
_NEGLIGIBLE, _HOPELESS = 0.01, 0.7
"""Shares of a joint's torque: an error below the first is never remarked on, and above the second always."""


def spread(values: np.ndarray) -> float:
    """The standard deviation of normal values around zero, from their median, which a few wild ones do not move."""
    return 1.4826 * float(np.median(abs(values)))


def white_noise(values: np.ndarray) -> float:
    """The noise on values that would be smooth without it. A second difference has six times its variance."""
    return spread(np.diff(values, 2)) / np.sqrt(6) if len(values) > 20 else np.inf


def noise_levels(robot: Robot, base: BaseParameters, sample: Chunk, errors: np.ndarray) -> np.ndarray:
    """Each joint's weighted noise, from a `sample` of the log and the fit's `errors` there.

    Two bounds hold whatever the fit has missed, and the lower is taken: what changes from one sample to the next, and
    what remains when every term that a rigid robot can have is fitted to that joint alone, physical or not.
    """
    Y = np.asarray(inverse_dynamics_regressor(robot, *sample.state))
    sign, levels = np.tanh(sample.v / robot.friction_width), []
    for dof, root in enumerate(np.sqrt(sample.weights.T)):
        is_used = root > 0
        own = [sample.a[:, dof], sample.v[:, dof], sign[:, dof], np.ones(len(root))]
        terms = (np.column_stack([Y[:, dof, base.columns], *own]) * root[:, None])[is_used]
        error = (errors[:, dof] * root)[is_used]
        solution, _, rank, _ = np.linalg.lstsq(terms, error, rcond=1e-10)
        has_spare_samples = len(error) > max(2 * rank, 20)
        unexplained = spread(error - terms @ solution) if has_spare_samples else np.inf
        levels.append(min(unexplained, white_noise(error)))
    return np.array(levels)


def complaint(robot: Robot, residual: np.ndarray, noise: np.ndarray, torque: np.ndarray) -> str | None:
    """What to warn of, if anything, given the RMS of each joint's error, of its noise and of its torque."""
    # A joint with no torque at all, such as a free base, is judged by the others'.
    torque = np.maximum(torque, _NEGLIGIBLE * torque.max())
    is_poor = (residual > _TIMES_THE_NOISE * noise) & (residual > _NEGLIGIBLE * torque)
    if is_poor.any():
        ratios = np.where(is_poor, residual / np.maximum(noise, 1e-9 * residual.max()), 0)
        times = f"{ratios.max():,.0f}" if ratios.max() < 1e6 else "over a million"
        return (
            f"The fit is poor: the residual of {joints_of(robot, is_poor)} is up to {times} times the noise. {ADVICE}"
        )
    if np.linalg.norm(residual) > _HOPELESS * np.linalg.norm(torque) > 0:
        return f"The fit is poor: it explains less than half of the torques' power. {ADVICE}"
    return None


def joints_of(robot: Robot, dofs: np.ndarray) -> str:
    """The names of the joints that have any of the degrees of freedom in this mask, for a message."""
    return ", ".join(repr(name) for name in robot.joint_names if dofs[robot.v_slice(name)].any())
