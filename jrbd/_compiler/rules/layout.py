"""Rules that only move elements about, and so cost no operation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jrbd._compiler.rules.call import Call, Handles
from jrbd._compiler.rules.tables import constants


def _broadcast(c: Call, x: Handles, shape: Sequence[int], broadcast_dimensions: Sequence[int]) -> Handles:
    kept = dict(zip(broadcast_dimensions, x.shape))
    x = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(x.reshape([kept.get(i, 1) for i in range(len(shape))]), shape)


def _reshape(c: Call, x: Handles, new_sizes: Sequence[int], dimensions: Sequence[int] | None) -> Handles:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(c: Call, x: Handles, start_indices: Any, limit_indices: Any, strides: Any) -> Handles:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(c: Call, x: Handles, fill: Handles, padding_config: Sequence[tuple[int, int, int]]) -> Handles:
    result = np.full(c.shape, fill)
    places = [low + (interior + 1) * np.arange(n) for n, (low, _, interior) in zip(x.shape, padding_config)]
    inside = [(place >= 0) & (place < n) for place, n in zip(places, c.shape)]
    result[np.ix_(*(place[keep] for place, keep in zip(places, inside)))] = x[np.ix_(*inside)]
    return result


def _iota(c: Call, dtype: Any, shape: Sequence[int], dimension: int) -> Handles:
    return _broadcast(c, constants(c.graph, c.type, np.arange(shape[dimension])), shape, [dimension])


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "empty": lambda c, shape, dtype: np.zeros(shape, np.int64),
    "concatenate": lambda c, *xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda c, *xs, axis: np.stack(xs, axis),
    "unstack": lambda c, x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda c, x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda c, x, dimensions: np.squeeze(x, tuple(dimensions)),
    "transpose": lambda c, x, permutation: x.transpose(permutation),
    "rev": lambda c, x, dimensions: np.flip(x, dimensions),
    "tile": lambda c, x, reps: np.tile(x, reps),
    "copy": lambda c, x: x,
    "stop_gradient": lambda c, x: x,
    "name": lambda c, x, name: x,
    "pvary": lambda c, x, axes: x,
    "optimization_barrier": lambda c, *xs: list(xs),
    "device_put": lambda c, *xs, devices, srcs, copy_semantics: list(xs),
}
