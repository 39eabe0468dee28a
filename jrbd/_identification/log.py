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


class Chunk(NamedTuple):
    """Samples in float64. The last chunk is filled up with copies of weight zero, so that all share compiled code."""

    q: np.ndarray
    v: np.ndarray
    a: np.ndarray
    tau: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    """Where the samples, without those copies, stand in the log."""

    @property
    def state(self) -> tuple[Any, Any, Any]:
        return self.q, self.v, self.a


def _concrete(name: str, value: Any) -> np.ndarray:
    if is_traced(value):
        raise Error(f"`identify` runs on the host, so `{name}` cannot be traced. Call it outside `jit` and `grad`.")
    return np.asarray(as_array(name, value))


def _weights(value: Any, samples: int, nv: int) -> np.ndarray:
    weights = _concrete("weights", 1.0 if value is None else value)
    if weights.shape == (samples,) != (nv,):
        weights = weights[:, None]
    if weights.shape not in ((), (nv,), (1, nv), (samples, 1), (samples, nv)):
        raise Error(
            f"`weights` has shape {weights.shape}, expected {(nv,)} for the joints, {(samples,)} for the samples, "
            f"or {(samples, nv)}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise Error("`weights` must be finite and not negative.")
    return np.broadcast_to(weights, (samples, nv))


class Log:
    """The caller's arrays, uncopied, and which of their `rows` are finite."""

    def __init__(self, robot: Robot, q: Any, v: Any, a: Any, tau: Any, weights: Any):
        arrays = {name: _concrete(name, x) for name, x in dict(q=q, v=v, a=a, tau=tau).items()}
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
            is_finite[part] = np.isfinite(np.hstack([x[part] for x in arrays.values()])).all(1)
        self.rows = np.flatnonzero(is_finite)
        self.dropped = samples - len(self.rows)
        if not len(self.rows):
            raise Error(f"All {samples} samples hold NaN or infinity, so none is left to fit.")

    def stands_still(self) -> bool:
        """Whether every sample is the same pose, at rest."""
        pose = self._arrays[0][self.rows[0]]
        return not any(chunk.v.any() or chunk.a.any() or (chunk.q != pose).any() for chunk in self.chunks())

    def chunks(self, label: str | None = None) -> Iterator[Chunk]:
        """With a `label`, a long pass reports its progress on standard error."""
        total, shown, has_shown = len(self.rows), 0.0, False
        for start in range(0, total, self._size):
            rows = self.rows[start : start + self._size]
            filled = np.pad(rows, (0, self._size - len(rows)), "edge")
            q, v, a, tau, weights = (np.asarray(x[filled], np.float64) for x in self._arrays)
            weights[len(rows) :] = 0
            yield Chunk(q, v, a, tau, weights, rows)
            # The first chunk compiles, which says nothing of how long the pass is.
            done, shown = start + len(rows), shown or time.monotonic()
            if label and (has_shown if done == total else time.monotonic() - shown >= _PROGRESS_SECONDS):
                end = "\r" if done < total and sys.stderr.isatty() else "\n"
                print(f"{label}: {done:,} of {total:,} samples ({done / total:.0%})", end=end, file=sys.stderr)
                shown, has_shown = time.monotonic(), True
