"""Hands the host's memory between NumPy and JAX with as little copying as XLA allows."""

import types
from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64
LARGE_BYTES = 2**16  # Below this, a copy costs less than avoiding it.


def for_jax(x: Any) -> Any:
    """The array, laid out so that XLA reads it in place. XLA's own copy waits for another thread, and takes longer."""
    if type(x) is not np.ndarray or x.nbytes < LARGE_BYTES or x.dtype.kind != "f":
        return x
    if x.flags.c_contiguous and not x.ctypes.data % _ALIGNMENT:
        return x
    block = np.empty(x.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(x.shape, x.dtype, block, -block.ctypes.data % _ALIGNMENT)
    copy[...] = x
    return copy


def from_jax(y: jax.Array) -> np.ndarray:
    """A writable array, to which a result that nobody else holds gives up its memory if it is large."""
    view = np.asarray(y)
    if view.nbytes < LARGE_BYTES or view.dtype.kind != "f":
        return view.copy()
    interface = view.__array_interface__
    interface["data"] = interface["data"][0], False  # No longer read-only.
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=view))
