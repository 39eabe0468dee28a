"""Velocities and accelerations from measured positions, and the filter that both sides of the equation go through.

The positions are first smoothed just enough to differentiate them. Then one linear filter is applied alike to the
effort and to every term of the model, so it leaves the equation between them exact. It smooths in the same way, drops
the samples at which a joint sticks, and keeps the low cosine coefficients of each short piece of the log. Those are
orthonormal, so they are as many as the independent numbers that are left. No step has lag.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its submodules are slow to import, and load when they are first used.
from jaxtyping import Float, Int

from jrbd._arrays import as_array
from jrbd._errors import Error
from jrbd._identification.misfit import white_noise
from jrbd._identification.resampling import EvenLog, Run
from jrbd._model.configuration import difference
from jrbd._model.robot import Robot

PARTS = 32
"""The log is cut into this many parts or more, whose scatter gives the errors."""
_CYCLES = 16
"""The length of a piece, in periods of the cutoff frequency."""
_BATCH = 256
_STICKS = 3
"""Below this many times `friction_width`, a joint's friction is taken to be unknown."""


class Piece(NamedTuple):
    """Consecutive samples: its `own`, and those around them that its filter reaches."""

    t: Float[np.ndarray, "samples"]
    q: Float[np.ndarray, "samples nq"]
    v: Float[np.ndarray, "samples nv"]
    a: Float[np.ndarray, "samples nv"]
    effort: Float[np.ndarray, "samples nv"]
    own: slice
    used: Int[np.ndarray, "nv"]
    """How many of its own samples count."""
    filters: Float[np.ndarray, "nv coefficients samples"]


def in_batches(function: Callable[..., Any], *arrays: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """A function of rows, on batches of one size so that it compiles once. Yields which rows, and their results."""
    for start in range(0, len(arrays[0]), _BATCH):
        rows = np.minimum(np.arange(start, start + _BATCH), len(arrays[0]) - 1)
        count = rows[-1] + 1 - start
        yield slice(start, start + count), np.asarray(function(*(x[rows] for x in arrays)))[:count]


def by_rows(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.concatenate([result for _, result in in_batches(function, *arrays)])


class Motion:
    """An even log whose positions have been smoothed, in place, which trims both ends of each run.

    Attributes:
        cutoff: In Hz, of the filter on the equation.
        samples: How many are left.
        is_driven: Whether each joint has an effort that is measured and not always zero.
        noise: On one sample of each effort.
    """

    def __init__(self, robot: Robot, log: EvenLog, cutoff: float | None) -> None:
        self._robot, self.period, rate = robot, log.period, 1 / log.period
        lengths = np.sort([len(run.q) for run in log.runs])
        typical = int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])
        noisy_above, moves_below = _bandwidths(log, typical)
        if cutoff is None:
            cutoff = min(noisy_above / 2, 4 * moves_below, rate / 10)
        elif as_array("cutoff", cutoff).ndim or not 0 < cutoff < rate / 2:
            raise Error(f"`cutoff` is {cutoff}, expected a frequency above zero and below {rate / 2:g} Hz.")
        self.cutoff = np.float64(cutoff)
        # A lower frequency needs a longer filter, and the last bound leaves a typical run three quarters of itself.
        smoothing = min(max(noisy_above, 2 * self.cutoff, 20 * rate / typical), rate / 3)
        self._kernel = kernel = _low_pass(smoothing / rate)
        self._margin = round(rate / smoothing / 4)
        self.is_driven = np.any([(abs(run.effort) > 0).any(0) for run in log.runs], 0)
        longest = max((run.effort for run in log.runs), key=len)
        self.noise = np.array([white_noise(np.nan_to_num(effort)) for effort in longest.T])
        self.runs = [_smoothed(run, kernel, self.period) for run in log.runs if len(run.q) > len(kernel) + 8]
        self.samples = sum(len(run.q) - 4 for run in self.runs)
        if self.samples < 2 * PARTS:
            raise Error(f"Too few samples: {self.samples} are left once the ends of the log are trimmed.")

    def pieces(self) -> Iterator[Piece]:
        length = min(self.samples / PARTS, _CYCLES / (self.cutoff * self.period))
        for run in self.runs:
            # A derivative needs two samples on either side.
            edges = np.linspace(2, len(run.q) - 2, int(np.ceil((len(run.q) - 4) / length)) + 1).astype(int)
            for start, stop in itertools.pairwise(edges):
                yield self._piece(run, start, stop)

    def _piece(self, run: Run, start: int, stop: int) -> Piece:
        robot, reach = self._robot, len(self._kernel) // 2
        first, last = max(start - reach, 2), min(stop + reach, len(run.q) - 2)
        q, own = run.q[first - 2 : last + 2], slice(start - first, stop - first)
        is_flat = robot.nq == robot.nv
        steps = np.diff(q, axis=0) if is_flat else by_rows(functools.partial(difference, robot), q[:-1], q[1:])
        # Central differences of the fourth order, in terms of the two steps before a sample and the two after it.
        far_before, before, after, far_after = steps[:-3], steps[1:-2], steps[2:-1], steps[3:]
        v = (7 * (before + after) - (far_before + far_after)) / (12 * self.period)
        a = (15 * (after - before) - (far_after - far_before)) / (12 * self.period**2)

        # Smoothing rounds off the corners of a stop, so the samples next to it go too.
        is_slow = (abs(v) < _STICKS * robot.friction_width) & (self.is_driven | (robot.friction != 0))
        is_stuck = scipy.ndimage.maximum_filter1d(is_slow, 2 * self._margin + 1, axis=0)[own]
        is_used = ~is_stuck & np.isfinite(run.effort[start])
        cosines = _cosines(stop - start, 1 + int(2 * self.cutoff * self.period * (stop - start)))
        filters = scipy.signal.fftconvolve(cosines * is_used.T[:, None], self._kernel[None, None], axes=-1)
        filters = filters[..., reach - own.start :][..., : last - first]
        t = run.start + self.period * np.arange(first, last)
        return Piece(t, q[2:-2], v, a, run.effort[first:last], own, is_used.sum(0), filters)


