"""Keeps a robot's NumPy leaves on JAX's device, since handing them over takes longer than its dynamics."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jrbd._arrays import fresh


class _Copy(NamedTuple):
    key: tuple[Any, ...]
    """All that decides it, the numbers included: even a read-only array can be made writable again."""
    array: jax.Array
    watcher: weakref.ref
    """Removes it when the NumPy array dies."""


_copies: dict[int, _Copy] = {}


def resident(leaves: Sequence[Any]) -> list[Any]:
    """With a copy on the default device, which is made once, for each NumPy array. Not for use while tracing."""
    mode = jax.enable_x64.value, jax.default_device.value
    return [_copy(x, mode) if type(x) is np.ndarray and x.dtype.kind == "f" else x for x in leaves]


def _copy(leaf: np.ndarray, mode: tuple[Any, ...]) -> jax.Array:
    place, key = id(leaf), (mode, leaf.shape, leaf.dtype, leaf.tobytes())
    known = _copies.get(place)
    if known is None or known.key != key:
        watcher = weakref.ref(leaf, lambda _, forget=_copies.pop: forget(place, None))
        # On a CPU, JAX may share the memory that it is given, and would then keep the leaf alive.
        known = _copies[place] = _Copy(key, jax.device_put(fresh(leaf.copy())), watcher)
    return known.array
