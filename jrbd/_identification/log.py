"""A log of joint data: checked once, then read in chunks, so that its length costs no memory."""

import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jrbd._arrays import as_array, is_traced
from jrbd._errors import Error
from jrbd._model.robot import Robot

_CHUNK_ENTRIES = 2**20
"""How many numbers the regressor of one chunk may hold."""
_PROGRESS_SECONDS = 2.0
_LARGEST = 1e15
"""Beyond this a number is no measurement, and beside it the others would be lost to rounding."""


class Chunk(NamedTuple):
    """Samples in float64. The last chunk is filled up with copies of weight zero, so that all share compiled code."""

    q: np.ndarray
    v: np.ndarray
    a: np.ndarray
    tau: np.ndarray
    """Zero where it is not measured."""
    is_measured: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    """Where the samples, without those copies, stand in the log."""

    @property
    def state(self) -> tuple[Any, Any, Any]:
        return self.q, self.v, self.a


def concrete(name: str, value: Any) -> np.ndarray:
    if is_traced(value):
        raise Error(f"Identification runs on the host, so `{name}` cannot be traced. Call it outside `jit` and `grad`.")
    return np.asarray(as_array(name, value))


def check_magnitude(name: str, values: np.ndarray, rows: np.ndarray) -> None:
    """Refuses a finite number that is absurdly large. `rows` tells where each row of `values` stands in the log."""
    is_absurd = np.isfinite(values) & (abs(values) > np.float64(_LARGEST))
    if is_absurd.any():
        row, column = np.argwhere(is_absurd)[0]
        raise Error(
            f"`{name}` holds {values[row, column]:.3g} at sample {rows[row]}, column {column}, which is no "
            "measurement. To leave such a sample out, set it to NaN."
        )


def _weights(value: Any, samples: int, nv: int) -> np.ndarray:
    weights = concrete("weights", 1.0 if value is None else value)
    if weights.shape == (samples,) != (nv,):
        weights = weights[:, None]
    if weights.shape not in ((), (nv,), (1, nv), (samples, 1), (samples, nv)):
        raise Error(
            f"`weights` has shape {weights.shape}, expected {(nv,)} for the joints, {(samples,)} for the samples, "
            f"or {(samples, nv)}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise Error("`weights` must be finite and not negative.")
    # Only their ratios matter, and huge or tiny ones would overflow when squared errors are summed.
    if weights.any() and not 1 / _LARGEST < float(weights.max()) < _LARGEST:
        weights = weights / weights.max()
    return np.broadcast_to(weights, (samples, nv))


class Log:
    """The caller's arrays, uncopied, and which of their `rows` are finite. A torque of weight zero may be anything."""

    def __init__(self, robot: Robot, q: Any, v: Any, a: Any, tau: Any, weights: Any):
        arrays = {name: concrete(name, x) for name, x in dict(q=q, v=v, a=a, tau=tau).items()}
        for name, x in arrays.items():
            width = robot.nq if name == "q" else robot.nv
            if x.ndim != 2 or x.shape[1] != width:
                raise Error(f"`{name}` has shape {x.shape}, expected (samples, {width}).")
            if len(x) != len(arrays["q"]):
                raise Error(f"`{name}` has shape {x.shape}, expected {(len(arrays['q']), width)}: as many rows as `q`.")
        samples = len(arrays["q"])
        if not samples:
            raise Error("The log has no samples.")
        self._arrays = (*arrays.values(), _weights(weights, samples, robot.nv))
        self._size = int(np.clip(_CHUNK_ENTRIES // (10 * robot.nb * robot.nv), 128, 2048))
        is_finite = np.empty(samples, bool)
        for start in range(0, samples, self._size):
            part = slice(start, start + self._size)
            parts = {name: x[part] for name, x in arrays.items()}
            parts["tau"] = np.where(self._arrays[-1][part] > 0, parts["tau"], 0)
            is_finite[part] = np.isfinite(np.hstack(list(parts.values()))).all(1)
            kept = np.flatnonzero(is_finite[part])
            for name, values in parts.items():
                check_magnitude(name, values[kept], start + kept)
        self.rows = np.flatnonzero(is_finite)
        self.dropped = samples - len(self.rows)
        if not len(self.rows):
            raise Error(f"All {samples} samples hold NaN or infinity, so none is left to fit.")

    def stands_still(self) -> bool:
        """Whether every sample is the same pose, at rest."""
        pose = self._arrays[0][self.rows[0]]
        return not any(chunk.v.any() or chunk.a.any() or (chunk.q != pose).any() for chunk in self.chunks())

    def sample(self) -> Chunk:
        """One chunk of short runs of samples, spread evenly over the log."""
        runs = 8
        if len(self.rows) <= self._size:
            return self._chunk(self.rows)
        length = self._size // runs
        starts = np.linspace(0, len(self.rows) - length, runs).astype(int)
        return self._chunk(self.rows[np.add.outer(starts, np.arange(length)).ravel()])

    def _chunk(self, rows: np.ndarray) -> Chunk:
        filled = np.pad(rows, (0, self._size - len(rows)), "edge")
        q, v, a, tau, weights = (np.asarray(x[filled], np.float64) for x in self._arrays)
        is_measured = abs(tau) <= _LARGEST
        is_measured[len(rows) :], weights[len(rows) :] = False, 0
        return Chunk(q, v, a, np.where(is_measured, tau, 0), is_measured, weights, rows)

    def chunks(self, label: str | None = None) -> Iterator[Chunk]:
        """With a `label`, a long pass reports its progress on standard error."""
        total, shown, has_shown = len(self.rows), 0.0, False
        for start in range(0, total, self._size):
            rows = self.rows[start : start + self._size]
            yield self._chunk(rows)
            # The first chunk compiles, which says nothing of how long the pass is.
            done, shown = start + len(rows), shown or time.monotonic()
            if label and (has_shown if done == total else time.monotonic() - shown >= _PROGRESS_SECONDS):
                end = "\r" if done < total and sys.stderr.isatty() else "\n"
                print(f"{label}: {done:,} of {total:,} samples ({done / total:.0%})", end=end, file=sys.stderr)
                shown, has_shown = time.monotonic(), True
