"""Puts a raw log on an even clock, as stretches without gaps."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its submodules are slow to import, and load when they are first used.
from jaxtyping import Float

from jrbd._errors import DataWarning, Error
from jrbd._identification.log import check_magnitude, concrete
from jrbd._model.robot import Robot

LONGEST_PERIOD = 0.25
"""In s. Samples further apart show no robot's dynamics, and mean that time is in another unit."""
_SHORTEST_RUN = 50
_LONGEST_BRIDGE = 5.5
"""In periods. A longer gap ends a run, and a shorter one is interpolated over."""


class UnitError(Error):
    """A log seems to be in another unit than SI's. The command line words the remedy in its own way."""

    def __init__(self, cause: str, unit: str) -> None:
        super().__init__(cause, unit)
        self.cause, self.unit = cause, unit

    def __str__(self) -> str:
        return f"{self.cause} If the numbers are {self.unit}, convert them to seconds, radians and metres."


class Run(NamedTuple):
    """Samples that are one period apart."""

    start: float
    q: Float[np.ndarray, "samples nq"]
    effort: Float[np.ndarray, "samples nv"]
    """NaN throughout for a joint with no sensor."""


class EvenLog(NamedTuple):
    period: float
    runs: list[Run]


def resampled(robot: Robot, t: Any, q: Any, effort: Any, stacklevel: int) -> EvenLog:
    """The log without repeated and unusable rows, with its angles unwrapped. Times count from its first sample."""
    t, q, effort = _checked(robot, t, q, effort)
    rows = _usable_rows(t, q, effort, stacklevel + 1)
    _refuse_other_units(robot, q, rows)
    # The difference comes first, since float64 cannot hold every integer time stamp.
    times = (t[rows] - t[rows].min()).astype(float)
    # Many steps at once average out jitter, and the median passes over gaps.
    period = float(np.median(times[16:] - times[:-16])) / 16
    if not period > 0:
        raise Error(
            "`t` does not advance. It must hold each sample's time in seconds, with enough digits to tell them."
        )
    if period > LONGEST_PERIOD:
        raise UnitError(f"The samples are {period:g} s apart, which is too far.", "milliseconds")
    steps = abs(np.diff(times))
    # Rows that arrive in bursts are stamped with long steps between the bursts, which are no gaps.
    is_gap = steps > max(_LONGEST_BRIDGE * period, 1.5 * np.percentile(steps, 95))
    parts = zip(*(np.split(x, np.flatnonzero(is_gap) + 1) for x in (times, rows)))
    runs = [_run(robot, stamps, period, q, effort, own) for stamps, own in parts if len(own) >= _SHORTEST_RUN]
    if not runs:
        raise Error(
            f"The log has no {_SHORTEST_RUN} samples in a row without a gap. Are its rows in the order of time?"
        )
    return EvenLog(period, runs)