def _smoothed(run: Run, kernel: np.ndarray, period: float) -> Run:
    trimmed, count = len(kernel) // 2, len(run.q) - len(kernel) + 1
    for column in run.q.T:
        column[:count] = scipy.signal.oaconvolve(column, kernel, "valid")
    return Run(run.start + trimmed * period, run.q[:count], run.effort[trimmed : trimmed + count])


def _low_pass(frequency: float) -> np.ndarray:
    """A symmetric filter, flat to 10⁻⁵ up to half of this share of the sampling rate, and shut from 1.5 times it."""
    taps, beta = scipy.signal.kaiserord(100, 2 * frequency)
    return scipy.signal.firwin(taps | 1, 2 * frequency, window=("kaiser", beta))  # pyright: ignore


@functools.lru_cache(maxsize=8)
def _cosines(samples: int, count: int) -> np.ndarray:
    """The first rows of the orthonormal discrete cosine transform."""
    rows = np.cos(np.pi * np.outer(np.arange(count), np.arange(samples) + 0.5) / samples)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _bandwidths(log: EvenLog, typical: int) -> tuple[float, float]:
    """In Hz, for the median joint: where its position sinks into noise, and below which 99% of its velocity's power is.

    The residual cannot choose the cutoff, since it only falls as more is filtered away. What harms a fit is noise in
    the accelerations, which shrinks every inertia by the share of their power that it has.
    """
    rate = 1 / log.period
    window = scipy.signal.get_window(("kaiser", 14), min(typical, max(256, round(4 * rate))))
    starts = [(run.q, i) for run in log.runs for i in range(0, len(run.q) - len(window) + 1, len(window) // 2)]
    segments = np.stack([q[i : i + len(window)] for q, i in starts[:: 1 + len(starts) // 64]])
    frequencies, power = scipy.signal.periodogram(segments, rate, window, detrend="linear", axis=1)  # pyright: ignore
    power = power.mean(0)

    floor = np.median(power[(frequencies > 0.1 * rate) & (frequencies < 0.35 * rate)], 0)
    moves = (power.max(0) > 1e4 * floor) & (np.ptp(segments, axis=1).max(0) > 1e-9)
    if not moves.any():
        raise Error("The data excite nothing: no joint moves by more than its noise. Log the robot while it moves.")
    is_past_peak = np.arange(len(power))[:, None] > power.argmax(0)
    noisy_above = frequencies[np.argmax(is_past_peak & (power <= 10 * floor), 0)]
    below = np.cumsum(frequencies[:, None] ** 2 * power * (frequencies[:, None] <= noisy_above), 0)
    moves_below = frequencies[np.argmax(below >= 0.99 * below[-1], 0)]
    return float(np.median(noisy_above[moves])), float(np.median(moves_below[moves]))
