"""Runs a public function on a large float64 batch without XLA."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jrbd
from jrbd._compiler import unstable
from jrbd._compiler.capture import without_xla
from jrbd._compiler.signature import Signature
from jrbd._front_ends.memory import LARGE_BYTES

# The boundary wraps the functions that look at shapes alone, never at values.
_BATCHED = {f for name in jrbd.__all__ if hasattr(f := getattr(jrbd, name), "__wrapped__")}
_MOST_KEPT = 64
_direct_calls: dict[Any, Callable[..., Any] | None] = {}


def _kind(value: Any) -> Any:
    """What a direct call is compiled for, or None for an argument that it does not take."""
    if type(value) is np.ndarray:
        return value.shape if value.dtype == np.float64 else None
    if type(value) is jrbd.Robot and not value._singular:
        leaves, structure = jax.tree.flatten(value)
        shapes = [_kind(leaf) if type(leaf) is np.ndarray else None for leaf in leaves]
        return None if None in shapes else (structure, *shapes)
    return float if type(value) is float else value if type(value) is str else None


def direct_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """The kernel of a large batch, which reads NumPy's memory in place where XLA would copy it."""
    if not any(type(x) is np.ndarray and x.nbytes >= LARGE_BYTES for x in args) or fn not in _BATCHED:
        return None
    if jax.default_backend() != "cpu":
        return None
    kinds = tuple(map(_kind, args))
    if None in kinds or unstable.is_tracing() or not all(type(x) in (str, bool) for x in kwargs.values()):
        return None
    key = fn, kinds, tuple(kwargs.items())
    try:
        return _direct_calls[key]
    except KeyError:
        if len(_direct_calls) >= _MOST_KEPT:
            _direct_calls.clear()
    with jax.enable_x64(True):
        signature = Signature(bound := functools.partial(fn, **kwargs), args)
        jaxpr, result = signature.trace(bound, widen=True)
        direct = without_xla(signature, jaxpr, args, jax.tree.structure(result))
    return _direct_calls.setdefault(key, direct.on_arguments if direct else None)