def _checked(robot: Robot, t: Any, q: Any, effort: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    t, q, effort = concrete("t", t), concrete("q", q), concrete("effort", effort)
    if t.ndim != 1:
        raise Error(f"`t` has shape {t.shape}, expected (samples,).")
    if q.shape != (len(t), robot.nq):
        raise Error(f"`q` has shape {q.shape}, expected {(len(t), robot.nq)}: a row for each time.")
    if effort.shape == (len(t), robot.nu) and robot.nu != robot.nv:
        inputs, effort = effort, np.zeros((len(t), robot.nv))
        effort[:, robot.actuated_indices] = inputs
    if effort.shape != (len(t), robot.nv):
        or_inputs = f", or {(len(t), robot.nu)} for the actuated joints" if robot.nu != robot.nv else ""
        raise Error(f"`effort` has shape {effort.shape}, expected {(len(t), robot.nv)}{or_inputs}.")
    check_magnitude("q", q, np.arange(len(t)))
    check_magnitude("effort", effort, np.arange(len(t)))
    return t, q, effort


def _usable_rows(t: np.ndarray, q: np.ndarray, effort: np.ndarray, stacklevel: int) -> np.ndarray:
    """The rows that are finite and no repeats, oldest first."""
    has_sensor = np.isfinite(effort).any(0)
    is_finite = np.isfinite(t) & np.isfinite(q).all(1) & np.isfinite(effort)[:, has_sensor].all(1) & has_sensor.any()
    if is_finite.sum() < _SHORTEST_RUN:
        raise Error(f"Too few samples: the log has {is_finite.sum()} without NaN or infinity.")
    if not is_finite.all():
        message = f"Dropped {np.sum(~is_finite)} of {len(t)} samples, which hold NaN or infinity."
        warnings.warn(message, DataWarning, stacklevel + 1)
    # A logger that runs ahead of its source writes the last reading again, under the same time or a later one.
    is_stale = (q[1:] == q[:-1]).all(1) & (effort[1:] == effort[:-1])[:, has_sensor].all(1)
    rows = np.flatnonzero(is_finite & ~np.append(False, is_stale & is_finite[:-1]))
    if len(rows) < _SHORTEST_RUN:
        raise Error("The data excite nothing: the robot rests in one pose throughout. Log it while it moves.")
    is_backward = t[rows[1:]] < t[rows[:-1]]
    if is_backward.any():
        # Rows may also be sent again later. Their time and the sum of their values tell them.
        marks = t[rows] + 1j * (q.sum(1) + np.nansum(effort, 1))[rows]
        rows = rows[np.sort(np.unique(marks, return_index=True)[1])]
    return rows[::-1] if is_backward.mean() > 0.75 else rows


def _refuse_other_units(robot: Robot, q: np.ndarray, rows: np.ndarray) -> None:
    for joint in robot.joint_names:
        for i in range(robot.nq)[robot.q_slice(joint)]:
            is_angle, allowed = robot._tree.is_angle[i], robot.upper[i] - robot.lower[i]
            low, high = np.percentile(q[rows, i], [1, 99])
            travel, overshoot = high - low, max(robot.lower[i] - low, high - robot.upper[i])
            if travel > max(2 * allowed, 2.1 * np.pi * is_angle):
                cause = f"Joint {joint!r} travels {travel:.4g}, and its limits allow {allowed:.4g}."
                raise UnitError(cause, "degrees" if is_angle else "millimetres")
            if is_angle and overshoot > 2.1 * np.pi:  # No wrapping takes an angle so far.
                raise UnitError(f"Joint {joint!r} passes its limits by {overshoot:.4g}.", "degrees")


def _run(robot: Robot, stamps: np.ndarray, period: float, q: np.ndarray, effort: np.ndarray, rows: np.ndarray) -> Run:
    positions = q[rows].astype(float, copy=False)
    _unwrap(robot, positions)
    if abs(stamps - stamps[0] - period * np.arange(len(stamps))).max() < 1e-3 * period:
        return Run(stamps[0], positions, effort[rows].astype(float, copy=False))

    times = min(_clocks(stamps, period), key=lambda times: _roughness(times, positions, period))
    kept = _distinct(times, period)
    grid = np.arange(times[kept].min(), times[kept].max(), period)
    run = Run(grid[0], np.empty((len(grid), robot.nq)), np.full((len(grid), robot.nv), np.nan))
    # One column at a time, since a spline takes several times the memory of its data.
    for i in range(robot.nq):
        run.q[:, i] = scipy.interpolate.CubicSpline(times[kept], positions[kept, i])(grid)
    for i in np.flatnonzero(np.isfinite(effort[rows[0]])):
        run.effort[:, i] = scipy.interpolate.CubicSpline(times[kept], effort[rows[kept], i])(grid)
    return run


def _unwrap(robot: Robot, q: np.ndarray) -> None:
    """Takes the jumps out of angles and quaternions, in place."""
    for i in np.flatnonzero(robot._tree.is_angle):
        q[:, i] = np.unwrap(q[:, i])
        lower, middle, upper = robot.lower[i], np.median(q[:, i]), robot.upper[i]
        if np.isfinite(upper - lower) and not lower <= middle <= upper:  # Whole turns matter to springs and followers.
            q[:, i] += 2 * np.pi * np.round(((lower + upper) / 2 - middle) / (2 * np.pi))
    for columns in np.flatnonzero(robot._tree.is_quaternion).reshape(-1, 4):
        is_flipped = np.sum(q[1:, columns] * q[:-1, columns], 1) < 0
        q[1:, columns] *= np.cumprod(np.where(is_flipped, -1, 1))[:, None]


def _clocks(stamps: np.ndarray, period: float) -> list[np.ndarray]:
    """When the samples may have been taken.

    Uneven stamps may be true. Or the sensor has a steady clock, and the stamps say when its readings arrived: either
    all of them, or only those that were not lost.
    """
    steps = np.diff(stamps)
    usual = steps[abs(steps - np.median(steps)) < np.median(steps) / 2]
    cycles = stamps / (usual.mean() if len(usual) else period)
    # The clock's phase drifts slowly, so it shows in the average of each stamp's own phase with its neighbours'.
    phase = np.unwrap(np.angle(scipy.ndimage.uniform_filter1d(np.exp(2j * np.pi * cycles), 51))) / (2 * np.pi)
    return [stamps, _steady(stamps, np.arange(len(stamps))), _steady(stamps, np.round(cycles - phase))]


def _steady(stamps: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """The times of a steady clock's `ticks`, that follow the stamps on the whole."""
    ticks = ticks - ticks.mean()
    return stamps.mean() + ticks * (ticks @ stamps) / max(ticks @ ticks, 1)


def _distinct(times: np.ndarray, period: float) -> np.ndarray:
    """The order of the samples, less any so near to another that a curve through both would magnify their noise."""
    order = np.argsort(times, kind="stable")
    return order[np.append(True, np.diff(times[order]) > period / 5)]


def _roughness(times: np.ndarray, q: np.ndarray, period: float) -> float:
    """How far samples lie from the line between their neighbours. Wrong times make a moving robot look rough."""
    kept = _distinct(times, period)
    if len(kept) < len(times) / 2:
        return np.inf
    # Over longer strides too, since the errors of a wrong clock can be small from row to row and still add up.
    strides = [kept[::stride] for stride in (1, 8, 32) if len(times) > 6 * stride]
    return sum(_zigzag(times[rows], q[rows, i]) for rows in strides for i in range(q.shape[1]))


def _zigzag(times: np.ndarray, x: np.ndarray) -> float:
    share = (times[1:-1] - times[:-2]) / (times[2:] - times[:-2])
    # The divisor gives noise alone the same value however the samples are spaced.
    return float(np.mean((x[1:-1] - (1 - share) * x[:-2] - share * x[2:]) ** 2 / (1 + share**2 + (1 - share) ** 2)))
